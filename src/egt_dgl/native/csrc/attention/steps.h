// The steps that both directions take on a tile of edges. Per-edge numbers are laid out [edge][head].
#pragma once
#include <numeric>

#include "panel.h"
#include "sweep.h"
#include "weights.h"

// A panel's per-node operands.
template <class T> struct Inputs {
  const Call& call;
  Panel panel;
  Layout wide, scored, per_feature;  // of v; of q and k; of q_edge and edge_out
  bool dense;                        // whether a source has so many edges that a compact copy of its row pays
  NodeRows<T> v, q, k, att, q_edge;

  Inputs(const Call& call, const Panel& panel, int64_t threads)
      : call(call), panel(panel), wide(Layout::wide(panel, call.width)),
        scored(call.score == GAT ? Layout::heads_last(panel, 1) : wide),
        per_feature(Layout::heads_last(panel, call.edge_features)), dense(call.edges >= 12 * call.sources),
        v(call.operands.v, call.sources, wide, dense), q(call.operands.q, call.destinations, scored),
        k(call.operands.k, call.sources, scored, dense), att(call.operands.att, 1, wide),
        q_edge(call.operands.q_edge, call.destinations, per_feature) {
    for (const NodeRows<T>* rows : {&v, &q, &k, &att, &q_edge}) rows->read(threads);
  }
};

