// The backward pass. It computes each edge's weight again, and from that the edge's share of every gradient.
//
// A sweep by destination owns the destinations' gradients, but reaches the sources' at random. With few threads,
// each adds those into rows of its own, and one sweep is enough. With many, a second sweep, by source, is cheaper.
#pragma once
#include "steps.h"

constexpr int64_t MOST_THREADS_FOR_ONE_SWEEP = 4;  // as in attention/backends/cpu.py

// What the backward pass reads for each destination.
template <class T> struct Upstream {
  NodeRows<T> d_out, d_edge_out;
  // [3][slots]: softmax's row_max; 1 / row_sum; and the mean of the weights' gradients, which is d_out · out.
  NodeRows<T> softmax_terms;

  Upstream(const Inputs<T>& in, int64_t threads)
      : d_out(in.call.d_out, in.call.destinations, in.wide),
        d_edge_out(in.call.d_edge_out, in.call.destinations, in.per_feature) {
    d_out.read(threads);
    d_edge_out.read(threads);
    const Call& call = in.call;
    if (!call.is_softmax()) return;
    softmax_terms = NodeRows<T>(call.destinations, Layout::heads_last(in.panel, 3));
    parallel_rows(call.destinations, threads, [&, heads = in.panel.heads, G = in.panel.slots](int64_t begin, int64_t end) {
      if (heads < G) softmax_terms.clear(begin, end);
      for (int64_t node = begin; node < end; node++)
        for (int g = 0; g < heads; g++) {
          const int64_t head = in.panel.first_head + g;
          const T* stats = call.softmax_stats.at<T>(node, head);
          T mean = dot(call.d_out.at<T>(node, head), call.out.at<T>(node, head), call.width);
          if (call.edge_out)
            mean += dot(call.d_edge_out.at<T>(node, head), call.edge_out.at<T>(node, head), call.edge_features);
          T* terms = softmax_terms[node] + g;
          terms[0] = stats[0];
          terms[G] = stats[1] == 0 ? 0 : 1 / stats[1];
          terms[2 * G] = mean;
        }
    });
  }

  static INLINE T dot(const T* x, const T* y, int64_t count) {
    using Four = PerHead<T, 4>;
    typename Four::Heads sums{};
    int64_t c = 0;
    for (; c + 4 <= count; c += 4) sums += Four::get(x + c) * Four::get(y + c);
    T sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; c < count; c++) sum += x[c] * y[c];
    return sum;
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
  typename Base::Numbers raw, weight, slope, mean, d_weight, d_score, ones;
  std::vector<T> d_rows;  // for each edge of the tile, the gradient of its key, message or hidden row

 public:
  Backward(const Inputs<T>& in, const Sweep& sweep, bool by_dst, const Upstream<T>& upstream, const Sums<T>& sums)
      : Base(in, sweep), sweep(sweep), by_dst(by_dst), upstream(upstream), d(sums), d_rows(this->key_rows.size()) {
    std::fill_n(ones.at, SIZE, T(1));
  }

  void run(int64_t worker) {
    if (d.att) d.att->clear();
    if (by_dst && d.v) d.k->clear(), d.v->clear();
    chunk.for_each(sweep, worker, [&] {
      for (const NodeRows<T>* own : {by_dst ? d.q : d.k, by_dst ? d.q_edge : d.v})
        own->clear(chunk.begin_row, chunk.end_row);
      for (int64_t e = 0; e < chunk.edges; e += TILE) visit(chunk.tile(e, by_dst));
    });
  }

 private:
  void visit(const Tile& tile) {
    activate(tile);
    const Picked<T> messages = this->messages(tile), d_out = upstream.d_out.pick(tile.dst);
    const bool has_factors = this->find_factors(tile), wants_edge_weight = d.q && call.grads.edge_weight;
    if (call.score != NO_SCORE || wants_edge_weight) {
      std::fill_n(d_weight.at, SIZE, T(0));
      this->dots(tile, d_out, messages, d_weight);
      if (upstream.d_edge_out) this->add_edge_attr_dots(tile, upstream.d_edge_out, d_weight);
    }
    if (wants_edge_weight) add_edge_weight_grads(tile);
    if (has_factors)
      each_vector([&](int i) INLINED {
        store(weight + i, load(weight + i) * load(factor + i));
        store(d_weight + i, load(d_weight + i) * load(factor + i));
      });

    if (call.score == NO_SCORE && call.operands.edge_feat) return add_relu_grads(tile, messages, d_out);
    if (d.v) add_weighted(tile, d.v->pick(tile.src), d_out, weight, !by_dst);
    if (call.score == NO_SCORE) return;

    each_vector([&](int i) INLINED { store(d_score + i, (load(d_weight + i) - load(mean + i)) * load(slope + i)); });
    if (call.score == GAT)
      each_vector([&, negative_slope = T(call.negative_slope)](int i) INLINED {
        store(d_score + i, choose<T>(load(raw + i) > 0, load(d_score + i), load(d_score + i) * negative_slope));
      });
    if (const Array d_bias = call.grads.bias; d_bias && d.q)
      for (int e = 0; e < tile.count; e++) H::set(d_bias.at<T>(tile.edge[e], first_head), H::get(d_score + e * G));
    if (call.score == DOT) add_dot_grads(tile, d_out);
    if (call.score == GAT) add_gat_grads(tile);
    if (call.score == GATV2) add_gatv2_grads(tile);
  }

  // Sets `weight` before its factors, and `slope` and `mean` so that d_score = (d_weight - mean) * slope.
  void activate(const Tile& tile) {
    if (call.score == NO_SCORE) return (void)std::fill_n(weight.at, SIZE, T(1));
    this->raw_scores(tile, raw);
    auto score = [&, leaks = call.score == GAT, negative_slope = T(call.negative_slope)](int i) INLINED {
      return leaks ? leaky_relu<T>(load(raw + i), negative_slope) : load(raw + i);
    };
    auto keep = [&](int i, Activated<T> x) INLINED { store(weight + i, x.weight), store(slope + i, x.slope); };
    if (call.activation == SIGMOID) return each_vector([&](int i) INLINED { keep(i, sigmoid_of<T>(score(i))); });
    if (call.activation == TANH) return each_vector([&](int i) INLINED { keep(i, tanh_of<T>(score(i))); });

    T *row_max = weight, *inverse_sum = slope;
    const Picked<T> terms = upstream.softmax_terms.pick(tile.dst);
    for (int e = 0; e < TILE; e++) {
      const T* row = terms[e];
      H::set(row_max + e * G, H::get(row));
      H::set(inverse_sum + e * G, H::get(row + G));
      H::set(mean + e * G, H::get(row + 2 * G));
    }
    each_vector([&](int i) INLINED {
      const Vec<T> below = score(i) - load(row_max + i);
      const Vec<T> share = Exp<T>(choose<T>(below > 0, Vec<T>{}, below)).value() * load(inverse_sum + i);
      keep(i, {share, share});
    });
  }

  void add_edge_weight_grads(const Tile& tile) {
    const Array to = call.grads.edge_weight;
    for (int e = 0; e < tile.count; e++)
      for (int g = 0, i = e * G; g < G; g++, i++)
        *to.at<T>(tile.edge[e], first_head + g) += d_weight.at[i] * weight.at[i] * kept.at[i];
  }

  void add_dot_grads(const Tile& tile, Picked<T> d_out) {
    each_vector([&, scale = T(call.scale)](int i) INLINED { store(d_score + i, load(d_score + i) * scale); });
    const Picked<T> q = in.q.pick(tile.dst);
    if (d.k) add_weighted(tile, d.k->pick(tile.src), q, d_score, !by_dst);
    if (!d.q) return;
    const Picked<T> keys = call.operands.edge_feat ? per_edge(this->key_rows) : in.k.pick(tile.src);
    add_weighted(tile, d.q->pick(tile.dst), keys, d_score, true);
    if (in.q_edge) this->add_weighted_edge_attr(tile, *d.q_edge, d_score);
    if (call.grads.edge_attr) add_edge_attr_grads(tile);
    if (call.grads.edge_feat) {
      add_weighted(tile, cleared_d_rows(), q, d_score, false);
      add_weighted(tile, per_edge(d_rows), d_out, weight, false);
      write_edge_feat_grads(tile);
    }
  }

  void add_edge_attr_grads(const Tile& tile) {
    for (int e = 0; e < tile.count; e++) {
      const T *q_edge = in.q_edge[tile.dst[e]], *d_edge_out = upstream.d_edge_out[tile.dst[e]];
      const Heads by_score = H::get(d_score + e * G), by_message = H::get(weight + e * G);
      T* to = call.grads.edge_attr.template at<T>(tile.edge[e], 0);
      for (int64_t f = 0; f < call.edge_features; f++) {
        const Heads shares = by_score * H::get(q_edge + f * G) + by_message * H::get(d_edge_out + f * G);
        T sum = 0;
        for (int g = 0; g < G; g++) sum += shares[g];
        to[f] += sum;
      }
    }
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
  if (!one_sweep)
    run(Sweep(call.by_src, call.sources, threads), false,
        [&](int64_t) { return Sums<T>{&d_k.of_worker[0], &d_v.of_worker[0], nullptr, nullptr, nullptr}; });

  d_q.write(threads);
  d_q_edge.write(threads);
  for (const SharedRows<T>* rows : {&d_att, &d_k, &d_v}) rows->write(threads);
}
