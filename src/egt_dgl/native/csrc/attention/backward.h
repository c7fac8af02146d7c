// The backward pass. It computes each edge's weight again, and from that the edge's share of every gradient.
//
// A sweep by destination owns the destinations' gradients, but reaches the sources' at random. With few threads,
// each adds those into rows of its own, and one sweep is enough. With many, a second sweep, by source, is cheaper.
#pragma once
#include "softmax.h"
#include "steps.h"

constexpr int64_t MOST_THREADS_FOR_ONE_SWEEP = 4;  // as in attention/backends/cpu.py

// What the backward pass reads for each destination.
template <class T> struct Upstream {
  NodeRows<T> d_out, d_edge_out;
  NodeRows<T> terms;  // of the softmax: the sweep by destination leaves them for the other

  Upstream(const Inputs<T>& in, int64_t threads)
      : d_out(in.call.out, in.call.destinations, in.wide),
        d_edge_out(in.call.edge_out, in.call.destinations, in.per_feature), terms(softmax_terms<T>(in.call, in.panel)) {
    d_out.read(threads);
    d_edge_out.read(threads);
  }
};

// Where one thread adds its gradients. Those of a side that its sweep leaves to the other are null.
template <class T> struct Sums {
  const NodeRows<T>*k, *v, *q, *q_edge, *att;  // and the per-edge ones, if q is not null
};

