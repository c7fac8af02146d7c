// Products of a tall matrix, dense or sparse, with a small one. Widths are multiples of 16.
#pragma once
#include "parallel.h"
#include "simd.h"

// c[R, 16] = initial + a[R, depth] b[depth, 16]; the strides of `a` let it be read transposed.
template <int R>
INLINE void product_block(const float* a, int64_t a_row, int64_t a_step, const float* b, int64_t width, int64_t depth,
                          const float* initial, int64_t initial_row, float* c) {
  constexpr int W = LANES<float>, N = 16 / W;
  Vec<float> acc[R * N] = {};
  if (initial) unroll<R * N>([&](int i) INLINED { acc[i] = load(initial + i / N * initial_row + i % N * W); });
#pragma GCC unroll 4
  for (int64_t p = 0; p < depth; p++, a += a_step, b += width)
    unroll<R * N>([&](int i) INLINED { acc[i] += a[i / N * a_row] * load(b + i % N * W); });
  unroll<R * N>([&](int i) INLINED { store(c + i / N * width + i % N * W, acc[i]); });
}

inline void product(int64_t rows, int64_t depth, int64_t width, const float* a, int64_t a_row, int64_t a_step,
                    const float* b, const float* initial, int64_t initial_row, float* c) {
  int64_t r = 0;
  auto blocks = [&](auto height) {
    for (; r + height <= rows; r += height)
      for (int64_t j = 0; j < width; j += 16)
        product_block<height>(a + r * a_row, a_row, a_step, b + j, width, depth,
                              initial ? initial + r * initial_row + j : nullptr, initial_row, c + r * width + j);
  };
  blocks(std::integral_constant<int, 6>{});
  blocks(std::integral_constant<int, 4>{});
  blocks(std::integral_constant<int, 1>{});
}

// out = x matrix + bias; the bias may be null.
EXPORT void linear(int64_t rows, int64_t depth, int64_t width, const float* x, const float* matrix, const float* bias,
                   float* out, int64_t threads) {
  parallel_rows(rows, threads, [&](int64_t begin, int64_t end) {
    product(end - begin, depth, width, x + begin * depth, depth, 1, matrix, bias, 0, out + begin * width);
  });
}

// sums = [grad^T x, column sums of grad]
EXPORT void linear_parameter_grad(int64_t rows, int64_t inputs, int64_t outputs, const float* x, const float* grad,
                                  int64_t with_bias, float* sums, int64_t threads) {
  parallel_sum(rows, threads, sums, outputs * (inputs + 1), [&](int64_t begin, int64_t end, float* own) {
    for (int64_t r = begin; r < end; r += 48) {
      const int64_t n = std::min<int64_t>(48, end - r);
      const float* g = grad + r * outputs;
      product(outputs, n, inputs, g, 1, outputs, x + r * inputs, own, inputs, own);
      for (int64_t j = 0; with_bias && j < outputs; j += LANES<float>) {
        Vec<float> sum{};
        for (int64_t i = 0; i < n; i++) sum += load(g + i * outputs + j);
        store(own + outputs * inputs + j, load(own + outputs * inputs + j) + sum);
      }
    }
  });
}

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
