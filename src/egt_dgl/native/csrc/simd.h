// Vectors as wide as the build's instruction set, in GCC's and Clang's portable notation.
#pragma once
#include <cstdint>
#include <cstring>
#include <utility>

#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

constexpr bool HAS_FAST_PERMUTE = VECTOR_BYTES >= 32;  // see permute()

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))

template <class T> struct Real;
template <> struct Real<float> {
  typedef float Vec __attribute__((vector_size(VECTOR_BYTES)));
  typedef uint32_t Bits __attribute__((vector_size(VECTOR_BYTES)));
  static constexpr int mantissa = 23, bias = 127, terms = 7;
  static constexpr float lowest_exponent = -64;  // keeps products of weights clear of denormals
};
template <> struct Real<double> {
  typedef double Vec __attribute__((vector_size(VECTOR_BYTES)));
  typedef uint64_t Bits __attribute__((vector_size(VECTOR_BYTES)));
  static constexpr int mantissa = 52, bias = 1023, terms = 13;
  static constexpr double lowest_exponent = -600;
};

template <class T> using Vec = typename Real<T>::Vec;
template <class T> using Bits = typename Real<T>::Bits;
template <class T> constexpr int LANES = VECTOR_BYTES / sizeof(T);

template <class T> INLINE Vec<T> load(const T* from) {
  Vec<T> x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
template <class T> INLINE void store(T* to, Vec<T> x) { std::memcpy(to, &x, sizeof x); }
template <class T> INLINE Vec<T> splat(T x) { return x - Vec<T>{}; }

template <class T, class Mask> INLINE Vec<T> choose(Mask mask, Vec<T> yes, Vec<T> no) {
  return (Vec<T>)(((Bits<T>)mask & (Bits<T>)yes) | (~(Bits<T>)mask & (Bits<T>)no));
}

// Calls f(0) ... f(N - 1) with no loop left, so that arrays indexed by i stay in registers.
template <class F, int... I> INLINE void unroll(F f, std::integer_sequence<int, I...>) { (f(I), ...); }
template <int N, class F> INLINE void unroll(F f) { unroll(f, std::make_integer_sequence<int, N>{}); }

// Where lane i of a pairwise sum of two vectors finds its first (odd = 0) or second term.
// Shuffles inside 128-bit groups are the cheap ones, so those are used up first.
template <class T> constexpr int fold_source(bool across_groups, int odd, int i) {
  constexpr int group = 16 / sizeof(T);
  if (across_groups) return (i / group * 2 + odd) * group + i % group;
  int j = i % group * 2 + odd;
  return j / group * LANES<T> + i / group * group + j % group;
}

// Lane i of the result is lane I[i] of a and b laid end to end.
template <class T, int... I> INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Bits<T>{I...});
#endif
}

// Lane i of the result is lane source[i] of x.
template <class T> INLINE Vec<T> permute(Vec<T> x, Bits<T> source) {
#ifdef __clang__
  return __builtin_shufflevector(x, source);
#else
  return __builtin_shuffle(x, source);
#endif
}

template <class T> using Lanes = std::make_integer_sequence<int, LANES<T>>;

template <class T, bool Across, int... I> INLINE Vec<T> fold(Vec<T> a, Vec<T> b, std::integer_sequence<int, I...>) {
  return shuffle<T, fold_source<T>(Across, 0, I)...>(a, b) + shuffle<T, fold_source<T>(Across, 1, I)...>(a, b);
}

// Adds up every run of N lanes in f(0) ... f(N - 1). With N = LANES, lane i of the result is the sum of f(i).
template <class T, int N = LANES<T>, class F> INLINE Vec<T> lane_sums(F f, int first = 0) {
  if constexpr (N == 1) {
    return f(first);
  } else {
    return fold<T, (N * sizeof(T) > 16)>(lane_sums<T, N / 2>(f, first), lane_sums<T, N / 2>(f, first + N / 2),
                                         Lanes<T>{});
  }
}

// Where the run starts whose sum lane_sums<T, n> leaves in this lane, counting through f(0), f(1) ...
template <class T> constexpr int run_start(int n, int lane) {
  if (n == 1) return lane;
  const int source = fold_source<T>(n * sizeof(T) > 16, 0, lane);
  return source / LANES<T> * (n / 2) * LANES<T> + run_start<T>(n / 2, source % LANES<T>);
}

template <class T> constexpr int lane_of_run(int n, int run) {
  int lane = 0;
  while (run_start<T>(n, lane) != run * n) lane++;
  return lane;
}

// lane_sums, with the runs in their order for any N.
template <class T, int N, class F, int... I> INLINE Vec<T> run_sums(F f, std::integer_sequence<int, I...>) {
  const Vec<T> sums = lane_sums<T, N>(f);
  return shuffle<T, lane_of_run<T>(N, I)...>(sums, sums);
}

// Every lane of the result is the sum of the lanes of x.
template <class T> INLINE Vec<T> total(Vec<T> x) {
  return lane_sums<T>([&](int) INLINED { return x; });
}

// exp(x) = power * (1 + rest) for x <= -lowest_exponent. Kept apart, they give exp(x) - 1 without cancellation.
template <class T> struct Exp {
  Vec<T> power, rest;
  INLINE explicit Exp(Vec<T> x) {
    using R = Real<T>;
    auto vanishes = x < R::lowest_exponent;
    x = choose<T>(vanishes, Vec<T>{}, x);
    constexpr T rounder = T(3ull << (R::mantissa - 1)) + R::bias;
    Vec<T> shifted = x * T(1.4426950408889634) + rounder, n = shifted - rounder;
    Vec<T> r = x - n * T(0.693145751953125) - n * T(1.42860682030941723212e-6);
    Vec<T> series{};
    unroll<R::terms - 1>([&](int i) INLINED { series = series * r + inverse_factorial(R::terms - i); });
    rest = series * r * r + r;
    power = choose<T>(vanishes, Vec<T>{}, (Vec<T>)((Bits<T>)shifted << R::mantissa));
  }
  INLINE Vec<T> value() const { return power * rest + power; }
  INLINE Vec<T> minus_one() const { return power * rest + (power - 1); }
  static INLINE T inverse_factorial(int n) {
    constexpr double factorial[] = {1,    1,     2,      6,       24,       120,       720,
                                    5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
    return T(1 / factorial[n]);
  }
};