template <class T, int G> class Backward : Steps<T, G> {
  using Base = Steps<T, G>;
  using Base::W, Base::SIZE, Base::in, Base::call, Base::chunk, Base::first_head, Base::columns;
  using Base::kept, Base::factor, Base::each_vector, Base::per_edge, Base::add_weighted;
  using H = PerHead<T, G>;
  using Heads = typename H::Heads;

  const Sweep& sweep;
  const bool by_dst;
  const Upstream<T>& upstream;
  const Sums<T> d;
  // [edge][head], for a tile; or for a whole chunk, if its rows take a softmax. `activated` is a weight before its
  // factors, and d_activated * slope is the gradient of the raw score.
  std::vector<T> activated, d_activated, slope;
  typename Base::Numbers weight, d_score, ones;
  std::vector<T> d_rows;  // for each edge of the tile, the gradient of its key, message or hidden row

 public:
  Backward(const Inputs<T>& in, const Sweep& sweep, bool by_dst, const Upstream<T>& upstream, const Sums<T>& sums)
      : Base(in, sweep), sweep(sweep), by_dst(by_dst), upstream(upstream), d(sums), d_rows(this->key_rows.size()) {
    for (auto* numbers : {&activated, &d_activated, &slope})
      numbers->resize((by_dst && call.is_softmax() ? sweep.capacity() : TILE) * G + W);
    this->set_to_one(ones);
    this->set_to_one(slope.data());
  }

  void run(int64_t worker) {
    if (d.att) d.att->clear();
    if (by_dst && d.v) d.k->clear(), d.v->clear();
    chunk.for_each(sweep, worker, [&] {
      for (const NodeRows<T>* own : {by_dst ? d.q : d.k, by_dst ? d.q_edge : d.v})
        own->clear(chunk.begin_row, chunk.end_row);
      if (by_dst && call.is_softmax()) return visit_rows();
      for (int64_t e = 0; e < chunk.edges; e += TILE) visit(chunk.tile(e, by_dst));
    });
  }

 private:
  void visit(const Tile& tile) {
    if (needs_scores()) this->template activate<true>(tile, activated.data(), slope.data());
    const Picked<T> terms = upstream.terms.pick(tile.dst);
    if (call.is_softmax()) softmax_from_terms(terms, tile.count);
    through_messages(tile, 0);
    if (call.is_softmax())
      for (int e = 0; e < tile.count; e++) H::add(&d_activated[e * G], -H::get(terms[e] + MEAN * G));
    through_scores(tile, 0);
  }

  // Under a softmax each step needs the one before it for a whole row.
  void visit_rows() {
    const Softmax<T, G> softmax{sweep, chunk, upstream.terms};
    auto each_tile = [&](auto f) INLINED {
      for (int64_t e = 0; e < chunk.edges; e += TILE) f(chunk.tile(e, true), e * G);
    };
    each_tile([&](const Tile& tile, int64_t at) { this->template activate<true>(tile, &activated[at], &slope[at]); });
    softmax.normalise(activated.data(), call.activation == SOFTMAX_PLUS_ONE);
    each_tile([&](const Tile& tile, int64_t at) { through_messages(tile, at); });
    softmax.centre(activated.data(), d_activated.data());
    each_tile([&](const Tile& tile, int64_t at) {
      if (call.score == GATV2 || (call.score == DOT && call.operands.edge_feat)) this->keys(tile);
      if (call.grads.edge_feat || call.grads.edge_attr) find_weights(tile, &activated[at]);
      through_scores(tile, at);
    });
  }

  // Bare dot products have a gradient that does not depend on their values.
  bool needs_scores() const {
    const Operands& x = call.operands;
    return call.score != DOT || call.activation != IDENTITY || call.clamp || call.out || x.edge_feat || x.edge_weight;
  }

  void softmax_from_terms(Picked<T> terms, int count) {
    T* x = activated.data();
    for (int e = 0; e < count; e++) H::add(x + e * G, -H::get(terms[e] + ROW_MAX * G));
    each_vector([=](int i) INLINED { store(x + i, Exp<T>(choose<T>(load(x + i) > 0, Vec<T>{}, load(x + i))).value()); });
    for (int e = 0; e < count; e++) H::set(x + e * G, H::get(x + e * G) * H::get(terms[e] + INVERSE_SUM * G));
  }

  // Sets `weight`, and tells whether it has factors.
  bool find_weights(const Tile& tile, const T* before_factors) {
    each_vector([&](int i) INLINED { store(weight + i, load(before_factors + i)); });
    const bool has_factors = this->find_factors(tile);
    if (has_factors) this->multiply(weight, factor);
    return has_factors;
  }

  // The gradients of v and edge_weight, and d_activated. The tile's numbers begin `at` that place.
  void through_messages(const Tile& tile, int64_t at) {
    const bool has_factors = find_weights(tile, &activated[at]), wants_edge_weight = d.q && call.grads.edge_weight;
    const Picked<T> d_out = upstream.d_out.pick(tile.dst), messages = call.out ? this->messages(tile) : Picked<T>{};
    if (call.score != NO_SCORE || wants_edge_weight) {
      T* d_weight = &d_activated[at];
      each_vector([=](int i) INLINED { store(d_weight + i, Vec<T>{}); });
      if (call.out) this->dots(tile, d_out, messages, d_weight);
      if (call.edge_out) this->add_edge_attr_dots(tile, upstream.d_edge_out, d_weight);
      if (call.weights) this->add_from_edges(tile, call.weights, d_weight);
      if (wants_edge_weight) add_edge_weight_grads(tile, &activated[at], d_weight);
      if (has_factors) this->multiply(d_weight, factor);
    }
    if (!call.out) return;
    if (call.score == NO_SCORE && call.operands.edge_feat) add_relu_grads(tile, messages, d_out);
    else if (d.v) add_weighted(tile, d.v->pick(tile.src), d_out, weight, !by_dst);
  }

  // All other gradients.
  void through_scores(const Tile& tile, int64_t at) {
    if (call.score == NO_SCORE) return;
    each_vector([&](int i) INLINED { store(d_score + i, load(&d_activated[at + i]) * load(&slope[at + i])); });
    if (call.is_softmax()) this->multiply(d_score, &activated[at]);
    if (d.q && call.grads.bias) this->write_to_edges(tile, d_score, call.grads.bias);
    if (call.score == GAT) return add_gat_grads(tile);
    if (call.score == GATV2) return add_gatv2_grads(tile);
    if (call.score == DOT) add_dot_grads(tile);
    if (d.q && call.grads.edge_attr) add_edge_attr_grads(tile);
    if (d.q && call.grads.edge_feat) {
      const Picked<T> rows = cleared_d_rows();
      if (in.q) add_weighted(tile, rows, in.q.pick(tile.dst), d_score, false);
      if (call.out) add_weighted(tile, rows, upstream.d_out.pick(tile.dst), weight, false);
      write_edge_feat_grads(tile);
    }
  }

  void add_edge_weight_grads(const Tile& tile, const T* before_factors, const T* d_weight) {
    const Array to = call.grads.edge_weight;
    for (int e = 0; e < tile.count; e++)
      for (int g = 0, i = e * G; g < in.panel.heads; g++, i++)
        *to.at<T>(tile.edge[e], first_head + g) += d_weight[i] * before_factors[i] * kept.at[i];
  }

  void add_dot_grads(const Tile& tile) {
    each_vector([&, scale = T(call.scale)](int i) INLINED { store(d_score + i, load(d_score + i) * scale); });
    if (d.k) add_weighted(tile, d.k->pick(tile.src), in.q.pick(tile.dst), d_score, !by_dst);
    if (!d.q) return;
    const Picked<T> keys = call.operands.edge_feat ? per_edge(this->key_rows) : in.k.pick(tile.src);
    add_weighted(tile, d.q->pick(tile.dst), keys, d_score, true);
    if (in.q_edge) this->add_weighted_edge_attr(tile, *d.q_edge, d_score);
  }

  void add_edge_attr_grads(const Tile& tile) {
    auto add = [&](const NodeRows<T>& per_node, const T* by) INLINED {
      for (int e = 0; e < tile.count; e++) {
        const T* row = per_node[tile.dst[e]];
        T* to = call.grads.edge_attr.template at<T>(tile.edge[e], 0);
        for (int64_t f = 0; f < call.edge_features; f++) {
          const Heads shares = H::get(by + e * G) * H::get(row + f * G);
          T sum = 0;
          for (int g = 0; g < G; g++) sum += shares[g];
          to[f] += sum;
        }
      }
    };
    if (in.q_edge) add(in.q_edge, d_score);
    if (call.edge_out) add(upstream.d_edge_out, weight);
  }

  void add_gat_grads(const Tile& tile) {
    for (auto [sums, nodes] : {std::pair(d.q, tile.dst), std::pair(d.k, tile.src)})
      if (sums) {
        const Picked<T> to = sums->pick(nodes);
        for (int e = 0; e < tile.count; e++) H::add(to[e], H::get(d_score + e * G));
      }
  }

  void add_gatv2_grads(const Tile& tile) {
    add_weighted(tile, cleared_d_rows(), in.att.pick(this->all_zero), d_score, false);
    through_relu(tile, this->key_rows.data(), T(call.negative_slope));
    if (d.k) add_weighted(tile, d.k->pick(tile.src), per_edge(d_rows), ones, !by_dst);
    if (!d.q) return;
    add_weighted(tile, d.q->pick(tile.dst), per_edge(d_rows), ones, true);
    add_weighted(tile, d.att->pick(this->all_zero), per_edge(this->hidden_rows), d_score, true);
    if (call.grads.edge_feat) write_edge_feat_grads(tile);
  }

  // GINE's messages, ReLU(v + edge_feat).
  void add_relu_grads(const Tile& tile, Picked<T> messages, Picked<T> d_out) {
    add_weighted(tile, cleared_d_rows(), d_out, weight, false);
    through_relu(tile, messages.data, 0);
    if (d.v) add_weighted(tile, d.v->pick(tile.src), per_edge(d_rows), ones, !by_dst);
    if (d.q && call.grads.edge_feat) write_edge_feat_grads(tile);
  }

  Picked<T> cleared_d_rows() {
    std::fill(d_rows.begin(), d_rows.end(), T(0));
    return per_edge(d_rows);
  }

  void through_relu(const Tile& tile, const T* inputs, T negative_slope) {
    T* grad = d_rows.data();
    for (int64_t i = 0, end = tile.count * columns; i < end; i += W)
      store(grad + i, choose<T>(load(inputs + i) > 0, load(grad + i), load(grad + i) * negative_slope));
  }

  void write_edge_feat_grads(const Tile& tile) {
    const Layout wide = in.wide;
    const Array to = call.grads.edge_feat;
    for (int e = 0; e < tile.count; e++) wide.unpack(&d_rows[e * columns], to, tile.edge[e]);
  }
};

