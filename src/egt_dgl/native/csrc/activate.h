// Dropout(ReLU(BatchNorm(x))), each part optional, with no stored mask. Widths are multiples of 16.
#pragma once
#include "parallel.h"
#include "simd.h"

// Keeps element i if a hash of (seed, i) reaches a threshold: the same mask for any threads or vector width.
struct Mask {
  uint32_t low, high, threshold;
  float boost;
  Bits<float> lanes;
  Mask(int64_t seed, double rate)
      : low(uint32_t(seed)), high(uint32_t(seed >> 32)), threshold(uint32_t(rate * 2147483648.0)),
        boost(float(1 / (1 - rate))) {
    for (int i = 0; i < LANES<float>; i++) lanes[i] = i;
  }
  INLINE Vec<float> apply(int64_t index, Vec<float> x) const {
    if (!threshold) return x;
    typedef int32_t Signed __attribute__((vector_size(VECTOR_BYTES)));
    Bits<float> h = lanes + (uint32_t(index) + low);
    h = (h ^ (h >> 16)) * 0x21f0aaadu + high;
    h = (h ^ (h >> 15)) * 0x735a2d97u;
    return choose<float>((Signed)(h >> 1) >= int32_t(threshold), x * boost, Vec<float>{});
  }
};

// Adds two per-element terms down each column; float sums over a few rows feed double totals.
template <class F> void column_sums(int64_t rows, int64_t width, int64_t threads, double* sums, F terms) {
  constexpr int W = LANES<float>;
  parallel_sum(rows, threads, sums, 2 * width, [=](int64_t begin, int64_t end, double* own) {
    std::vector<float> partial(2 * width);
    float* near = partial.data();
    for (int64_t r = begin; r < end; r++) {
      for (int64_t c = 0; c < width; c += W) {
        auto [a, b] = terms(r * width + c, c);
        store(near + c, load(near + c) + a);
        store(near + width + c, load(near + width + c) + b);
      }
      if (r % 64 == 63 || r == end - 1)
        for (int64_t c = 0; c < 2 * width; c++) own[c] += std::exchange(near[c], 0);
    }
  });
}

struct Terms {
  Vec<float> first, second;
};

// moments = [mean, biased variance]. Measuring from the first row avoids cancellation.
EXPORT void column_moments(int64_t rows, int64_t width, const float* x, float* moments, int64_t threads) {
  std::vector<double> sums(2 * width);
  column_sums(rows, width, threads, sums.data(), [=](int64_t j, int64_t c) INLINED {
    Vec<float> z = load(x + j) - load(x + c);
    return Terms{z, z * z};
  });
  for (int64_t c = 0; c < width; c++) {
    const double mean = sums[c] / rows;
    moments[c] = float(x[c] + mean);
    moments[width + c] = float(std::max(0.0, sums[width + c] / rows - mean * mean));
  }
}

// With `mean`, x is first normalised: (x - mean) * inverse * gain + bias.
EXPORT void activate(int64_t rows, int64_t width, const float* x, const float* mean, const float* inverse,
                     const float* gain, const float* bias, int64_t relu, double rate, int64_t seed, float* out,
                     int64_t threads) {
  parallel_rows(rows, threads, [&](int64_t begin, int64_t end) {
    [=, mask = Mask(seed, rate)] {
      for (int64_t r = begin; r < end; r++)
        for (int64_t c = 0, j = r * width; c < width; c += LANES<float>, j += LANES<float>) {
          Vec<float> z = load(x + j);
          if (mean) z = (z - load(mean + c)) * load(inverse + c) * load(gain + c) + load(bias + c);
          if (relu) z = choose<float>(z < 0, Vec<float>{}, z);
          store(out + j, mask.apply(j, z));
        }
    }();
  });
}

// `out` is the forward result if it had a ReLU, else null. With `mean`, sums = [d bias, d gain].
EXPORT void activate_grad(int64_t rows, int64_t width, const float* x, const float* mean, const float* inverse,
                          const float* gain, int64_t batch_moments, const float* out, double rate, int64_t seed,
                          const float* grad, float* dx, float* sums, int64_t threads) {
  constexpr int W = LANES<float>;
  auto upstream = [=, mask = Mask(seed, rate)](int64_t j) INLINED {
    if (!out) return mask.apply(j, load(grad + j));
    return choose<float>(load(out + j) > 0, load(grad + j) * mask.boost, Vec<float>{});
  };
  if (!mean)
    return parallel_rows(rows, threads, [=](int64_t begin, int64_t end) {
      for (int64_t j = begin * width; j < end * width; j += W) store(dx + j, upstream(j));
    });
  auto unit = [=](int64_t j, int64_t c) INLINED { return (load(x + j) - load(mean + c)) * load(inverse + c); };
  std::vector<double> totals(2 * width);
  column_sums(rows, width, threads, totals.data(), [=](int64_t j, int64_t c) INLINED {
    Vec<float> g = upstream(j);
    store(dx + j, g);
    return Terms{g, g * unit(j, c)};
  });
  std::copy(totals.begin(), totals.end(), sums);
  const float share = batch_moments ? 1.f / rows : 0;
  parallel_rows(rows, threads, [=](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; r++)
      for (int64_t c = 0, j = r * width; c < width; c += W, j += W) {
        Vec<float> common = (load(sums + c) + unit(j, c) * load(sums + width + c)) * share;
        store(dx + j, (load(dx + j) - common) * load(inverse + c) * load(gain + c));
      }
  });
}
