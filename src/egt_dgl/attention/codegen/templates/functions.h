// The elementwise operations of ir.py, on vectors of the type T. A kernel defines T, and is compiled without
// contraction, so an expression gives the same bits wherever it stands.
#pragma once
#include "simd.h"

using V = Vec<T>;
using B = Bits<T>;
constexpr int L = LANES<T>;
constexpr bool IS_FLOAT = sizeof(T) == 4;
constexpr int MANTISSA = Real<T>::mantissa, BIAS = Real<T>::bias;
constexpr T INF = __builtin_inf(), NOT_A_NUMBER = __builtin_nan("");
constexpr T WHOLE = T(1ull << MANTISSA);  // from here on, every number is an integer

INLINE V constant(T x) { return splat<T>(x); }

template <class F> INLINE V each_lane(V x, F f) {
  for (int i = 0; i < L; i++) x[i] = f(x[i]);
  return x;
}

INLINE V multiply_add(V a, V b, V c) {
#ifdef __FMA__
  if constexpr (IS_FLOAT) asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  else asm("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#else
  return a * b + c;
#endif
}

// The sum of coefficient(i) * x^i for i below N.
template <int N, int I = 0, class F> INLINE V polynomial(V x, F coefficient) {
  constexpr T first = T(coefficient(I));
  if constexpr (I == N - 1) return constant(first);
  else return multiply_add(polynomial<N, I + 1>(x, coefficient), x, constant(first));
}
constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

INLINE V op_abs(V x) { return (V)((B)x & ~(B)constant(-T(0))); }
INLINE V with_sign_of(V x, V size) { return (V)((B)size ^ ((B)x & (B)constant(-T(0)))); }
INLINE V op_max(V a, V b) { return a == a ? (a > b ? a : b) : a; }  // a NaN in either wins

INLINE V op_floor(V x) {
  const V shift = with_sign_of(x, constant(WHOLE)), nearest = (x + shift) - shift;
  return op_abs(x) < WHOLE ? (nearest > x ? nearest - 1 : nearest) : x;
}

INLINE V op_sqrt(V x) {
#ifdef __AVX__
  if constexpr (IS_FLOAT) asm("vsqrtps %0, %0" : "+v"(x));
  else asm("vsqrtpd %0, %0" : "+v"(x));
  return x;
#else
  return each_lane(x, [](T y) { return IS_FLOAT ? __builtin_sqrtf(y) : T(__builtin_sqrt(y)); });
#endif
}

// exp(x) = 2 * half_power * (1 + rest). A result below the normal numbers is zero.
struct Exponential {
  V half_power, rest;
  INLINE explicit Exponential(V x) {
    const V lowest = constant(IS_FLOAT ? -87.5 : -708.3), highest = constant(IS_FLOAT ? 89 : 710);
    x = lowest > x ? lowest : x;
    x = highest < x ? highest : x;
    constexpr T rounder = WHOLE * T(1.5) + (BIAS - 1);
    const V shifted = multiply_add(x, constant(1.4426950408889634), constant(rounder)), n = shifted - rounder;
    const V r = multiply_add(n, constant(-1.42860682030941723212e-6), multiply_add(n, constant(-0.693145751953125), x));
    rest = multiply_add(polynomial<IS_FLOAT ? 6 : 12>(r, [](int i) { return 1 / factorial(i + 2); }), r * r, r);
    half_power = (V)((B)shifted << MANTISSA);
  }
  INLINE V value() const { return multiply_add(rest, constant(2), constant(2)) * half_power; }
};
INLINE V op_exp(V x) { return Exponential(x).value(); }
INLINE V op_expm1(V x) {
  const Exponential parts(x);
  return op_abs(x) < T(0.34) ? parts.rest : parts.value() - 1;
}

INLINE V op_log(V x) {
  const auto is_denormal = x < T(IS_FLOAT ? 0x1p-126 : 0x1p-1022);
  const V root_of_half = constant(0.7071067811865476);
  // x = 2^exponent * m, with m between the roots of one half and of two.
  const B bits = (B)(is_denormal ? x * WHOLE : x) + ((B)constant(1) - (B)root_of_half), biased = bits >> MANTISSA;
  const V m = (V)(bits - (biased << MANTISSA) + (B)root_of_half);
  const V exponent = (V)(biased | (B)constant(WHOLE)) - (is_denormal ? constant(WHOLE + BIAS + MANTISSA) : constant(WHOLE + BIAS));
  const V s = (m - 1) / (m + 1), series = polynomial<IS_FLOAT ? 5 : 11>(s * s, [](int i) { return 2. / (2 * i + 1); });
  const V result = multiply_add(exponent, constant(0.6931471805599453), s * series);
  return x > 0 ? (x < INF ? result : x) : (x == 0 ? constant(-INF) : constant(NOT_A_NUMBER));
}

template <bool IS_COSINE> inline V sine(V x) {
  const auto exact = [](T y) { return T(IS_COSINE ? __builtin_cos(y) : __builtin_sin(y)); };
  if constexpr (!IS_FLOAT) return each_lane(x, exact);
  constexpr T rounder = WHOLE * T(1.5), offset = IS_COSINE ? 0.5 : 0, largest = 1e4;
  const V shifted = multiply_add(x, constant(0.3183098861837907), constant(offset)) + rounder;
  const V turns = (shifted - rounder) - offset;
  V r = x;  // less a multiple of pi, which is split so that the products are exact
  for (T part : {0x1.92p1, 0x1.fbp-11, 0x1.51p-21, 0x1.0b4612p-33}) r = multiply_add(turns, constant(-part), r);
  const V series = r * polynomial<7>(r * r, [](int i) { return (i % 2 ? -1 : 1) / factorial(2 * i + 1); });
  const V result = (V)((B)series ^ ((B)shifted << (8 * sizeof(T) - 1)));
  const auto is_large = op_abs(x) > largest;
  if (total<T>(is_large ? constant(1) : V{})[0] == 0) return result;
  return is_large ? each_lane(x, exact) : result;
}
INLINE V op_sin(V x) { return sine<false>(x); }
INLINE V op_cos(V x) { return sine<true>(x); }

inline V op_erf(V x) {
  if constexpr (!IS_FLOAT) return each_lane(x, [](T y) { return T(__builtin_erf(y)); });
  const V near = x * polynomial<11>(x * x, [](int i) { return (i % 2 ? -1 : 1) * 1.1283791670955126 / factorial(i) / (2 * i + 1); });
  // Abramowitz and Stegun, formula 7.1.26.
  const V t = 1 / multiply_add(op_abs(x), constant(0.3275911), constant(1));
  const V tail = t * op_exp(-(x * x)) * polynomial<5>(t, [](int i) {
    constexpr double coefficients[] = {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429};
    return coefficients[i];
  });
  return op_abs(x) < 1 ? near : with_sign_of(x, 1 - tail);
}
