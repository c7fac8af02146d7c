// How one edge's value, a matrix of heads and columns, lies in vectors.
#pragma once
#include "functions.h"

typedef uint32_t Words __attribute__((vector_size(L * 4)));

template <class Indices, int... I> constexpr Indices lane_numbers(std::integer_sequence<int, I...>) { return Indices{I...}; }
constexpr B LANE = lane_numbers<B>(Lanes<T>{});

// The first n lanes. The others are zero, and their memory is not touched.
template <class U> INLINE Vec<U> load_first(const U* from, int n) {
  if (n == L) return load<U>(from);
#if defined(__AVX512F__)
  if constexpr (sizeof(U) == 4) return __builtin_ia32_loadups512_mask(from, Vec<U>{}, (1u << n) - 1);
  else return __builtin_ia32_loadupd512_mask(from, Vec<U>{}, (1u << n) - 1);
#elif defined(__AVX2__)
  typedef int Mask32 __attribute__((vector_size(32)));
  typedef long long Mask64 __attribute__((vector_size(32)));
  if constexpr (sizeof(U) == 4) return __builtin_ia32_maskloadps256((const Vec<U>*)from, (Mask32)(LANE < unsigned(n)));
  else return __builtin_ia32_maskloadpd256((const Vec<U>*)from, (Mask64)(LANE < unsigned(n)));
#else
  Vec<U> x{};
  for (int i = 0; i < n; i++) x[i] = from[i];
  return x;
#endif
}

template <class U> INLINE void store_first(U* to, Vec<U> x, int n) {
#if defined(__AVX512F__)
  if (n == L) return store<U>(to, x);
  if constexpr (sizeof(U) == 4) __builtin_ia32_storeups512_mask(to, x, (1u << n) - 1);
  else __builtin_ia32_storeupd512_mask(to, x, (1u << n) - 1);
#else
  std::memcpy(to, &x, n * sizeof(U));
#endif
}

// A value of one number fills every lane. One with a number for each head has a head in each lane. Otherwise each head
// starts a vector of its own, unless they are PACKED: several whole heads then share one.
template <int H, int W, bool PACKED> struct Layout {
  static constexpr int heads = H, width = W, size = H * W;
  static constexpr bool is_flat = PACKED || W == 1;
  static constexpr int run = is_flat ? size : W;  // of numbers that fill vectors one after another
  static constexpr int chunks = (run + L - 1) / L, count = size / run * chunks;

  static INLINE int offset(int i) { return i / chunks * run + i % chunks * L; }
  static INLINE int lanes(int i) { return run % L && i % chunks == chunks - 1 ? run % L : L; }
  static INLINE V or_else(V x, int i, T padding) { return lanes(i) == L ? x : LANE < unsigned(lanes(i)) ? x : constant(padding); }

  static INLINE V read(const T* row, int i) { return size == 1 ? constant(*row) : load_first(row + offset(i), lanes(i)); }
  static INLINE void write(T* row, int i, V x) { store_first(row + offset(i), x, lanes(i)); }
  static INLINE void add(double* row, int i, V x) {
    for (int j = 0; j < lanes(i); j++) row[offset(i) + j] += x[j];
  }
  static INLINE void prefetch(const T* row) {
    for (int j = 0; j < size && j * sizeof(T) < 1024; j += 64 / sizeof(T)) __builtin_prefetch(row + j);
  }

  // Vector i of a smaller value, broadcast to this layout.
  template <class From> static INLINE V from(const V* x, int i) {
    if constexpr (From::size == 1) return x[0];
    else if constexpr (From::heads == 1) return x[i % chunks];
    else if constexpr (PACKED) return permute<T>(x[i / W], LANE / W + unsigned(i % W * (L / W)));
    else return constant(x[i / chunks / L][i / chunks % L]);
  }

  static INLINE V position(int i) { return size == 1 ? V{} : __builtin_convertvector(LANE, V) + T(offset(i)); }

  // Numbers from 0 to 1, from the hash of dropout.py.
  static INLINE V uniform(int64_t edge, int i, int64_t seed) {
    Words h = (size == 1 ? Words{} : lane_numbers<Words>(Lanes<T>{})) + uint32_t(edge * size + offset(i) + seed);
    h = (h ^ (h >> 16)) * 0x21f0aaadu + uint32_t(seed >> 32);
    h = (h ^ (h >> 15)) * 0x735a2d97u;
    typedef int32_t Signed __attribute__((vector_size(L * 4)));
    return __builtin_convertvector((Signed)(h >> 8), V) * T(0x1p-24);
  }

  static INLINE void sum_width(const V* x, V* result) {
    const auto of_head = [&](int h) INLINED {
      if (h >= (PACKED ? count : H)) return V{};
      if (PACKED) return x[h];
      V sum = or_else(x[h * chunks + chunks - 1], chunks - 1, 0);
#pragma GCC unroll 16
      for (int c = 0; c < chunks - 1; c++) sum += x[h * chunks + c];
      return sum;
    };
    constexpr int N = PACKED ? W : L;
    if constexpr (H == 1) result[0] = total<T>(of_head(0));
    else
#pragma GCC unroll 4
      for (int j = 0; j < (H + L - 1) / L; j++)
        result[j] = run_sums<T, N>([&](int i) INLINED { return of_head(j * N + i); }, Lanes<T>{});
  }

  static INLINE void max_width(const V* x, V* result) {
    for (int j = 0; j < (H + L - 1) / L; j++) result[j] = V{};
    for (int h = 0; h < H; h++) {
      V largest = constant(-INF);
      for (int c = 0; c < W; c++) {
        const int at = PACKED ? h * W + c : h * chunks * L + c;
        largest = op_max(largest, constant(x[at / L][at % L]));
      }
      if (H == 1) result[0] = largest;
      else result[h / L][h % L] = largest[0];
    }
  }

  // A width that is reduced over the heads is never packed.
  static INLINE void sum_heads(const V* x, V* result) {
    if constexpr (W == 1) return Layout<1, H, false>::sum_width(x, result);
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) result[i % chunks] = i < chunks ? x[i] : result[i % chunks] + x[i];
  }

  static INLINE void max_heads(const V* x, V* result) {
    if constexpr (W == 1) return Layout<1, H, false>::max_width(x, result);
    for (int i = 0; i < count; i++) result[i % chunks] = i < chunks ? x[i] : op_max(result[i % chunks], x[i]);
  }
};
