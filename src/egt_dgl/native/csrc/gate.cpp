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

constexpr int64_t EDGES_AHEAD = 4;  // how early a source's rows are asked for

template <class T> INLINE T* row_of(const Array& x, int64_t row) { return x ? x.at<T>(row, 0) : nullptr; }

// The rows that one edge reads, or those of their gradients.
template <class T> struct Edge {
  T *a, *b, *v, *feat, *value;

  INLINE Edge(const GateInputs& x, int64_t dst, int64_t src, int64_t id)
      : a(x.a.at<T>(dst, 0)), b(x.b.at<T>(src, 0)), v(x.v.at<T>(src, 0)), feat(row_of<T>(x.edge_feat, id)),
        value(row_of<T>(x.edge_value, id)) {}

  template <class Columns> INLINE Vec<T> score(Columns c) const {
    const Vec<T> ends = c.get(a) + c.get(b);
    return feat ? ends + c.get(feat) : ends;
  }
  template <class Columns> INLINE Vec<T> message(Columns c) const { return value ? c.get(v) + c.get(value) : c.get(v); }

  INLINE void prefetch(int64_t column) const {
    __builtin_prefetch(b + column);
    __builtin_prefetch(v + column);
    if (feat) __builtin_prefetch(feat + column);
  }
};

template <class T> INLINE Edge<T> edge_ahead(const Gate& g, const GateInputs& x, int64_t at) {
  at = std::min(at + EDGES_AHEAD, g.edges - 1);
  return Edge<T>(x, 0, g.by_dst.indices[at], g.by_dst.edge[at]);
}

template <class T> INLINE void add(T* to, Vec<T> x) { store(to, load(to) + x); }

template <class T> INLINE Vec<T> take(T* sum) {
  const Vec<T> x = load(sum);
  store(sum, Vec<T>{});
  return x;
}

// `Gate` comes by value, so that the compiler knows that no store changes it. `scratch` holds zeros.
template <class T> void forward(const Gate g, int64_t begin, int64_t end, T* scratch) {
  T *values = scratch, *gates = values + round_up(g.width, LANES<T>);
  for (int64_t dst = begin; dst < end; dst++) {
    for (int64_t at = g.by_dst.indptr[dst], stop = g.by_dst.indptr[dst + 1]; at < stop; at++) {
      const Edge<T> edge(g.inputs, dst, g.by_dst.indices[at], g.by_dst.edge[at]), next = edge_ahead<T>(g, g.inputs, at);
      T* edge_out = row_of<T>(g.edge_out, g.by_dst.edge[at]);
      for_vectors<T>(g.width, [&](auto c) INLINED {
        next.prefetch(c.first);
        const Vec<T> score = edge.score(c), gate = sigmoid_of<T>(score).weight;
        if (edge_out) c.put(edge_out, score);
        add(values + c.first, gate * edge.message(c));
        if (g.gate_sum) add(gates + c.first, gate);
      });
    }
    for_vectors<T>(g.width, [&](auto c) INLINED {
      Vec<T> out = take(values + c.first);
      if (g.gate_sum) {
        const Vec<T> gate_sum = take(gates + c.first);
        c.put(g.value_sum.at<T>(dst, 0), out);
        c.put(g.gate_sum.at<T>(dst, 0), gate_sum);
        out /= gate_sum + T(g.eps);
      }
      c.put(g.out.at<T>(dst, 0), out);
    });
  }
}

struct Range {
  int64_t begin, end;
  bool holds(int64_t i) const { return uint64_t(i - begin) < uint64_t(end - begin); }
};

// A worker writes the gradients of its own destinations, with their edges, and of its own sources. So an edge that
// joins two workers' nodes is computed by both, and nothing is shared. In a batch of graphs there is hardly any.
template <class T> void backward(const Gate g, Range destinations, Range sources, T* scratch) {
  const int64_t padded = round_up(g.width, LANES<T>);
  T *d_a = scratch, *d_sum = d_a + padded, *mean = d_sum + padded;
  for (const Array& grad : {g.grads.b, g.grads.v})
    std::fill(grad.at<T>(sources.begin, 0), grad.at<T>(sources.end, 0), T(0));

  for (int64_t dst = 0; dst < g.destinations; dst++) {
    const bool owns_dst = destinations.holds(dst);
    int64_t at = g.by_dst.indptr[dst];
    const int64_t stop = g.by_dst.indptr[dst + 1];
    if (!owns_dst) {
      while (at < stop && !sources.holds(g.by_dst.indices[at])) at++;
      if (at == stop) continue;
    }
    for_vectors<T>(g.width, [&](auto c) INLINED {
      Vec<T> upstream = c.get(g.out.at<T>(dst, 0));
      if (g.gate_sum) {
        const Vec<T> inverse = 1 / (c.get(g.gate_sum.at<T>(dst, 0), 1) + T(g.eps));
        store(mean + c.first, c.get(g.value_sum.at<T>(dst, 0)) * inverse);
        upstream *= inverse;
      }
      store(d_sum + c.first, upstream);
    });
    for (; at < stop; at++) {
      const int64_t src = g.by_dst.indices[at], id = g.by_dst.edge[at];
      const bool owns_src = sources.holds(src);
      if (!owns_dst && !owns_src) continue;
      const Edge<T> edge(g.inputs, dst, src, id), grad(g.grads, dst, src, id), next = edge_ahead<T>(g, g.inputs, at);
      const T* d_edge_out = row_of<T>(g.edge_out, id);
      for_vectors<T>(g.width, [&](auto c) INLINED {
        next.prefetch(c.first);
        const Activated<T> gate = sigmoid_of<T>(edge.score(c));
        const Vec<T> upstream = load(d_sum + c.first), d_message = upstream * gate.weight;
        Vec<T> d_score = upstream * (edge.message(c) - load(mean + c.first)) * gate.slope;
        if (d_edge_out) d_score += c.get(d_edge_out);
        if (owns_dst) {
          add(d_a + c.first, d_score);
          if (grad.feat) c.put(grad.feat, d_score);
          if (grad.value) c.put(grad.value, d_message);
        }
        if (owns_src) {
          c.put(grad.b, c.get(grad.b) + d_score);
          c.put(grad.v, c.get(grad.v) + d_message);
        }
      });
    }
    if (owns_dst)
      for_vectors<T>(g.width, [&](auto c) INLINED { c.put(g.grads.a.at<T>(dst, 0), take(d_a + c.first)); });
  }
}

template <class T> void run(const Gate& g, int64_t threads, bool is_backward) {
  const Sweep sweep(g.by_dst, g.destinations, threads);
  const int64_t room = round_up(3 * round_up(g.width, LANES<T>), 64) + 64;
  const Buffer<T> buffer(sweep.workers * room);
  parallel_tasks(sweep.workers, threads, [&](int64_t worker) {
    T* scratch = buffer.data() + worker * room;
    std::fill_n(scratch, room, T(0));
    const Range own{sweep.first_row(worker), sweep.first_row(worker + 1)};
    if (!is_backward) return forward(g, own.begin, own.end, scratch);
    const Range share{g.sources * worker / sweep.workers, g.sources * (worker + 1) / sweep.workers};
    backward(g, own, g.sources == g.destinations ? own : share, scratch);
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
