// The two loops that touch every column of every edge, for G heads of P columns each.
// P and G are powers of two, G is at most LANES, and G * P fills whole vectors.
#pragma once
#include "../simd.h"

// Rows of a matrix, picked by an index for each edge.
template <class T> struct Picked {
  T* data;
  int64_t stride;
  const int32_t* index;

  INLINE T* operator[](int e) const { return data + index[e] * stride; }
  Picked from_column(int64_t column) const { return {data + column, stride, index}; }
};

// Rows are fetched this many edges before their use, so an index must be readable that far past its end.
constexpr int LOOK_AHEAD = 32;

// Into the second level of cache: that many rows would push each other out of the first.
INLINE void prefetch_line(const void* address) { __builtin_prefetch(address, 0, 2); }

template <int Columns, class T> INLINE void prefetch(const T* row) {
  constexpr int line = 64 / sizeof(T);
  unroll<(Columns + line - 1) / line>([&](int i) INLINED { prefetch_line(row + i * line); });
}

template <class T> INLINE void prefetch_columns(const T* row, int64_t columns) {
  for (int64_t c = 0; c < columns; c += 64 / sizeof(T)) prefetch_line(row + c);
}

// sums[e][g] += a[e][g] · b[e][g]. `count` is rounded up to fill a vector. b is the one picked at random.
template <class T, int G, int P> void add_dots(Picked<T> a, Picked<T> b, int count, T* sums) {
  constexpr int W = LANES<T>, edges_per_vector = W / G, run = P < W ? P : W, span = P < W ? W : P;
  for (int e = 0; e < count; e += edges_per_vector) {
    unroll<edges_per_vector>([&](int i) INLINED { prefetch<G * P>(b[e + i + LOOK_AHEAD]); });
    // The products of several narrow heads, or those of one wide head added up to one vector.
    auto products = [&](int i) INLINED {
      const int edge = e + i * span / (G * P), column = i * span % (G * P);
      const T *x = a[edge] + column, *y = b[edge] + column;
      Vec<T> sum = load(x) * load(y);
      unroll<span / W - 1>([&](int c) INLINED { sum += load(x + (c + 1) * W) * load(y + (c + 1) * W); });
      return sum;
    };
    store(sums + e * G, load(sums + e * G) + run_sums<T, run>(products, Lanes<T>{}));
  }
}

// For each lane of a row's vector number c, the weight of the head that it belongs to.
template <class T, int P, int... I> INLINE Vec<T> spread(const T* weights, int c, std::integer_sequence<int, I...>) {
  if constexpr (P >= LANES<T>) {
    return splat(weights[c * LANES<T> / P]);
  } else {
    const Vec<T> heads = load(weights + c * (LANES<T> / P));
    return shuffle<T, (I / P)...>(heads, heads);
  }
}

// to[e][g] += weights[e][g] * from[e][g], for rows `to` in any order.
template <class T, int G, int P> void scatter(Picked<T> to, Picked<T> from, const T* weights, int count) {
  constexpr int W = LANES<T>;
  for (int e = 0; e < count; e++) {
    prefetch<G * P>(to[e + LOOK_AHEAD]);
    T* sum = to[e];
    const T* x = from[e];
    unroll<G * P / W>([&](int c) INLINED {
      store(sum + c * W, load(sum + c * W) + spread<T, P>(weights + e * G, c, Lanes<T>{}) * load(x + c * W));
    });
  }
}

// The same where edges with one `to` follow each other, so that their sum stays in registers.
template <class T, int G, int P> void sum_runs(Picked<T> to, Picked<T> from, const T* weights, int count) {
  constexpr int W = LANES<T>, vectors = G * P / W;
  for (int e = 0; e < count;) {
    Vec<T> sum[vectors] = {};
    T* total = to[e];
    const int32_t row = to.index[e];
    do {
      prefetch<G * P>(from[e + LOOK_AHEAD]);
      const T* x = from[e];
      unroll<vectors>([&](int c) INLINED { sum[c] += spread<T, P>(weights + e * G, c, Lanes<T>{}) * load(x + c * W); });
    } while (++e < count && to.index[e] == row);
    unroll<vectors>([&](int c) INLINED { store(total + c * W, load(total + c * W) + sum[c]); });
  }
}

// The most columns that those loops take at once: a row's sum must fit in registers.
template <class T> constexpr int MOST_COLUMNS = 8 * LANES<T> < 64 ? 8 * LANES<T> : 64;

// Calls f(first column, P) over a head's `padded` columns. Several heads take one call. A single head may be
// any multiple of LANES wide, and is cut into powers of two.
template <class T, int G, int P = MOST_COLUMNS<T> / G, class F>
INLINE void for_blocks(int64_t padded, F f, int64_t column = 0) {
  if constexpr (G * P >= LANES<T>) {
    for (; column + P <= padded; column += P) f(column, std::integral_constant<int, P>{});
    if (column < padded) for_blocks<T, G, P / 2>(padded, f, column);
  }
}