// One thread's working memory, and the steps.
template <class T, int G> class Steps {
 protected:
  static constexpr int W = LANES<T>, SIZE = TILE * G;
  using H = PerHead<T, G>;
  using Heads = typename H::Heads;

  // Numbers for a tile's edges and heads, and one more vector that may be read.
  struct alignas(64) Numbers {
    T at[SIZE + W] = {};
    operator T*() { return at; }
  };

  const Inputs<T>& in;
  const Call& call;
  const int64_t first_head, columns;
  Chunk chunk;
  Unpadded<T> unpadded;
  // A row for each edge of the tile, in the variants whose keys or messages are not rows of k or v.
  std::vector<T> key_rows, message_rows, hidden_rows;
  int32_t in_order[TILE + LOOK_AHEAD], all_zero[TILE + LOOK_AHEAD] = {};
  Numbers kept, factor;

  Steps(const Inputs<T>& in, const Sweep& sweep)
      : in(in), call(in.call), first_head(in.panel.first_head), columns(in.panel.columns()), chunk(sweep) {
    if (in.panel.is_unpadded) unpadded = Unpadded<T>(in.panel.heads, int(call.width));
    std::iota(std::begin(in_order), std::end(in_order), 0);
    if (call.operands.edge_feat || call.score == GATV2)
      for (auto* rows : {&key_rows, &message_rows, &hidden_rows}) rows->resize(TILE * columns);
  }

  Picked<T> per_edge(std::vector<T>& rows) { return {rows.data(), columns, in_order}; }

  // Calls f(i) for each vector of a tile's numbers.
  template <class F> static INLINE void each_vector(F f) {
    for (int i = 0; i < SIZE; i += W) f(i);
  }

  static INLINE void set_to_one(T* x) {
    each_vector([=](int i) INLINED { store(x + i, splat(T(1))); });
  }
  static INLINE void multiply(T* x, const T* by) {
    each_vector([=](int i) INLINED { store(x + i, load(x + i) * load(by + i)); });
  }

  // numbers[e][g] += from[id of e][g]
  void add_from_edges(const Tile& tile, const Array from, T* numbers) const {
    const int heads = in.panel.heads;
    const Picked<T> rows{from.at<T>(0, first_head), from.row_stride, tile.edge};
    for (int e = 0, count = tile.count; e < count; e++)
      if (heads == G) H::add(numbers + e * G, H::get(rows[e]));
      else unroll<G>([&](int g) INLINED { numbers[e * G + g] += g < heads ? rows[e][g] : 0; });
  }

  // to[id of e][g] = numbers[e][g]
  void write_to_edges(const Tile& tile, const T* numbers, const Array to) const {
    const int heads = in.panel.heads;
    const Picked<T> rows{to.at<T>(0, first_head), to.row_stride, tile.edge};
    for (int e = 0, count = tile.count; e < count; e++) {
      __builtin_prefetch(rows[e + LOOK_AHEAD], 1);
      if (heads == G) H::set(rows[e], H::get(numbers + e * G));
      else unroll<G>([&](int g) INLINED { g < heads && (rows[e][g] = numbers[e * G + g]); });
    }
  }

  // sums[e][g] += of_dst[e][g] · of_src[e][g]
  void dots(const Tile& tile, Picked<T> of_dst, Picked<T> of_src, T* sums) const {
    if (!tile.by_dst) std::swap(of_dst, of_src);
    if (in.panel.is_unpadded) return unpadded.template add_dots<G>(of_dst, of_src, tile.count, sums);
    for_blocks<T, G>(in.panel.padded, [&](int64_t column, auto P) INLINED {
      add_dots<T, G, P>(of_dst.from_column(column), of_src.from_column(column), tile.count, sums);
    });
  }

  // to[e][g] += weights[e][g] * from[e][g]; `in_runs` if edges with one `to` follow each other.
  void add_weighted(const Tile& tile, Picked<T> to, Picked<T> from, const T* weights, bool in_runs) const {
    if (in.panel.is_unpadded) return unpadded.add_weighted(to, from, weights, G, tile.count, in_runs);
    for_blocks<T, G>(in.panel.padded, [&](int64_t column, auto P) INLINED {
      const auto add = in_runs ? sum_runs<T, G, P> : scatter<T, G, P>;
      add(to.from_column(column), from.from_column(column), weights, tile.count);
    });
  }

  // rows[e] = finish(nodes[src of e] + edge_feat[e], e, column)
  template <class F> Picked<T> plus_edge_feat(const Tile& tile, const NodeRows<T>& nodes, std::vector<T>& rows, F finish) {
    const Array edge_feat = call.operands.edge_feat;
    const Layout wide = in.wide;
    const Picked<T> of_src = nodes.pick(tile.src), result = per_edge(rows);
    for (int e = 0; e < tile.count; e++) {
      const T *x = of_src[e], *feat = nullptr;
      T* row = result[e];
      prefetch_columns(of_src[e + LOOK_AHEAD], wide.columns);
      if (edge_feat) {
        prefetch_columns(edge_feat.at<T>(tile.edge[e + LOOK_AHEAD], first_head), wide.columns);
        feat = wide.is_that_of(edge_feat) ? edge_feat.at<T>(tile.edge[e], first_head) : row;
        if (feat == row) wide.pack(edge_feat, tile.edge[e], row);
      }
      for (int64_t c = 0; c < wide.columns; c += W)
        store(row + c, finish(feat ? load(x + c) + load(feat + c) : load(x + c), e, c));
    }
    return result;
  }
  Picked<T> plus_edge_feat(const Tile& tile, const NodeRows<T>& nodes, std::vector<T>& rows) {
    return plus_edge_feat(tile, nodes, rows, [](Vec<T> x, int, int64_t) INLINED { return x; });
  }

  // What each edge sends, before its weight.
  Picked<T> messages(const Tile& tile) {
    if (!call.operands.edge_feat || call.score == GATV2) return in.v.pick(tile.src);
    if (call.score != NO_SCORE) return plus_edge_feat(tile, in.v, message_rows);
    return plus_edge_feat(tile, in.v, message_rows,
                          [](Vec<T> x, int, int64_t) INLINED { return choose<T>(x < 0, Vec<T>{}, x); });
  }

  // sums[e][g] += per_node[dst of e][g] · edge_attr[e]
  void add_edge_attr_dots(const Tile& tile, const NodeRows<T>& per_node, T* sums) const {
    const Array edge_attr = call.operands.edge_attr;
    const Picked<T> of_dst = per_node.pick(tile.dst);
    const int64_t features = call.edge_features;
    for (int e = 0; e < tile.count; e++) {
      __builtin_prefetch(edge_attr.at<T>(tile.edge[e + LOOK_AHEAD], 0));
      const T *a = edge_attr.at<T>(tile.edge[e], 0), *x = of_dst[e];
      Heads even{}, odd{};
      int64_t f = 0;
      for (; f + 2 <= features; f += 2) {
        even += H::get(x + f * G) * a[f];
        odd += H::get(x + (f + 1) * G) * a[f + 1];
      }
      if (f < features) even += H::get(x + f * G) * a[f];
      H::add(sums + e * G, even + odd);
    }
  }

  // per_node[dst of e][g] += weights[e][g] * edge_attr[e]
  void add_weighted_edge_attr(const Tile& tile, const NodeRows<T>& per_node, const T* weights) const {
    const Array edge_attr = call.operands.edge_attr;
    const Picked<T> of_dst = per_node.pick(tile.dst);
    const int64_t features = call.edge_features;
    for (int e = 0; e < tile.count; e++) {
      const T* a = edge_attr.at<T>(tile.edge[e], 0);
      T* sum = of_dst[e];
      const Heads weight = H::get(weights + e * G);
      for (int64_t f = 0; f < features; f++) H::add(sum + f * G, weight * a[f]);
    }
  }

  // What a dot product takes as each edge's key. For GATv2, LeakyReLU(q + key), with the sums left in key_rows.
  Picked<T> keys(const Tile& tile) {
    if (call.score == DOT) return call.operands.edge_feat ? plus_edge_feat(tile, in.k, key_rows) : in.k.pick(tile.src);
    const Picked<T> q = in.q.pick(tile.dst), hidden = per_edge(hidden_rows);
    const T negative_slope = T(call.negative_slope);
    plus_edge_feat(tile, in.k, key_rows, [=](Vec<T> key, int e, int64_t c) INLINED {
      const Vec<T> sum = key + load(q[e] + c);
      store(hidden[e] + c, leaky_relu<T>(sum, negative_slope));
      return sum;
    });
    return hidden;
  }

  // The scores of spec.py, but for GAT's LeakyReLU.
  void raw_scores(const Tile& tile, T* score) {
    each_vector([=](int i) INLINED { store(score + i, Vec<T>{}); });
    if (call.score == GAT) {
      const Picked<T> q = in.q.pick(tile.dst), k = in.k.pick(tile.src);
      for (int e = 0; e < tile.count; e++) H::set(score + e * G, H::get(q[e]) + H::get(k[e]));
    } else if (call.score == GATV2) {
      dots(tile, in.att.pick(all_zero), keys(tile), score);
    } else if (call.score == DOT) {
      dots(tile, in.q.pick(tile.dst), keys(tile), score);
      if (in.q_edge) add_edge_attr_dots(tile, in.q_edge, score);
      each_vector([=, scale = T(call.scale)](int i) INLINED { store(score + i, load(score + i) * scale); });
    }
    if (call.operands.bias) add_from_edges(tile, call.operands.bias, score);
  }

  // Sets x to the weights before their factors, or under a softmax to its scores. `slope` gets d x / d raw score.
  template <bool WithSlope> void activate(const Tile& tile, T* x, T* slope) {
    if (call.score == NO_SCORE) return set_to_one(x);
    raw_scores(tile, x);
    if (WithSlope) set_to_one(slope);
    auto apply = [=](auto f) INLINED {
      each_vector([=](int i) INLINED {
        const Activated<T> y = f(load(x + i));
        store(x + i, y.weight);
        if (WithSlope) store(slope + i, load(slope + i) * y.slope);
      });
    };
    if (call.score == GAT) apply([leak = T(call.negative_slope)](Vec<T> y) INLINED { return leaky_relu_of<T>(y, leak); });
    if (call.clamp) apply([limit = T(call.clamp)](Vec<T> y) INLINED { return clamp_of<T>(y, limit); });
    with_elementwise<T>(call.activation, apply);
  }

  // Sets factor = edge_weight * kept, where `kept` is dropout's share. False if there is neither.
  bool find_factors(const Tile& tile) {
    const Array edge_weight = call.operands.edge_weight;
    const Dropout<T> dropout(call.seed, call.dropout, call.heads);
    if (call.dropout > 0) dropout.template draw<TILE, G>(tile.edge, first_head, kept);
    else if (edge_weight) set_to_one(kept);
    else return false;
    if (!edge_weight) {
      set_to_one(factor);
    } else if (edge_weight.head_stride) {
      std::fill_n(factor.at, SIZE, T(0));
      add_from_edges(tile, edge_weight, factor);
    } else {
      for (int e = 0; e < tile.count; e++) H::set(factor + e * G, *edge_weight.at<T>(tile.edge[e], 0) - Heads{});
    }
    multiply(factor, kept);
    return true;
  }
};
