// The fused attention kernel: every member of the family in attention/spec.py, at any shape, in both directions.
// It stores nothing for each edge and column. Read the files in this order:
//
//   call.h      the arguments
//   panel.h     heads are taken a few at a time, in a layout that fills vectors
//   sweep.h     edges are shared among threads, and cut into chunks and tiles
//   products.h  the two inner loops: dot products, and weighted sums (unpadded.h has them for odd widths)
//   steps.h     scores, messages and factors for a tile, with the activations of weights.h
//   softmax.h   the softmax over a chunk's rows
//   forward.h, backward.h, and neighbour_sum.h for a member that needs none of the above
#pragma once
#include "backward.h"
#include "forward.h"
#include "neighbour_sum.h"

// Calls f(inputs, G) with the panel's number of slots as a constant.
template <class T, int G = (sizeof(T) == 4 ? LANES<T> : 1), class F> void with_heads(const Inputs<T>& in, F f) {
  if (in.panel.slots == G) f(in, std::integral_constant<int, G>{});
  else if constexpr (G > 1) with_heads<T, G / 2>(in, f);
}

template <class T, class F> void for_panels(const Call& call, int64_t threads, F f) {
  for (int64_t head = 0; head < call.heads;) {
    const Inputs<T> in(call, panel_from<T>(head, call), threads);
    with_heads(in, f);
    head += in.panel.heads;
  }
}

inline Status check(const Call& call) {
  if (call.score >= SCORE_COUNT || call.activation >= ACTIVATION_COUNT) return UNKNOWN_VARIANT;
  const Operands& x = call.operands;
  const bool with_ids = x.edge_feat || x.edge_attr || x.bias || x.edge_weight || call.weights;
  if (!call.by_dst.is_valid(call.destinations, call.sources, call.edges, with_ids)) return BAD_INDEX;
  if (call.by_src.indptr && !call.by_src.is_valid(call.sources, call.destinations, call.edges, with_ids)) return BAD_INDEX;
  return DONE;
}

inline Status attention(const Call& call, int64_t threads) {
  if (const Status status = check(call)) return status;
  auto run = [=](const auto& in, auto G) { forward<G>(in, threads); };
  if (call.is_double) for_panels<double>(call, threads, run);
  else if (is_neighbour_sum(call)) neighbour_sum<float>(call, threads);
  else for_panels<float>(call, threads, run);
  return DONE;
}
ENTRY_POINT(attention, Call)

inline Status attention_backward(const Call& call, int64_t threads) {
  if (const Status status = check(call)) return status;
  auto run = [=](const auto& in, auto G) { backward<G>(in, threads); };
  if (call.is_double) for_panels<double>(call, threads, run);
  else for_panels<float>(call, threads, run);
  return DONE;
}
ENTRY_POINT(attention_backward, Call)
