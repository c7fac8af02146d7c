// The forward pass. For each chunk of destinations: score its edges, turn the scores into weights, and add up
// the weighted messages. Nothing is kept for the backward pass.
#pragma once
#include "softmax.h"
#include "steps.h"

template <class T> struct Outputs {
  NodeRows<T> out, edge_out, terms;

  explicit Outputs(const Inputs<T>& in)
      : out(in.call.out, in.call.destinations, in.wide), edge_out(in.call.edge_out, in.call.destinations, in.per_feature),
        terms(softmax_terms<T>(in.call, in.panel)) {}
};

template <class T, int G> class Forward : Steps<T, G> {
  using Base = Steps<T, G>;
  using Base::W, Base::call, Base::chunk, Base::factor;

  const Sweep& sweep;
  const Outputs<T>& results;
  std::vector<T> weights;  // [edge of the chunk][head]; first the scores

 public:
  Forward(const Inputs<T>& in, const Sweep& sweep, const Outputs<T>& results)
      : Base(in, sweep), sweep(sweep), results(results), weights(sweep.capacity() * G + W) {}

  void run(int64_t worker) {
    chunk.for_each(sweep, worker, [&] {
      for (const NodeRows<T>* sums : {&results.out, &results.edge_out}) sums->clear(chunk.begin_row, chunk.end_row);
      for (int64_t e = 0; e < chunk.edges; e += TILE)
        this->template activate<false>(chunk.tile(e, true), &weights[e * G], nullptr);
      if (call.is_softmax())
        Softmax<T, G>{sweep, chunk, results.terms}.normalise(weights.data(), call.activation == SOFTMAX_PLUS_ONE);
      for (int64_t e = 0; e < chunk.edges; e += TILE) use_weights(chunk.tile(e, true), &weights[e * G]);
    });
  }

 private:
  void use_weights(const Tile& tile, T* weight) {
    if (this->find_factors(tile)) this->multiply(weight, factor);
    if (call.weights) this->write_to_edges(tile, weight, call.weights);
    if (results.out) this->add_weighted(tile, results.out.pick(tile.dst), this->messages(tile), weight, true);
    if (results.edge_out) this->add_weighted_edge_attr(tile, results.edge_out, weight);
  }
};

template <int G, class T> void forward(const Inputs<T>& in, int64_t threads) {
  const Outputs<T> results(in);
  const Sweep sweep(in.call.by_dst, in.call.destinations, threads);
  std::vector<Forward<T, G>> workers(sweep.workers, Forward<T, G>(in, sweep, results));
  parallel_tasks(sweep.workers, threads, [&](int64_t i) { workers[i].run(i); });
  results.out.write(threads);
  results.edge_out.write(threads);
}
