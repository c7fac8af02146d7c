// Fused edge attention. Each sweep takes a tile of edges through three steps while it is in cache:
// dot products, the activation on whole vectors of scores, and a weighted sum for each row.
// Nothing is stored per edge: the backward sweeps recompute the weights.
#pragma once
#include <cmath>
#include <limits>

#include "rows.h"
#include "simd.h"

enum Activation { SIGMOID, TANH, SOFTMAX };

// H heads of width D; zero leaves a size to run time.
template <class T, int H, int D> struct Heads {
  static constexpr int W = LANES<T>;
  static constexpr bool in_registers = H > 0 && D % W == 0;
  int64_t heads, width;
  INLINE int64_t h() const { return H ? H : heads; }
  INLINE int64_t d() const { return D ? D : width; }
  INLINE int64_t row() const { return h() * d(); }

  INLINE Vec<T> products(const T* a, const T* b) const {
    Vec<T> sum = load(a) * load(b);
    for (int64_t c = W; c + W <= d(); c += W) sum += load(a + c) * load(b + c);
    for (int64_t c = d() / W * W; c < d(); c++) sum[0] += a[c] * b[c];
    return sum;
  }

  // out[edge, head] = scale * a[own] . b[other]. Symmetric in a and b to the bit, which softmax's backward needs.
  // Prefetches the rows of `upcoming` that later edges read, and those of `next` that this tile's next step does.
  INLINE void dots(const Tile& tile, const T* a, const T* b, T scale, T* __restrict out,
                   const T* upcoming = nullptr, const T* next = nullptr) const {
    const int size = tile.size;
    auto prefetch = [&](int e) INLINED {
      for (int64_t c = 0; upcoming && c < row(); c += 64 / sizeof(T))
        __builtin_prefetch(upcoming + tile.ahead[e] * row() + c);
      for (int64_t c = 0; next && c < row(); c += 64 / sizeof(T)) __builtin_prefetch(next + tile.other[e] * row() + c);
    };
    if constexpr (in_registers) {
      constexpr int edges = W > H ? W / H : 1;
      for (int e = 0; e < size; e += edges) {
        const T *x[edges], *y[edges];
        unroll<edges>([&](int i) INLINED {
          const int at = std::min(e + i, size - 1);
          x[i] = a + tile.own[at] * row();
          y[i] = b + tile.other[at] * row();
          prefetch(at);
        });
        unroll<edges * H / W>([&](int part) INLINED {
          auto term = [&](int j) INLINED { return products(x[j / H] + j % H * D, y[j / H] + j % H * D); };
          store(out + e * H + part * W, scale * lane_sums<T>(term, part * W));
        });
      }
    } else {
      Vec<T> terms[W] = {};
      int waiting = 0;
      auto flush = [&]() INLINED {
        store(out, scale * lane_sums<T>([&](int j) INLINED { return terms[j]; }));
        out += W;
        waiting = 0;
      };
      for (int e = 0; e < size; e++) {
        const T *x = a + tile.own[e] * row(), *y = b + tile.other[e] * row();
        prefetch(e);
        if (d() < W) {
          for (int64_t i = 0; i < h(); i++) {
            T sum = 0;
            for (int64_t c = i * d(); c < (i + 1) * d(); c++) sum += x[c] * y[c];
            out[e * h() + i] = scale * sum;
          }
        } else {
          for (int64_t i = 0; i < h(); i++) {
            terms[waiting++] = products(x + i * d(), y + i * d());
            if (waiting == W) flush();
          }
        }
      }
      if (waiting) flush();
    }
  }

  // out (+)= sum over the segment's edges of weight[edge, head] * x[other]
  INLINE void sum(const Tile& tile, const Tile::Segment& segment, const T* weight, const T* x,
                  T* __restrict out) const {
    if constexpr (in_registers) {
      constexpr int N = H * D / W;
      Vec<T> acc[N] = {};
      if (!segment.fresh) unroll<N>([&](int j) INLINED { acc[j] = load(out + j * W); });
      for (int e = segment.begin; e < segment.end; e++) {
        const T* from = x + tile.other[e] * row();
        unroll<N>([&](int j) INLINED { acc[j] += weight[e * H + j * W / D] * load(from + j * W); });
      }
      unroll<N>([&](int j) INLINED { store(out + j * W, acc[j]); });
    } else {
      if (segment.fresh) std::fill_n(out, row(), 0);
      for (int e = segment.begin; e < segment.end; e++) add_row(weight + e * h(), x + tile.other[e] * row(), out);
    }
  }

  // out[other] += weight[edge, head] * x, for each of the segment's edges
  INLINE void scatter(const Tile& tile, const Tile::Segment& segment, const T* weight, const T* x,
                      T* __restrict out) const {
    if constexpr (in_registers) {
      constexpr int N = H * D / W;
      Vec<T> own[N];
      unroll<N>([&](int j) INLINED { own[j] = load(x + j * W); });
      for (int e = segment.begin; e < segment.end; e++) {
        T* to = out + tile.other[e] * row();
        unroll<N>([&](int j) INLINED { store(to + j * W, load(to + j * W) + weight[e * H + j * W / D] * own[j]); });
      }
    } else {
      for (int e = segment.begin; e < segment.end; e++) add_row(weight + e * h(), x, out + tile.other[e] * row());
    }
  }

  INLINE void add_row(const T* weight, const T* from, T* __restrict to) const {
    for (int64_t i = 0; i < h(); i++) {
      const T w = weight[i];
      int64_t c = i * d();
      for (; c + W <= (i + 1) * d(); c += W) store(to + c, load(to + c) + w * load(from + c));
      for (; c < (i + 1) * d(); c++) to[c] += w * from[c];
    }
  }
};

