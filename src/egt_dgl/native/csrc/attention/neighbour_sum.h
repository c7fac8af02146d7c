// The forward pass of the plainest member, which GCN, GraphSAGE and GIN use: each node's sum of its neighbours' rows,
// with one weight for each edge or none. It needs no tiles, and reads rows of any width where they lie.
#pragma once
#include "../columns.h"
#include "../parallel.h"
#include "sweep.h"

inline bool is_neighbour_sum(const Call& call) {
  const Operands& x = call.operands;
  auto is_one_row = [&](const Array& a) { return call.heads == 1 || a.head_stride == call.width; };
  return call.score == NO_SCORE && call.out && !call.weights && !call.dropout && !x.edge_feat &&
         !x.edge_weight.head_stride && is_one_row(x.v) && is_one_row(call.out);
}

template <class T> struct NeighbourSum {
  static constexpr int W = LANES<T>, MOST_VECTORS = 8;
  static constexpr int PIECE = 128;  // adding a long row piece by piece keeps its rounding small

  const CSR rows;
  const Array v, edge_weight, out;
  const int64_t edges, columns;

  void run(int64_t first_row, int64_t end_row) const {
    for (int64_t row = first_row; row < end_row; row++) {
      int64_t begin = rows.indptr[row];
      const int64_t end = rows.indptr[row + 1];
      do {
        for (int64_t column = 0; column < columns; column += MOST_VECTORS * W)
          add(out.at<T>(row, 0), begin > rows.indptr[row], begin, std::min(end, begin + PIECE), column);
      } while ((begin += PIECE) < end);
    }
  }

 private:
  // Sets up to `Vectors` vectors of `total`, from this column on, to their sum over some edges; or adds that.
  template <int Vectors = MOST_VECTORS>
  INLINE void add(T* total, bool continues, int64_t begin, int64_t end, int64_t column) const {
    if constexpr (Vectors > 1)
      if (columns - column <= (Vectors - 1) * W) return add<Vectors - 1>(total, continues, begin, end, column);
    const int64_t last = column + (Vectors - 1) * W;
    if (columns - last >= W) add_vectors<Vectors>(total, continues, begin, end, column, WholeVector<T>{last});
    else add_vectors<Vectors>(total, continues, begin, end, column, PartVector<T>{last, columns - last});
  }

  template <int Vectors, class Last>
  INLINE void add_vectors(T* total, bool continues, int64_t begin, int64_t end, int64_t column, Last last) const {
    auto get = [=](const T* row, int i) INLINED { return i + 1 < Vectors ? load(row + column + i * W) : last.get(row); };
    Vec<T> sum[Vectors] = {};
    for (int64_t e = begin; e < end; e++) {
      prefetch<Vectors * W>(v.at<T>(rows.indices[std::min(e + LOOK_AHEAD, edges - 1)], 0) + column);
      const T* x = v.at<T>(rows.indices[e], 0);
      const T weight = edge_weight ? *edge_weight.at<T>(rows.edge[e], 0) : 1;
      unroll<Vectors>([&](int i) INLINED { sum[i] += weight * get(x, i); });
    }
    unroll<Vectors>([&](int i) INLINED {
      if (continues) sum[i] += get(total, i);
      if (i + 1 < Vectors) store(total + column + i * W, sum[i]);
      else last.put(total, sum[i]);
    });
  }
};

template <class T> void neighbour_sum(const Call& call, int64_t threads) {
  const Sweep sweep(call.by_dst, call.destinations, threads);
  const Operands& x = call.operands;
  parallel_tasks(sweep.workers, threads, [&](int64_t i) {
    const NeighbourSum<T> sum{call.by_dst, x.v, x.edge_weight, call.out, call.edges, call.heads * call.width};
    sum.run(sweep.first_row(i), sweep.first_row(i + 1));
  });
}
