// The softmax over each row of a chunk, on numbers that are laid out [edge of the chunk][head].
#pragma once
#include <limits>

#include "panel.h"
#include "sweep.h"

// What each destination has for each head. MEAN, of the weights' gradients, is for the backward pass.
enum SoftmaxTerm { ROW_MAX, INVERSE_SUM, MEAN, SOFTMAX_TERMS };

template <class T> NodeRows<T> softmax_terms(const Call& call, const Panel& panel) {
  return call.is_softmax() ? NodeRows<T>(call.destinations, Layout::heads_last(panel, SOFTMAX_TERMS)) : NodeRows<T>();
}

template <class T, int G> struct Softmax {
  using H = PerHead<T, G>;
  using Heads = typename H::Heads;

  const Sweep& sweep;  // by destination
  const Chunk& chunk;
  const NodeRows<T>& terms;

  // Turns scores into weights. With `plus_one`, each row has one more score, of zero.
  void normalise(T* x, bool plus_one) const {
    const Picked<T> of_edge = terms.pick(chunk.own.data());
    const int64_t edges = chunk.edges;
    each_row([=](T* row, int64_t begin, int64_t end) INLINED {
      Heads row_max = Heads{} + (plus_one ? 0 : std::numeric_limits<T>::lowest());
      for (T* at = x + begin; at < x + end; at += G) row_max = H::get(at) > row_max ? H::get(at) : row_max;
      H::set(row + ROW_MAX * G, row_max);
    });
    for (int64_t e = 0; e < edges; e++) H::add(x + e * G, -H::get(of_edge[e] + ROW_MAX * G));
    for (int64_t i = 0; i < edges * G; i += LANES<T>) store(x + i, Exp<T>(load(x + i)).value());
    each_row([=](T* row, int64_t begin, int64_t end) INLINED {
      Heads row_sum = sum(begin, end, [=](int64_t i) INLINED { return H::get(x + i); });
      if (plus_one) {
        T extra[LANES<T>] = {};
        H::set(extra, -H::get(row + ROW_MAX * G));
        store(extra, Exp<T>(load(extra)).value());
        row_sum += H::get(extra);
      }
      // The largest term is one, so the floor only matters where every score is -inf, and gives zeros there.
      H::set(row + INVERSE_SUM * G, 1 / (row_sum < T(0.5) ? Heads{} + T(0.5) : row_sum));
    });
    for (int64_t e = 0; e < edges; e++) H::set(x + e * G, H::get(x + e * G) * H::get(of_edge[e] + INVERSE_SUM * G));
  }

  // Takes each row's mean, by its weights, from their gradients. The mean is also d_out · out, but that rounds
  // otherwise: where one weight is nearly one, the difference would be all error, which large keys then multiply.
  void centre(const T* weights, T* d_weights) const {
    each_row([=](T* row, int64_t begin, int64_t end) INLINED {
      auto product = [=](int64_t i) INLINED { return H::get(weights + i) * H::get(d_weights + i); };
      H::set(row + MEAN * G, sum(begin, end, product));
    });
    const Picked<T> of_edge = terms.pick(chunk.own.data());
    for (int64_t e = 0, edges = chunk.edges; e < edges; e++) H::add(d_weights + e * G, -H::get(of_edge[e] + MEAN * G));
  }

 private:
  // Calls f(the row's terms, where its numbers begin, where they end) for rows that have edges.
  template <class F> INLINE void each_row(F f) const {
    const int64_t *indptr = sweep.rows.indptr, first = indptr[chunk.begin_row];
    for (int64_t r = chunk.begin_row, last = chunk.end_row; r < last; r++)
      if (const int64_t begin = indptr[r] - first, end = indptr[r + 1] - first; begin < end) f(terms[r], begin * G, end * G);
  }

  // Adding tile by tile keeps a long row's rounding small.
  template <class F> static INLINE Heads sum(int64_t begin, int64_t end, F term) {
    Heads total{};
    for (; begin < end; begin += TILE * G) {
      Heads part{};
      for (int64_t i = begin, stop = std::min(end, begin + TILE * G); i < stop; i += G) part += term(i);
      total += part;
    }
    return total;
  }
};
