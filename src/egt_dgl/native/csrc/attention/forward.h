// The forward pass. For each chunk of destinations: score its edges, turn the scores into weights, and add up
// the weighted messages. Nothing is kept for the backward pass but softmax's row_max and row_sum for each node and head.
#pragma once
#include <limits>

#include "steps.h"

template <class T> struct Outputs {
  NodeRows<T> out, edge_out, softmax_stats;

  explicit Outputs(const Inputs<T>& in)
      : out(in.call.out, in.call.destinations, in.wide), edge_out(in.call.edge_out, in.call.destinations, in.per_feature),
        softmax_stats(in.call.softmax_stats, in.call.destinations, Layout::heads_last(in.panel, 2)) {}
};

template <class T, int G> class Forward : Steps<T, G> {
  using Base = Steps<T, G>;
  using Base::W, Base::SIZE, Base::in, Base::call, Base::chunk, Base::factor, Base::each_vector;
  using H = PerHead<T, G>;
  using Heads = typename H::Heads;

  const Sweep& sweep;
  const Outputs<T>& results;
  std::vector<T> weights;  // [edge of the chunk][head]; first the scores

 public:
  Forward(const Inputs<T>& in, const Sweep& sweep, const Outputs<T>& results)
      : Base(in, sweep), sweep(sweep), results(results), weights(sweep.capacity() * G + W, 1) {}

  void run(int64_t worker) {
    chunk.for_each(sweep, worker, [&] {
      for (const NodeRows<T>* sums : {&results.out, &results.edge_out, &results.softmax_stats})
        sums->clear(chunk.begin_row, chunk.end_row);
      if (call.score != NO_SCORE)
        for (int64_t e = 0; e < chunk.edges; e += TILE) score(chunk.tile(e, true), &weights[e * G]);
      if (call.is_softmax()) softmax();
      for (int64_t e = 0; e < chunk.edges; e += TILE) add_messages(chunk.tile(e, true), &weights[e * G]);
    });
  }

 private:
  void score(const Tile& tile, T* x) {
    this->raw_scores(tile, x);
    if (call.score == GAT)
      each_vector([=, slope = T(call.negative_slope)](int i) INLINED { store(x + i, leaky_relu<T>(load(x + i), slope)); });
    if (call.activation == SIGMOID) each_vector([=](int i) INLINED { store(x + i, sigmoid_of<T>(load(x + i)).weight); });
    if (call.activation == TANH) each_vector([=](int i) INLINED { store(x + i, tanh_of<T>(load(x + i)).weight); });
  }

  void softmax() {
    const Picked<T> stats = results.softmax_stats.pick(chunk.own.data());
    const int64_t* indptr = sweep.rows.indptr;
    const int64_t first = indptr[chunk.begin_row], edges = chunk.edges;
    T* x = weights.data();
    // Calls f(the row's stats, its first number, its last) for rows that have edges.
    auto each_row = [&](auto f) INLINED {
      for (int64_t r = chunk.begin_row; r < chunk.end_row; r++)
        if (int64_t begin = indptr[r] - first, end = indptr[r + 1] - first; begin < end)
          f(stats[int(begin)], x + begin * G, x + end * G);
    };
    each_row([](T* row_stats, T* begin, T* end) INLINED {
      Heads row_max = Heads{} + std::numeric_limits<T>::lowest();
      for (T* at = begin; at < end; at += G) row_max = H::get(at) > row_max ? H::get(at) : row_max;
      H::set(row_stats, row_max);
    });
    for (int e = 0; e < edges; e++) H::add(x + int64_t(e) * G, -H::get(stats[e]));
    for (int64_t i = 0; i < edges * G; i += W) store(x + i, Exp<T>(load(x + i)).value());
    each_row([](T* row_stats, T* begin, T* end) INLINED {
      Heads row_sum{};
      for (; begin < end; begin += TILE * G) {  // adding tile by tile keeps a long row's rounding small
        Heads part{};
        for (T *at = begin, *stop = std::min(end, begin + TILE * G); at < stop; at += G) part += H::get(at);
        row_sum += part;
      }
      // The largest term is one, so the floor only matters where every score is -inf, and gives zeros there.
      H::set(row_stats + G, row_sum < T(0.5) ? Heads{} + T(0.5) : row_sum);
    });
    for (int e = 0; e < edges; e++) H::set(x + int64_t(e) * G, H::get(x + int64_t(e) * G) / H::get(stats[e] + G));
  }

  void add_messages(const Tile& tile, const T* activated) {
    const T* weight = activated;
    if (this->find_factors(tile)) {
      each_vector([&](int i) INLINED { store(factor + i, load(factor + i) * load(activated + i)); });
      weight = factor;
    }
    this->add_weighted(tile, results.out.pick(tile.dst), this->messages(tile), weight, true);
    if (results.edge_out) this->add_weighted_edge_attr(tile, results.edge_out, weight);
  }
};

template <int G, class T> void forward(const Inputs<T>& in, int64_t threads) {
  const Outputs<T> results(in);
  const Sweep sweep(in.call.by_dst, in.call.destinations, threads);
  std::vector<Forward<T, G>> workers(sweep.workers, Forward<T, G>(in, sweep, results));
  parallel_tasks(sweep.workers, threads, [&](int64_t i) { workers[i].run(i); });
  for (const NodeRows<T>* rows : {&results.out, &results.edge_out, &results.softmax_stats}) rows->write(threads);
}
