// The loops of products.h for heads whose width suits no vector, such as 12 or 20. Padding them would copy every
// array, which on a sparse graph costs more than the attention. So rows are read as they lie, and a row's last
// vector is moved back until it ends with the row.
#pragma once
#include <algorithm>

#include "products.h"

template <class T> class Unpadded {
  static constexpr int W = LANES<T>, MOST_VECTORS = 8;

 public:
  static constexpr int MOST_COLUMNS = MOST_VECTORS * W;

  // Heads are wider than half a vector, and together fill one to MOST_VECTORS.
  static bool takes(int64_t heads, int64_t width) {
    return 2 * width > W && W <= heads * width && heads * width <= MOST_COLUMNS;
  }

  Unpadded() = default;
  Unpadded(int heads, int width) : heads(heads), columns(heads * width), pieces((width + W - 1) / W) {
    for (int c = 0; c * W < columns; c++)
      for (int lane = 0; lane < W; lane++) head_of_lane[c][lane] = (within_row(c * W) + lane) / width;
    for (int i = 0; i < heads * pieces; i++) {
      const int head = i / pieces, first = head * width + i % pieces * W;
      piece[i].column = within_row(first);
      for (int lane = 0, column = piece[i].column; lane < W; lane++, column++)
        piece[i].mask[lane] = first <= column && column / width == head ? -1 : 0;
    }
  }

  // As add_dots. The sums are laid out for G heads, of which the last may be absent.
  template <int G> void add_dots(Picked<T> a, Picked<T> b, int count, T* sums) const {
    if (pieces == 1) return add_dots<G, 1>(a, b, count, sums);
    if constexpr (G <= MOST_VECTORS)  // more heads would not fit
      if (pieces == 2) return add_dots<G, 2>(a, b, count, sums);
    add_dots<G, 0>(a, b, count, sums);
  }

  // As scatter, or as sum_runs if the edges come `in_runs`. Each edge has `stride` weights.
  template <int Vectors = MOST_VECTORS>
  void add_weighted(Picked<T> to, Picked<T> from, const T* weights, int stride, int count, bool in_runs) const {
    if constexpr (Vectors > 1)
      if (columns <= (Vectors - 1) * W) return add_weighted<Vectors - 1>(to, from, weights, stride, count, in_runs);
    const int last = columns - W;
    auto column = [=](int c) INLINED { return c + 1 < Vectors ? c * W : last; };
    const Picked<T> at_random = in_runs ? from : to;
    for (int e = 0; e < count;) {
      Vec<T> sum[Vectors] = {};
      T* total = to[e];
      const int32_t row = to.index[e];
      do {
        prefetch<Vectors * W>(at_random[e + LOOK_AHEAD]);
        const T* x = from[e];
        const Vec<T> weight = load(weights + e * stride);
        unroll<Vectors>([&](int c) INLINED { sum[c] += permute<T>(weight, head_of_lane[c]) * load(x + column(c)); });
      } while (++e < count && in_runs && to.index[e] == row);
      // Where the last two vectors overlap they hold the same numbers, so all are read before any is written.
      unroll<Vectors>([&](int c) INLINED { sum[c] += load(total + column(c)); });
      unroll<Vectors>([&](int c) INLINED { store(total + column(c), sum[c]); });
    }
  }

 private:
  // A vector's worth of one head: where to load it, and which lanes count.
  struct Piece {
    Bits<T> mask;
    int column;
  };

  // With the number of each head's pieces as a constant, unless that is zero.
  template <int G, int Pieces> void add_dots(Picked<T> a, Picked<T> b, int count, T* __restrict sums) const {
    for (int e = 0; e < count; e += W / G) {
      for (int i = 0; i < W / G; i++) prefetch_columns(b[e + i + LOOK_AHEAD], columns);
      auto products = [&](int i) INLINED {
        const int head = i % G, own = Pieces ? Pieces : pieces;
        if (2 * head > G && head >= heads) return Vec<T>{};  // G is the least power of two that holds the heads
        const T *x = a[e + i / G], *y = b[e + i / G];
        auto of = [&](const Piece& p) INLINED { return choose<T>(p.mask, load(x + p.column) * load(y + p.column), Vec<T>{}); };
        Vec<T> sum = of(piece[head * own]);
        for (int p = 1; p < own; p++) sum += of(piece[head * own + p]);
        return sum;
      };
      store(sums + e * G, load(sums + e * G) + lane_sums<T>(products));
    }
  }

  int within_row(int column) const { return std::min(column, columns - W); }

  int heads = 0, columns = 0, pieces = 0;  // pieces for each head
  Piece piece[2 * MOST_VECTORS];
  Bits<T> head_of_lane[MOST_VECTORS];
};