// Rows that several threads add to: the first thread uses them, and each of the others a twin.
template <class T> struct SharedRows {
  std::vector<NodeRows<T>> of_worker;

  SharedRows(NodeRows<T> rows, int64_t workers) {
    of_worker.push_back(std::move(rows));
    while (int64_t(of_worker.size()) < workers) of_worker.push_back(of_worker[0].twin());
  }
  void write(int64_t threads) const {
    for (size_t i = 1; i < of_worker.size(); i++) of_worker[0].add(of_worker[i], threads);
    of_worker[0].write(threads);
  }
};

template <int G, class T> void backward(const Inputs<T>& in, int64_t threads) {
  const Call& call = in.call;
  const Upstream<T> upstream(in, threads);
  const bool one_sweep = !call.by_src.indptr || threads <= MOST_THREADS_FOR_ONE_SWEEP;
  const Sweep by_dst(call.by_dst, call.destinations, one_sweep ? std::min(threads, MOST_THREADS_FOR_ONE_SWEEP) : threads);

  const int64_t sharing = one_sweep ? by_dst.workers : 1;
  const NodeRows<T> d_q(call.grads.q, call.destinations, in.scored);
  const NodeRows<T> d_q_edge(call.grads.q_edge, call.destinations, in.per_feature);
  const SharedRows<T> d_att(NodeRows<T>(call.grads.att, 1, in.wide), by_dst.workers);
  const SharedRows<T> d_k(NodeRows<T>(call.grads.k, call.sources, in.scored, one_sweep && in.dense), sharing);
  const SharedRows<T> d_v(NodeRows<T>(call.grads.v, call.sources, in.wide, one_sweep && in.dense), sharing);

  auto run = [&](const Sweep& sweep, bool is_by_dst, auto sums_of_worker) {
    std::vector<Backward<T, G>> workers;
    workers.reserve(sweep.workers);
    for (int64_t i = 0; i < sweep.workers; i++) workers.emplace_back(in, sweep, is_by_dst, upstream, sums_of_worker(i));
    parallel_tasks(sweep.workers, threads, [&](int64_t i) { workers[i].run(i); });
  };
  if (one_sweep || call.score != NO_SCORE || call.grads.edge_feat || call.grads.edge_weight)
    run(by_dst, true, [&](int64_t i) {
      Sums<T> sums{nullptr, nullptr, &d_q, &d_q_edge, &d_att.of_worker[i]};
      if (one_sweep) sums.k = &d_k.of_worker[i], sums.v = &d_v.of_worker[i];
      return sums;
    });
  if (!one_sweep && (call.grads.k || call.grads.v))
    run(Sweep(call.by_src, call.sources, threads), false,
        [&](int64_t) { return Sums<T>{&d_k.of_worker[0], &d_v.of_worker[0], nullptr, nullptr, nullptr}; });

  d_q.write(threads);
  d_q_edge.write(threads);
  for (const SharedRows<T>* rows : {&d_att, &d_k, &d_v}) rows->write(threads);
}