// A weight and its derivative by the score. Under softmax the score comes less its row's peak.
template <class T, Activation A> struct Weight {
  Vec<T> value, slope;
  INLINE explicit Weight(Vec<T> score) {
    auto positive = score > 0;
    Vec<T> below_zero = choose<T>(positive, -score, score);
    if constexpr (A == SIGMOID) {
      Vec<T> e = Exp<T>(below_zero).value(), r = 1 / (1 + e);
      value = choose<T>(positive, r, e * r);
      slope = e * r * r;
    } else if constexpr (A == TANH) {
      Exp<T> e(below_zero + below_zero);
      Vec<T> r = 1 / (2 + e.minus_one()), t = e.minus_one() * r;
      value = choose<T>(positive, -t, t);
      slope = 4 * e.value() * r * r;
    } else {
      value = slope = Exp<T>(below_zero).value();
    }
  }
};

// One result row for each node, and a spare for each task that starts in the middle of a row.
template <class T> struct Target {
  T* rows;
  int64_t width;
  std::vector<T> spares;
  Target(T* rows, int64_t width, size_t tasks) : rows(rows), width(width), spares(rows ? tasks * width : 0) {}
  INLINE T* row(int64_t index) { return rows + index * width; }
  INLINE T* spare(int64_t task) { return &spares[task * width]; }
  INLINE T* at(const Tile::Segment& segment, int64_t task) { return segment.spare ? spare(task) : row(segment.row); }
  void add_spare(int64_t index, int64_t task) {
    for (int64_t c = 0; rows && c < width; c++) row(index)[c] += spare(task)[c];
  }
};

template <class T> struct Operands {
  int64_t activation;
  const T *q, *k, *v;
  const T* edge_weight;  // [edges, weight_heads], or null
  int64_t weight_heads;
  T scale;
  T* stats;  // softmax only, [destinations, 3, heads]: peak score, sum of exponentials, grad . out
  T* out;
  int64_t threads;
};

