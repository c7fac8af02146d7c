// From scores to weights: the activations with their slopes, and dropout.
#pragma once
#include <limits>

#include "../simd.h"
#include "call.h"

template <class T> struct Activated {
  Vec<T> weight, slope;
};

template <class T> INLINE Activated<T> sigmoid_of(Vec<T> x) {
  const Vec<T> small = Exp<T>(choose<T>(x > 0, -x, x)).value(), inverse = 1 / (1 + small);
  return {choose<T>(x > 0, inverse, small * inverse), small * inverse * inverse};
}

template <class T> INLINE Activated<T> tanh_of(Vec<T> x) {
  const Exp<T> small(2 * choose<T>(x > 0, -x, x));
  const Vec<T> inverse = 1 / (1 + small.value()), negative = small.minus_one() * inverse;
  const Vec<T> unmasked = choose<T>(x == -std::numeric_limits<T>::infinity(), Vec<T>{}, negative);
  return {choose<T>(x > 0, -negative, unmasked), 4 * small.value() * inverse * inverse};
}

template <class T> INLINE Activated<T> relu_of(Vec<T> x) {
  return {choose<T>(x < 0, Vec<T>{}, x), choose<T>(x > 0, splat(T(1)), Vec<T>{})};
}

template <class T> INLINE Activated<T> squared_relu_of(Vec<T> x) {
  const Vec<T> positive = relu_of<T>(x).weight;
  return {positive * positive, 2 * positive};
}

// max(x, 0) + log(1 + small), where the logarithm is the series of 2 atanh(z) for z <= 1 / 3.
template <class T> INLINE Activated<T> softplus_of(Vec<T> x) {
  constexpr int terms = sizeof(T) == 4 ? 7 : 16;
  const Vec<T> small = Exp<T>(choose<T>(x > 0, -x, x)).value(), z = small / (2 + small);
  const Vec<T> square = choose<T>(z > T(1e-9), z, Vec<T>{}) * z;  // never a denormal
  Vec<T> series{};
  unroll<terms>([&](int i) INLINED { series = series * square + T(2) / (2 * (terms - i) - 1); });
  return {relu_of<T>(x).weight + series * z, choose<T>(x > 0, splat(T(1)), small) / (1 + small)};
}

// Calls use(f) with the function of a vector that an elementwise activation is. The others have none.
template <class T, class Use> INLINE void with_elementwise(ActivationKind activation, Use use) {
  if (activation == SIGMOID) use([](Vec<T> x) INLINED { return sigmoid_of<T>(x); });
  if (activation == TANH) use([](Vec<T> x) INLINED { return tanh_of<T>(x); });
  if (activation == RELU) use([](Vec<T> x) INLINED { return relu_of<T>(x); });
  if (activation == SQUARED_RELU) use([](Vec<T> x) INLINED { return squared_relu_of<T>(x); });
  if (activation == SOFTPLUS) use([](Vec<T> x) INLINED { return softplus_of<T>(x); });
}

template <class T> INLINE Vec<T> leaky_relu(Vec<T> x, T negative_slope) {
  return choose<T>(x > 0, x, x * negative_slope);
}

template <class T> INLINE Activated<T> leaky_relu_of(Vec<T> x, T negative_slope) {
  return {leaky_relu<T>(x, negative_slope), choose<T>(x > 0, splat(T(1)), splat(negative_slope))};
}

template <class T> INLINE Activated<T> clamp_of(Vec<T> x, T limit) {
  const Vec<T> within = choose<T>(x > limit, splat(limit), choose<T>(x < -limit, splat(-limit), x));
  return {within, choose<T>(within == x, splat(T(1)), Vec<T>{})};
}

// The hash that attention/dropout.py defines.
template <class T> struct Dropout {
  uint32_t low, high, heads;
  int32_t threshold;
  T boost;

  Dropout(int64_t seed, double rate, int64_t heads)
      : low(uint32_t(seed)), high(uint32_t(seed >> 32)), heads(uint32_t(heads)),
        threshold(int32_t(std::min(rate * 2147483648.0, 2147483647.0))), boost(rate < 1 ? T(1 / (1 - rate)) : 0) {}

  // Zero or the boost, for counter = edge * heads + head.
  INLINE T factor(uint32_t counter) const {
    uint32_t h = counter + low;
    h = (h ^ (h >> 16)) * 0x21f0aaadu + high;
    h = (h ^ (h >> 15)) * 0x735a2d97u;
    // As a product, `kept * boost`, GCC would compile a branch, and the draws are not predictable.
    const T kept = boost;
    return int32_t(h >> 1) >= threshold ? kept : T(0);
  }

  // factors[e][g] for Edges edges and G heads.
  template <int Edges, int G> INLINE void draw(const int32_t* edge, int64_t first_head, T* factors) const {
    uint32_t counter[Edges * G];
    for (int e = 0; e < Edges; e++)
      for (int g = 0; g < G; g++) counter[e * G + g] = uint32_t(edge[e]) * heads + uint32_t(first_head) + g;
    const Dropout d = *this;
    for (int i = 0; i < Edges * G; i++) factors[i] = d.factor(counter[i]);
  }
};
