// Heads are worked on a panel at a time: up to G neighbouring heads, whose columns may be padded to suit products.h.
// This file cuts the heads into panels, and gives each per-node array in a panel's layout.
#pragma once
#include "../parallel.h"
#include "call.h"
#include "unpadded.h"

struct Panel {
  int64_t first_head;
  int heads;
  int slots;         // G: the power of two that holds the heads. Only an unpadded panel leaves some unused.
  int64_t padded;    // columns for each head
  bool is_unpadded;  // whether the loops are those of unpadded.h

  int64_t columns() const { return heads * padded; }
};

inline int64_t power_of_two_from(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

// Whether the call makes no row for each edge, as the loops over those take whole vectors only.
inline bool may_be_unpadded(const Call& call) {
  return HAS_FAST_PERMUTE && !call.is_double && call.score != GATV2 && !call.operands.edge_feat;
}

template <class T> Panel panel_from(int64_t first_head, const Call& call) {
  constexpr int W = LANES<T>;
  const int64_t left = std::min<int64_t>(W, call.heads - first_head);
  const int64_t whole_vectors = (call.width + W - 1) / W * W, padded = power_of_two_from(call.width);
  if (may_be_unpadded(call) && padded != call.width) {
    const int heads = int(std::min(left, Unpadded<T>::MOST_COLUMNS / call.width));
    if (Unpadded<T>::takes(heads, call.width)) return {first_head, heads, int(power_of_two_from(heads)), call.width, true};
  }
  int heads = 1;
  if (sizeof(T) == 4 && padded <= whole_vectors)  // float64 is for checking, so it gets one layout only
    while (2 * heads <= std::min(left, MOST_COLUMNS<T> / padded)) heads *= 2;
  return {first_head, heads, heads, heads == 1 ? whole_vectors : std::max<int64_t>(padded, W / heads), false};
}

// One number for each head of a panel.
template <class T, int G> struct PerHead {
  typedef T Heads __attribute__((vector_size(G * sizeof(T))));
  static INLINE Heads get(const T* from) {
    Heads x;
    std::memcpy(&x, from, sizeof x);
    return x;
  }
  static INLINE void set(T* to, Heads x) { std::memcpy(to, &x, sizeof x); }
  static INLINE void add(T* to, Heads x) { set(to, get(to) + x); }
};

// Where the `width` numbers of each of a panel's heads lie in a row of `columns` numbers.
struct Layout {
  int64_t first_head, heads, width, head_step, column_step, columns;

  // [heads][padded], for features.
  static Layout wide(const Panel& p, int64_t width) { return {p.first_head, p.heads, width, p.padded, 1, p.columns()}; }
  // [width][slots], for a few numbers that each head has.
  static Layout heads_last(const Panel& p, int64_t width) {
    return {p.first_head, p.heads, width, 1, p.slots, width * p.slots};
  }

  bool is_that_of(const Array& a) const {
    return columns == heads * width && (heads == 1 || a.head_stride == head_step) && (width == 1 || column_step == 1);
  }
  template <class T> INLINE void pack(const Array& a, int64_t row, T* to) const {
    if (is_that_of(a)) return copy(a.at<T>(row, first_head), 1, to, 1, columns);
    if (columns != heads * width) clear(to);
    for (int64_t g = 0; g < heads; g++) copy(a.at<T>(row, first_head + g), 1, to + g * head_step, column_step, width);
  }
  template <class T> INLINE void unpack(const T* from, const Array& a, int64_t row) const {
    if (is_that_of(a)) return copy(from, 1, a.at<T>(row, first_head), 1, columns);
    for (int64_t g = 0; g < heads; g++) copy(from + g * head_step, column_step, a.at<T>(row, first_head + g), 1, width);
  }
  template <class T> INLINE void clear(T* row) const { std::fill_n(row, columns, T(0)); }

 private:
  template <class T> static INLINE void copy(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
    int64_t c = 0;
    if (from_step == 1 && to_step == 1) {
      for (; c + LANES<T> <= count; c += LANES<T>) store(to + c, load(from + c));
      for (; c + 4 <= count; c += 4) PerHead<T, 4>::set(to + c, PerHead<T, 4>::get(from + c));
    }
    for (; c < count; c++) to[c * to_step] = from[c * from_step];
  }
};

// A panel's part of a per-node array: the array itself if it has the layout, or else a copy.
template <class T> class NodeRows {
 public:
  NodeRows() = default;

  // Rows that are `picked_often` at random are also copied to bring them close together, which spares the cache.
  NodeRows(const Array& array, int64_t count, const Layout& layout, bool picked_often = false)
      : array(array), count(count), layout(layout) {
    if (!array) return;
    is_copy = !layout.is_that_of(array) || (picked_often && array.row_stride > layout.columns);
    if (is_copy) copy = Buffer<T>(count * layout.columns);
    data = is_copy ? copy.data() : array.at<T>(0, layout.first_head);
    stride = is_copy ? layout.columns : array.row_stride;
  }

  // Rows that belong to no array.
  NodeRows(int64_t count, const Layout& layout)
      : count(count), layout(layout), copy(count * layout.columns), data(copy.data()), stride(layout.columns) {}

  explicit operator bool() const { return data; }
  INLINE T* operator[](int64_t node) const { return data + node * stride; }
  Picked<T> pick(const int32_t* index) const { return {data, stride, index}; }

  void read(int64_t threads) const {
    if (is_copy) each_row(threads, [&](const Layout& l, int64_t r) INLINED { l.pack(array, r, (*this)[r]); });
  }
  void write(int64_t threads) const {
    if (is_copy) each_row(threads, [&](const Layout& l, int64_t r) INLINED { l.unpack((*this)[r], array, r); });
  }
  void add(const NodeRows& other, int64_t threads) const {
    if (!data) return;
    each_row(threads, [&](const Layout& l, int64_t r) INLINED {
      T *sum = (*this)[r], *term = other[r];
      for (int64_t c = 0; c < l.columns; c++) sum[c] += term[c];
    });
  }

  void clear(int64_t begin, int64_t end) const {
    if (!data) return;
    if (stride == layout.columns) return (void)std::fill((*this)[begin], (*this)[end], T(0));
    for (int64_t r = begin; r < end; r++) layout.clear((*this)[r]);
  }
  void clear() const { clear(0, count); }

  // More rows like these, for another thread to add to.
  NodeRows twin() const { return data ? NodeRows(count, layout) : NodeRows(); }

 private:
  template <class F> void each_row(int64_t threads, F f) const {
    parallel_rows(count, threads, [&](int64_t begin, int64_t end) {
      const Layout own = layout;  // a copy, which the compiler knows that no store can change
      for (int64_t r = begin; r < end; r++) f(own, r);
    });
  }

  Array array{};
  int64_t count = 0;
  Layout layout{};
  bool is_copy = false;
  Buffer<T> copy;
  T* data = nullptr;
  int64_t stride = 0;
};
