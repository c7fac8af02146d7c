// Small dense matrices in a thread's own memory, with rows of whole vectors: filling them, and their products.
#pragma once
#include <algorithm>

#include "../columns.h"

constexpr int ROW_STEP = 4;  // a product computes a multiple of this many rows

template <class T> struct Matrix {
  T* data;
  int64_t row_stride, column_stride = 1;  // only the left factor of a product may have another column stride

  INLINE T* row(int64_t i) const { return data + i * row_stride; }
  INLINE Matrix from(int64_t i, int64_t j) const { return {row(i) + j * column_stride, row_stride, column_stride}; }
  INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// to = factor * from, with zeros up to a whole vector of columns and a whole step of rows.
template <class T> void pack(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns, T factor = 1) {
  for (int64_t i = 0; i < rows; i++)
    for_vectors<T>(columns, [&](auto c) INLINED { store(to.row(i) + c.first, c.get(from.row(i)) * factor); });
  for (int64_t i = rows; i % ROW_STEP; i++)
    for (int64_t j = 0; j < columns; j += LANES<T>) store(to.row(i) + j, Vec<T>{});
}

template <class T, int Half, int... I> INLINE Vec<T> interleave(Vec<T> a, Vec<T> b, std::integer_sequence<int, I...>) {
  return shuffle<T, (I % 2 * LANES<T> + Half * LANES<T> / 2 + I / 2)...>(a, b);
}

// Transposes a square of vectors. Each round moves one bit of the row number into the lane number.
template <class T, int Rounds = LANES<T>> INLINE void transpose(Vec<T>* square) {
  if constexpr (Rounds > 1) {
    constexpr int L = LANES<T>;
    Vec<T> next[L];
    unroll<L / 2>([&](int i) INLINED {
      next[2 * i] = interleave<T, 0>(square[i], square[i + L / 2], Lanes<T>{});
      next[2 * i + 1] = interleave<T, 1>(square[i], square[i + L / 2], Lanes<T>{});
    });
    unroll<L>([&](int i) INLINED { square[i] = next[i]; });
    transpose<T, Rounds / 2>(square);
  }
}

// to = fromᵀ, where `from` has these rows and columns. The last row is repeated up to a whole vector.
template <class T> void pack_transposed(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i += LANES<T>)
    for_vectors<T>(columns, [&](auto c) INLINED {
      Vec<T> square[LANES<T>];
      unroll<LANES<T>>([&](int r) INLINED { square[r] = c.get(from.row(std::min(i + r, rows - 1))); });
      transpose<T>(square);
      unroll<LANES<T>>([&](int r) INLINED { store(to.row(c.first + r) + i, square[r]); });
    });
}

// to = fromᵀ, where `to` has these rows and columns.
template <class T> void unpack_transposed(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i += LANES<T>)
    for_vectors<T>(columns, [&](auto c) INLINED {
      Vec<T> square[LANES<T>];
      unroll<LANES<T>>([&](int r) INLINED { square[r] = load(from.row(c.first + r) + i); });
      transpose<T>(square);
      unroll<LANES<T>>([&](int r) INLINED {
        if (i + r < rows) c.put(to.row(i + r), square[r]);
      });
    });
}

// A part of a product that stays in registers.
template <int Rows, int Vectors, class T>
INLINE void multiply_tile(Matrix<T> to, Matrix<T> left, Matrix<T> right, int64_t depth, bool adds) {
  Vec<T> sums[Rows * Vectors];
  auto place = [&](int i) INLINED { return to.row(i / Vectors) + i % Vectors * LANES<T>; };
  unroll<Rows * Vectors>([&](int i) INLINED { sums[i] = adds ? load(place(i)) : Vec<T>{}; });
  for (int64_t k = 0; k < depth; k++)
    unroll<Rows * Vectors>([&](int i) INLINED {
      sums[i] += *left.from(i / Vectors, k).data * load(right.row(k) + i % Vectors * LANES<T>);
    });
  unroll<Rows * Vectors>([&](int i) INLINED { store(place(i), sums[i]); });
}

// to = left · right, or with `adds` to += left · right. `to` has these rows and columns, and `right` `depth` rows.
template <class T, int Vectors = (VECTOR_BYTES == 64 ? 4 : 2)>
void multiply(Matrix<T> to, Matrix<T> left, Matrix<T> right, int64_t rows, int64_t columns, int64_t depth,
              bool adds = false) {
  int64_t j = 0;
  for (; j + (Vectors - 1) * LANES<T> < columns; j += Vectors * LANES<T>) {
    int64_t i = 0;
    if constexpr (Vectors == 1)  // enough sums to hide the latency of each
      for (; i + ROW_STEP < rows; i += 2 * ROW_STEP)
        multiply_tile<2 * ROW_STEP, 1>(to.from(i, j), left.from(i, 0), right.from(0, j), depth, adds);
    for (; i < rows; i += ROW_STEP)
      multiply_tile<ROW_STEP, Vectors>(to.from(i, j), left.from(i, 0), right.from(0, j), depth, adds);
  }
  if constexpr (Vectors > 1)
    if (j < columns) multiply<T, Vectors - 1>(to.from(0, j), left, right.from(0, j), rows, columns - j, depth, adds);
}