template <class T, int H, int D> struct Attention : Heads<T, H, D>, Operands<T> {
  using Heads<T, H, D>::W, Heads<T, H, D>::h, Heads<T, H, D>::d, Heads<T, H, D>::row;
  using Operands<T>::q, Operands<T>::k, Operands<T>::v, Operands<T>::scale, Operands<T>::stats;
  using Operands<T>::activation, Operands<T>::threads;

  int64_t buffer_size() const { return TILE * h() + W; }

  template <class F> INLINE void each_weight(const Rows& rows, const Tile& tile, F f) const {
    for (int e = 0; e < tile.size; e++) {
      const int64_t id = rows.edge[tile.first + e], n = this->weight_heads;
      for (int64_t i = 0; i < h(); i++) f(e * h() + i, id * h() + i, this->edge_weight[id * n + (n > 1 ? i : 0)]);
    }
  }

  template <Activation A, class F> INLINE void each_vector(const Tile& tile, const T* scores, F f) const {
    for (int64_t j = 0, end = tile.size * h(); j < end; j += W) f(j, Weight<T, A>(load(scores + j)));
  }

  INLINE void rescale(T* out, int64_t head, T factor) const {
    for (int64_t c = head * d(); c < (head + 1) * d(); c++) out[c] *= factor;
  }

  // Turns a tile's scores into softmax weights over all that the task has seen of each row,
  // and shrinks what an unfinished row has summed so far to match.
  INLINE void softmax(const Tile& tile, int64_t task, T* __restrict w, Target<T>& out, Target<T>& seen) const {
    for (int s = 0; s < tile.segments; s++) {
      const auto& segment = tile.segment[s];
      T *__restrict peak = seen.at(segment, task), *__restrict mass = peak + h(), *__restrict before = mass + h();
      if (segment.fresh) {
        for (int64_t i = 0; i < h(); i++) peak[i] = std::numeric_limits<T>::lowest(), mass[i] = 0;
      }
      for (int64_t i = 0; i < h(); i++) before[i] = peak[i];
      for (int e = segment.begin; e < segment.end; e++)
#pragma omp simd
        for (int64_t i = 0; i < h(); i++) peak[i] = peak[i] > w[e * h() + i] ? peak[i] : w[e * h() + i];
      for (int e = segment.begin; e < segment.end; e++)
#pragma omp simd
        for (int64_t i = 0; i < h(); i++) w[e * h() + i] -= peak[i];
    }
    each_vector<SOFTMAX>(tile, w, [&](int64_t j, auto weight) INLINED { store(w + j, weight.value); });
    for (int s = 0; s < tile.segments; s++) {
      const auto& segment = tile.segment[s];
      T *__restrict peak = seen.at(segment, task), *__restrict mass = peak + h(), *__restrict before = mass + h();
      if (!segment.fresh)
        for (int64_t i = 0; i < h(); i++) before[i] = mass[i] *= before[i] < peak[i] ? std::exp(before[i] - peak[i]) : 1;
      for (int e = segment.begin; e < segment.end; e++)
#pragma omp simd
        for (int64_t i = 0; i < h(); i++) mass[i] += w[e * h() + i];
      for (int e = segment.begin; e < segment.end; e++)
#pragma omp simd
        for (int64_t i = 0; i < h(); i++) w[e * h() + i] /= mass[i];
      if (!segment.fresh)
        for (int64_t i = 0; i < h(); i++) rescale(out.at(segment, task), i, before[i] / mass[i]);
    }
  }

  // Reweights two separately normalised pieces of a row so that they can be added.
  void join_softmax(T* out_a, T* a, T* out_b, const T* b) const {
    for (int64_t i = 0; i < h(); i++) {
      const T peak = std::max(a[i], b[i]);
      const T mass_a = a[h() + i] * std::exp(a[i] - peak), mass_b = b[h() + i] * std::exp(b[i] - peak);
      a[i] = peak;
      a[h() + i] = mass_a + mass_b;
      rescale(out_a, i, mass_a / (mass_a + mass_b));
      rescale(out_b, i, mass_b / (mass_a + mass_b));
    }
  }

  void forward(const Rows& rows) const {
    const auto cuts = cut_tasks(rows);
    const int64_t tasks = cuts.size() - 1;
    Target<T> out(this->out, row(), tasks), seen(stats, 3 * h(), tasks);
    parallel_tasks(tasks, threads, [&](int64_t task) {
      std::vector<T> buffer(buffer_size());
      T* w = buffer.data();
      for_tiles(rows, cuts[task], cuts[task + 1], [&](const Tile& tile) INLINED {
        this->dots(tile, q, k, scale, w, k, v);
        auto keep = [&](int64_t j, auto weight) INLINED { store(w + j, weight.value); };
        if (activation == SIGMOID) each_vector<SIGMOID>(tile, w, keep);
        else if (activation == TANH) each_vector<TANH>(tile, w, keep);
        else softmax(tile, task, w, out, seen);
        if (this->edge_weight) each_weight(rows, tile, [&](int64_t j, int64_t, T weight) { w[j] *= weight; });
        for (int s = 0; s < tile.segments; s++) this->sum(tile, tile.segment[s], w, v, out.at(tile.segment[s], task));
      });
    });
    for (int64_t task = 0; task < tasks; task++) {
      const int64_t r = cuts[task].row;
      if (cuts[task].at == rows.start[r]) continue;
      if (activation == SOFTMAX) join_softmax(out.row(r), seen.row(r), out.spare(task), seen.spare(task));
      out.add_spare(r, task);
    }
  }

  // stats[:, 2] = grad . out, the term that every edge of a softmax row shares.
  void softmax_baselines(int64_t count, const T* grad) const {
    parallel_rows(count, threads, [&](int64_t begin, int64_t end) {
      std::vector<T> buffer(buffer_size());
      Tile tile;
      tile.other = tile.own;
      for (; begin < end; begin += TILE) {
        tile.size = int(std::min<int64_t>(TILE, end - begin));
        for (int e = 0; e < tile.size; e++) tile.own[e] = int32_t(begin + e);
        this->dots(tile, grad, this->out, 1, buffer.data());
        for (int e = 0; e < tile.size; e++) std::copy_n(&buffer[e * h()], h(), stats + ((begin + e) * 3 + 2) * h());
      }
    });
  }

  // A sweep by destination gives the gradient of q, and one by source those of k and v. With `d_far`,
  // the sweep by source also scatters into that of q, each thread into a copy of its own.
  void sweep_back(bool by_source, const Rows& rows, const T* grad, T* d_own, T* d_v, T* d_weight, T* d_far = nullptr,
                  int64_t far_count = 0) const {
    const auto cuts = cut_tasks(rows);
    const int64_t tasks = cuts.size() - 1, n = buffer_size();
    Target<T> own(d_own, row(), tasks), values(d_v, row(), tasks);
    const T *near = by_source ? k : q, *far = by_source ? q : k;
    const T *near_value = by_source ? v : grad, *far_value = by_source ? grad : v;
    auto run = [&](int64_t task, T* scattered) {
      std::vector<T> buffer(6 * n, 1);
      T *w = buffer.data(), *ds = w + n, *factor = ds + n, *mass = factor + n, *baseline = mass + n, *dw = baseline + n;
      for_tiles(rows, cuts[task], cuts[task + 1], [&](const Tile& tile) INLINED {
        this->dots(tile, near, far, scale, w, far);
        this->dots(tile, near_value, far_value, 1, ds, far_value, scattered);
        if (this->edge_weight) each_weight(rows, tile, [&](int64_t j, int64_t, T weight) { factor[j] = weight; });
        auto keep = [&, scale = scale](int64_t j, auto weight, Vec<T> shared = Vec<T>{}) INLINED {
          const Vec<T> upstream = load(ds + j), edge_factor = load(factor + j);
          if (d_weight) store(dw + j, weight.value * upstream);
          store(w + j, weight.value * edge_factor);
          store(ds + j, weight.slope * (upstream * edge_factor - shared) * scale);
        };
        if (activation == SIGMOID) {
          each_vector<SIGMOID>(tile, w, keep);
        } else if (activation == TANH) {
          each_vector<TANH>(tile, w, keep);
        } else {
          for (int e = 0; e < tile.size; e++) {
            const T* of_row = stats + (by_source ? tile.other[e] : tile.own[e]) * 3 * h();
#pragma omp simd
            for (int64_t i = 0; i < h(); i++) {
              w[e * h() + i] -= of_row[i];
              mass[e * h() + i] = of_row[h() + i];
              baseline[e * h() + i] = of_row[2 * h() + i];
            }
          }
          each_vector<SOFTMAX>(tile, w, [&](int64_t j, auto weight) INLINED {
            weight.slope = weight.value /= load(mass + j);
            keep(j, weight, load(baseline + j));
          });
        }
        if (d_weight) each_weight(rows, tile, [&](int64_t j, int64_t to, T) { d_weight[to] = dw[j]; });
        for (int s = 0; s < tile.segments; s++) {
          const auto& segment = tile.segment[s];
          this->sum(tile, segment, ds, far, own.at(segment, task));
          if (by_source) this->sum(tile, segment, w, grad, values.at(segment, task));
          if (scattered) this->scatter(tile, segment, ds, near + segment.row * row(), scattered);
        }
      });
    };
    if (d_far) {
      parallel_sum(tasks, threads, d_far, far_count * row(), [&](int64_t begin, int64_t end, T* scattered) {
        for (int64_t task = begin; task < end; task++) run(task, scattered);
      }, 1);
    } else {
      parallel_tasks(tasks, threads, [&](int64_t task) { run(task, nullptr); });
    }
    for (int64_t task = 0; task < tasks; task++) {
      if (cuts[task].at == rows.start[cuts[task].row]) continue;
      own.add_spare(cuts[task].row, task);
      values.add_spare(cuts[task].row, task);
    }
  }

  void backward(const Rows& by_dst, const Rows& by_src, const T* grad, T* dq, T* dk, T* dv, T* d_weight) const {
    if (activation == SOFTMAX) softmax_baselines(by_dst.count, grad);
    // One sweep saves recomputing every weight, until adding up the threads' copies costs more.
    if (threads <= 4) return sweep_back(true, by_src, grad, dk, dv, d_weight, dq, by_dst.count);
    sweep_back(false, by_dst, grad, dq, nullptr, d_weight);
    sweep_back(true, by_src, grad, dk, dv, nullptr);
  }
};

