// The product of a sparse matrix with a narrow dense one. Widths are multiples of 16.
#pragma once
#include "entry.h"
#include "parallel.h"
#include "simd.h"

// Going backward, `table` and `out` are the gradients of those two.
struct SparseProduct {
  int64_t stored_rows, entries;  // of the CSR matrix
  int64_t rows, columns, width;  // out is [rows, width], and table [columns, width]
  const int64_t* indptr;
  const int32_t* column;
  const float* value;
  const int64_t* pick;  // the stored row that each row of `out` takes
  float* table;
  const float* bias;
  float* out;

  Status check() const {
    if (width % 16) return BAD_ARGUMENTS;
    if (!all_below(pick, rows, stored_rows)) return BAD_INDEX;
    for (int64_t i = 0; i < rows; i++) {
      const int64_t first = indptr[pick[i]], last = indptr[pick[i] + 1];
      if (first < 0 || first > last || last > entries) return BAD_INDEX;
    }
    if (rows >= stored_rows / 4) return all_below(column, entries, columns) ? DONE : BAD_INDEX;
    for (int64_t i = 0; i < rows; i++)
      if (!all_below(column + indptr[pick[i]], indptr[pick[i] + 1] - indptr[pick[i]], columns)) return BAD_INDEX;
    return DONE;
  }
};

// f(first column, vectors) over a row, in the widest pieces that stay in registers.
template <class F> INLINE void for_columns(int64_t width, F f) {
  int64_t j = 0;
  for (; j + 64 <= width; j += 64) f(j, std::integral_constant<int, 64 / LANES<float>>{});
  for (; j < width; j += 16) f(j, std::integral_constant<int, 16 / LANES<float>>{});
}

// out[i] = bias + sum over the entries of row pick[i] of value * table[column]
inline Status sparse_linear(const SparseProduct& a, int64_t threads) {
  if (Status status = a.check()) return status;
  constexpr int W = LANES<float>;
  const int64_t width = a.width, *indptr = a.indptr, *pick = a.pick;
  const int32_t* column = a.column;
  const float *value = a.value, *table = a.table, *bias = a.bias;
  float* out = a.out;
  parallel_rows(a.rows, threads, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
      for_columns(width, [&](int64_t j, auto n) INLINED {
        Vec<float> acc[n];
        unroll<n>([&](int c) INLINED { acc[c] = load(bias + j + c * W); });
        for (int64_t e = indptr[pick[i]], stop = indptr[pick[i] + 1]; e < stop; e++)
          unroll<n>([&](int c) INLINED { acc[c] += value[e] * load(table + column[e] * width + j + c * W); });
        unroll<n>([&](int c) INLINED { store(out + i * width + j + c * W, acc[c]); });
      });
  });
  return DONE;
}
ENTRY_POINT(sparse_linear, SparseProduct)

inline Status sparse_linear_backward(const SparseProduct& a, int64_t threads) {
  if (Status status = a.check()) return status;
  constexpr int W = LANES<float>;
  const int64_t width = a.width, *indptr = a.indptr, *pick = a.pick;
  const int32_t* column = a.column;
  const float *value = a.value, *grad = a.out;
  parallel_sum(a.rows, threads, a.table, a.columns * width, [=](int64_t begin, int64_t end, float* own) {
    for (int64_t i = begin; i < end; i++)
      for_columns(width, [&](int64_t j, auto n) INLINED {
        Vec<float> g[n];
        unroll<n>([&](int c) INLINED { g[c] = load(grad + i * width + j + c * W); });
        for (int64_t e = indptr[pick[i]], stop = indptr[pick[i] + 1]; e < stop; e++) {
          float* to = own + column[e] * width + j;
          const float x = value[e];
          unroll<n>([&](int c) INLINED { store(to + c * W, load(to + c * W) + x * g[c]); });
        }
      });
  });
  return DONE;
}
ENTRY_POINT(sparse_linear_backward, SparseProduct)
