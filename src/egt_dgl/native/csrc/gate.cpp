// The gated sum of attention/gate/call.py. Both directions compute each gate anew, in one sweep by destination.
#include "attention/call.h"
#include "attention/sweep.h"
#include "attention/weights.h"
#include "columns.h"
#include "parallel.h"

struct GateInputs {
  Array a, b, v, edge_feat, edge_value;  // the last two are optional
};

struct Gate {
  int64_t is_double, sources, destinations, edges, width;
  double eps;
  CSR by_dst;
  GateInputs inputs;
  Array out, edge_out;        // going backward, their gradients; the second is optional
  Array value_sum, gate_sum;  // only where the first is divided by the second
  GateInputs grads;
};

namespace {

constexpr int EDGES_AHEAD = 6;   // how early a source's rows are asked for
constexpr int MOST_VECTORS = 5;  // of a block

// The sigmoid is most of this kernel's work, and as 1 / (1 + exp(-x)) it takes fewer steps than sigmoid_of.
template <class T> INLINE Activated<T> gate_of(Vec<T> x) {
  const Vec<T> lowest = splat(Real<T>::lowest_exponent);
  const Vec<T> odds = Exp<T>(-(x < lowest ? lowest : x)).value(), gate = 1 / (1 + odds);
  return {gate, odds * gate * gate};
}

// Columns are independent, so each sweep takes a block of N vectors of them, whose sums stay in registers.
template <class T, int N> struct Block {
  int64_t first, last_count;  // its first column, and the number of columns in its last vector

  // Calls f(i, the columns of vector i).
  template <class F> INLINE void each(F f) const {
    unroll<N - 1>([&](int i) INLINED { f(i, WholeVector<T>{i * LANES<T>}); });
    constexpr int64_t last = (N - 1) * LANES<T>;
    if (last_count == LANES<T>) f(N - 1, WholeVector<T>{last});
    else f(N - 1, PartVector<T>{last, last_count});
  }
  INLINE T* row(const Array& x, int64_t index) const { return x.at<T>(index, 0) + first; }

  INLINE void read(Vec<T>* to, const Array& x, int64_t index) const {
    each([&, from = row(x, index)](int i, auto c) INLINED { to[i] = c.get(from); });
  }
  INLINE void write(const Array& x, int64_t index, const Vec<T>* from) const {
    if (x) each([&, to = row(x, index)](int i, auto c) INLINED { c.put(to, from[i]); });
  }
  INLINE void add_row(Vec<T>* to, const Array& x, int64_t index) const {
    if (x) each([&, from = row(x, index)](int i, auto c) INLINED { to[i] += c.get(from); });
  }
  INLINE void add_to_row(const Array& x, int64_t index, const Vec<T>* from) const {
    each([&, to = row(x, index)](int i, auto c) INLINED { c.put(to, c.get(to) + from[i]); });
  }
  INLINE void prefetch(const Array& x, int64_t index) const {
    for (int i = 0; i < N * VECTOR_BYTES; i += 64) __builtin_prefetch((char*)row(x, index) + i);
  }

  // The score and the message of the edge at this position, given its destination's row of a.
  INLINE void read_edge(const Gate& g, int64_t at, const Vec<T>* a, Vec<T>* score, Vec<T>* message) const {
    const int64_t src = g.by_dst.indices[at], id = g.by_dst.edge[at];
    read(score, g.inputs.b, src);
    unroll<N>([&](int i) INLINED { score[i] += a[i]; });
    add_row(score, g.inputs.edge_feat, id);
    read(message, g.inputs.v, src);
    add_row(message, g.inputs.edge_value, id);
  }
};

struct Range {
  int64_t begin, end;
  bool holds(int64_t i) const { return uint64_t(i - begin) < uint64_t(end - begin); }
};

INLINE int64_t source_ahead(const Gate& g, int64_t at) {
  return g.by_dst.indices[std::min(at + EDGES_AHEAD, g.edges - 1)];
}

// `Gate` comes by value, so that the compiler knows that no store changes it.
template <class T, int N> void forward(const Gate g, Block<T, N> block, Range destinations) {
  for (int64_t dst = destinations.begin; dst < destinations.end; dst++) {
    Vec<T> a[N], values[N] = {}, gates[N] = {};
    block.read(a, g.inputs.a, dst);
    for (int64_t at = g.by_dst.indptr[dst], stop = g.by_dst.indptr[dst + 1]; at < stop; at++) {
      block.prefetch(g.inputs.b, source_ahead(g, at));
      block.prefetch(g.inputs.v, source_ahead(g, at));
      Vec<T> score[N], message[N];
      block.read_edge(g, at, a, score, message);
      block.write(g.edge_out, g.by_dst.edge[at], score);
      unroll<N>([&](int i) INLINED {
        const Vec<T> gate = gate_of<T>(score[i]).weight;
        values[i] += gate * message[i];
        gates[i] += gate;
      });
    }
    if (g.gate_sum) {
      block.write(g.value_sum, dst, values);
      block.write(g.gate_sum, dst, gates);
      unroll<N>([&](int i) INLINED { values[i] /= gates[i] + T(g.eps); });
    }
    block.write(g.out, dst, values);
  }
}

// A worker writes the gradients of its own destinations, with their edges, and of its own sources. So an edge that
// joins two workers' nodes is computed by both, and nothing is shared. In a batch of graphs there is hardly any.
template <class T, int N> void backward(const Gate g, Block<T, N> block, Range destinations, Range sources) {
  for (int64_t dst = 0; dst < g.destinations; dst++) {
    const bool owns_dst = destinations.holds(dst);
    int64_t at = g.by_dst.indptr[dst];
    const int64_t stop = g.by_dst.indptr[dst + 1];
    if (!owns_dst) {
      while (at < stop && !sources.holds(g.by_dst.indices[at])) at++;
      if (at == stop) continue;
    }
    Vec<T> a[N], d_sum[N], mean[N] = {}, d_a[N] = {};
    block.read(a, g.inputs.a, dst);
    block.read(d_sum, g.out, dst);
    if (g.gate_sum)
      block.each([&](int i, auto c) INLINED {
        const Vec<T> inverse = 1 / (c.get(block.row(g.gate_sum, dst), 1) + T(g.eps));
        mean[i] = c.get(block.row(g.value_sum, dst)) * inverse;
        d_sum[i] *= inverse;
      });
    for (; at < stop; at++) {
      const int64_t src = g.by_dst.indices[at], id = g.by_dst.edge[at], next = source_ahead(g, at);
      if (!owns_dst && !sources.holds(src)) continue;
      block.prefetch(g.inputs.b, next);
      block.prefetch(g.inputs.v, next);
      if (sources.holds(next)) block.prefetch(g.grads.b, next), block.prefetch(g.grads.v, next);
      Vec<T> score[N], message[N], d_score[N], d_message[N];
      block.read_edge(g, at, a, score, message);
      unroll<N>([&](int i) INLINED {
        const Activated<T> gate = gate_of<T>(score[i]);
        d_score[i] = d_sum[i] * (message[i] - mean[i]) * gate.slope;
        d_message[i] = d_sum[i] * gate.weight;
      });
      block.add_row(d_score, g.edge_out, id);
      if (owns_dst) {
        unroll<N>([&](int i) INLINED { d_a[i] += d_score[i]; });
        block.write(g.grads.edge_feat, id, d_score);
        block.write(g.grads.edge_value, id, d_message);
      }
      if (sources.holds(src)) {
        block.add_to_row(g.grads.b, src, d_score);
        block.add_to_row(g.grads.v, src, d_message);
      }
    }
    if (owns_dst) block.write(g.grads.a, dst, d_a);
  }
}

template <class T, int N = MOST_VECTORS, class F> void with_block(int64_t first, int64_t columns, F f) {
  if (columns > (N - 1) * LANES<T>) f(Block<T, N>{first, columns - (N - 1) * LANES<T>});
  else if constexpr (N > 1) with_block<T, N - 1>(first, columns, f);
}

// Calls f with blocks of about equal sizes that cover the width.
template <class T, class F> void for_blocks(int64_t width, F f) {
  const int64_t vectors = (width + LANES<T> - 1) / LANES<T>, blocks = (vectors + MOST_VECTORS - 1) / MOST_VECTORS;
  for (int64_t i = 0; i < blocks; i++) {
    const int64_t first = vectors * i / blocks * LANES<T>, end = vectors * (i + 1) / blocks * LANES<T>;
    with_block<T>(first, std::min(end, width) - first, f);
  }
}

template <class T> void run(const Gate& g, int64_t threads, bool is_backward) {
  const Sweep sweep(g.by_dst, g.destinations, threads);
  parallel_tasks(sweep.workers, threads, [&](int64_t worker) {
    const Range own{sweep.first_row(worker), sweep.first_row(worker + 1)};
    if (!is_backward) return for_blocks<T>(g.width, [&](auto block) { forward(g, block, own); });
    const Range share{g.sources * worker / sweep.workers, g.sources * (worker + 1) / sweep.workers};
    const Range sources = g.sources == g.destinations ? own : share;
    for (const Array& grad : {g.grads.b, g.grads.v})
      std::fill(grad.at<T>(sources.begin, 0), grad.at<T>(sources.end, 0), T(0));
    for_blocks<T>(g.width, [&](auto block) { backward(g, block, own, sources); });
  });
}

Status checked_run(const Gate& g, int64_t threads, bool is_backward) {
  if (!g.by_dst.is_valid(g.destinations, g.sources, g.edges)) return BAD_INDEX;
  if (g.is_double) run<double>(g, threads, is_backward);
  else run<float>(g, threads, is_backward);
  return DONE;
}

Status gate(const Gate& g, int64_t threads) { return checked_run(g, threads, false); }
Status gate_backward(const Gate& g, int64_t threads) { return checked_run(g, threads, true); }

}  // namespace

ENTRY_POINT(gate, Gate)
ENTRY_POINT(gate_backward, Gate)
