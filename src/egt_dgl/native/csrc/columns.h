// Walking along rows of any width, a vector at a time, without touching memory past their ends.
#pragma once
#ifdef __AVX2__
#include <immintrin.h>
#endif
#include "simd.h"

// A vector's worth of columns, from column `first` on.
template <class T> struct WholeVector {
  int64_t first;
  INLINE Vec<T> get(const T* row, T = 0) const { return load(row + first); }
  INLINE void put(T* row, Vec<T> x) const { store(row + first, x); }
};

// The last `count` columns of a row, fewer than a vector holds. The other lanes read as `rest`.
template <class T> struct PartVector {
  int64_t first, count;

#if defined(__AVX512F__) && VECTOR_BYTES == 64
  INLINE Vec<T> get(const T* row, T rest = 0) const {
    return (Vec<T>)_mm512_mask_loadu_ps((__m512)splat(rest), words(), row + first);
  }
  INLINE void put(T* row, Vec<T> x) const { _mm512_mask_storeu_ps(row + first, words(), (__m512)x); }
  INLINE __mmask16 words() const { return (1u << count * sizeof(T) / 4) - 1; }
#elif defined(__AVX2__) && VECTOR_BYTES == 32
  INLINE Vec<T> get(const T* row, T rest = 0) const {
    return choose<T>(words(), (Vec<T>)_mm256_maskload_ps((const float*)(row + first), words()), splat(rest));
  }
  INLINE void put(T* row, Vec<T> x) const { _mm256_maskstore_ps((float*)(row + first), words(), (__m256)x); }
  INLINE __m256i words() const {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(T) / 4), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
#else
  INLINE Vec<T> get(const T* row, T rest = 0) const {
    Vec<T> x = splat(rest);
    unroll<LANES<T> - 1>([&](int i) INLINED { x[i] = i < count ? row[first + i] : rest; });
    return x;
  }
  INLINE void put(T* row, Vec<T> x) const {
    unroll<LANES<T> - 1>([&](int i) INLINED {
      if (i < count) row[first + i] = x[i];
    });
  }
#endif
};

// Calls f with each of the above that a row of this width consists of.
template <class T, class F> INLINE void for_vectors(int64_t width, F f) {
  int64_t first = 0;
  for (; first + LANES<T> <= width; first += LANES<T>) f(WholeVector<T>{first});
  if (first < width) f(PartVector<T>{first, width - first});
}

constexpr int64_t round_up(int64_t size, int64_t step) { return (size + step - 1) / step * step; }
