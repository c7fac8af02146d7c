// The product of a sparse matrix with a narrow dense one. Widths are multiples of 16.
#pragma once
#include "parallel.h"
#include "simd.h"

// f(first column, vectors) over a row, in the widest pieces that stay in registers.
template <class F> INLINE void for_columns(int64_t width, F f) {
  int64_t j = 0;
  for (; j + 64 <= width; j += 64) f(j, std::integral_constant<int, 64 / LANES<float>>{});
  for (; j < width; j += 16) f(j, std::integral_constant<int, 16 / LANES<float>>{});
}

// out[i] = bias + sum over the entries of row pick[i] of value * table[column]
EXPORT void sparse_linear(int64_t rows, int64_t width, const int64_t* pick, const int64_t* start,
                          const int32_t* column, const float* value, const float* table, const float* bias, float* out,
                          int64_t threads) {
  constexpr int W = LANES<float>;
  parallel_rows(rows, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++)
      for_columns(width, [&](int64_t j, auto n) INLINED {
        Vec<float> acc[n];
        unroll<n>([&](int c) INLINED { acc[c] = load(bias + j + c * W); });
        for (int64_t e = start[pick[i]], stop = start[pick[i] + 1]; e < stop; e++)
          unroll<n>([&](int c) INLINED { acc[c] += value[e] * load(table + column[e] * width + j + c * W); });
        unroll<n>([&](int c) INLINED { store(out + i * width + j + c * W, acc[c]); });
      });
  });
}

EXPORT void sparse_linear_grad(int64_t rows, int64_t width, const int64_t* pick, const int64_t* start,
                               const int32_t* column, const float* value, const float* grad, int64_t columns,
                               float* d_table, int64_t threads) {
  constexpr int W = LANES<float>;
  parallel_sum(rows, threads, d_table, columns * width, [&](int64_t begin, int64_t end, float* own) {
    for (int64_t i = begin; i < end; i++)
      for_columns(width, [&](int64_t j, auto n) INLINED {
        Vec<float> g[n];
        unroll<n>([&](int c) INLINED { g[c] = load(grad + i * width + j + c * W); });
        for (int64_t e = start[pick[i]], stop = start[pick[i] + 1]; e < stop; e++) {
          float* to = own + column[e] * width + j;
          const float x = value[e];
          unroll<n>([&](int c) INLINED { store(to + c * W, load(to + c * W) + x * g[c]); });
        }
      });
  });
}
