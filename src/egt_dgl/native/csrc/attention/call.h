// What attention/backends/cpu.py passes. attention/spec.py says what each operand means.
#pragma once
#include <algorithm>

#include "../entry.h"

enum Score : uint64_t { DOT, GAT, GATV2, GIVEN, NO_SCORE, SCORE_COUNT };
enum ActivationKind : uint64_t {
  SIGMOID, TANH, RELU, SQUARED_RELU, SOFTPLUS, SOFTMAX, SOFTMAX_PLUS_ONE, IDENTITY, ACTIVATION_COUNT
};

// [rows, heads, columns], or [rows, heads]; columns are contiguous. An absent array has no data.
struct Array {
  void* data;
  int64_t row_stride, head_stride;

  explicit operator bool() const { return data; }
  template <class T> T* at(int64_t row, int64_t head) const { return (T*)data + row * row_stride + head * head_stride; }
};

struct Operands {
  Array v, q, k, att, edge_feat, edge_attr, q_edge, bias, edge_weight;
};

// Edges grouped by one end, as in a CSR matrix.
struct CSR {
  const int64_t* indptr;   // node r's row holds positions indptr[r] to indptr[r + 1]
  const int32_t* indices;  // the node at each edge's other end
  const int32_t* edge;     // each edge's id

  bool is_valid(int64_t count, int64_t others, int64_t edges, bool with_ids = true) const {
    return indptr[0] == 0 && indptr[count] == edges && std::is_sorted(indptr, indptr + count + 1) &&
           all_below(indices, edges, others) && (!with_ids || all_below(edge, edges, edges));
  }
};

struct Call {
  int64_t is_double;
  Score score;
  ActivationKind activation;
  int64_t sources, destinations, edges, heads, width, edge_features;
  double scale, negative_slope, dropout, clamp;  // a clamp of zero is none
  int64_t seed;
  CSR by_dst, by_src;  // by_src is optional, and for the backward pass only
  Operands operands;
  Array out, edge_out, weights;  // each is optional; going backward, they hold their gradients
  Operands grads;  // the per-edge ones are optional; those of edge_attr and edge_weight arrive as zeros

  bool is_softmax() const { return (activation == SOFTMAX || activation == SOFTMAX_PLUS_ONE) && score != NO_SCORE; }
};