template <class T, int H, int D> Attention<T, H, D> make_attention(Heads<T, H, D> heads, Operands<T> operands) {
  return {heads, operands};
}

// Without `grad` this is the forward sweep, which fills `out`; with it, the backward pass.
EXPORT void attention(int64_t is_double, int64_t activation, int64_t heads, int64_t width, double scale, void* q,
                      void* k, void* v, void* edge_weight, int64_t weight_heads, void* stats, void* out,
                      int64_t destinations, int64_t* dst_start, int32_t* dst_other, int64_t* dst_edge,
                      int64_t sources, int64_t* src_start, int32_t* src_other, int64_t* src_edge, void* grad,
                      void* dq, void* dk, void* dv, void* d_weight, int64_t threads) {
  auto run = [&](auto zero, auto shape) {
    using T = decltype(zero);
    const auto op = make_attention(shape, Operands<T>{activation, (T*)q, (T*)k, (T*)v, (T*)edge_weight, weight_heads,
                                                      T(scale), (T*)stats, (T*)out, threads});
    const Rows by_dst{destinations, dst_start, dst_other, dst_edge}, by_src{sources, src_start, src_other, src_edge};
    if (grad) op.backward(by_dst, by_src, (T*)grad, (T*)dq, (T*)dk, (T*)dv, (T*)d_weight);
    else op.forward(by_dst);
  };
  if (is_double) run(0.0, Heads<double, 0, 0>{heads, width});
  else if (heads == 4 && width == 16) run(0.f, Heads<float, 4, 16>{heads, width});
  else if (width == 1) run(0.f, Heads<float, 0, 1>{heads, width});
  else if (width == 2) run(0.f, Heads<float, 0, 2>{heads, width});
  else if (width == 4) run(0.f, Heads<float, 0, 4>{heads, width});
  else run(0.f, Heads<float, 0, 0>{heads, width});
}
