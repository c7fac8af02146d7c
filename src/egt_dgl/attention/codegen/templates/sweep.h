// A sweep over the nodes: its arguments, as cpu.py packs them, and how its parts are shared among threads.
#pragma once
#include "layout.h"
#ifndef _OPENMP
#include <pthread.h>
#endif

struct Rows {
  T* data;
  int64_t stride;
  INLINE T* operator[](int64_t row) const { return data + row * stride; }
};

template <int BUFFERS> struct Call {
  int64_t rows, others, threads, parts;
  const int64_t* indptr;
  const int32_t *indices, *edge;
  const int64_t* seeds;
  Rows buffers[BUFFERS];

  // Parts have about the same number of rows and edges together.
  int64_t first_row(int64_t part) const {
    const int64_t work = (indptr[rows] + rows) * part / parts;
    int64_t low = 0, high = rows;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (indptr[middle] + middle < work) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  template <class F> void for_each_part(F run) const {
    struct Work {
      F& run;
      int64_t parts, next;
    } work{run, parts, 0};
    const auto take = [](void* shared) -> void* {
      Work& work = *(Work*)shared;
      for (int64_t part; (part = __atomic_fetch_add(&work.next, 1, __ATOMIC_RELAXED)) < work.parts;) work.run(part);
      return nullptr;
    };
#ifdef _OPENMP
#pragma omp parallel num_threads(threads) if (threads > 1)  // on torch's own threads
    take(&work);
#else
    pthread_t pool[256];
    int started = 0;
    while (started < threads - 1 && started < 256 && !pthread_create(pool + started, nullptr, take, &work)) started++;
    take(&work);
    while (started) pthread_join(pool[--started], nullptr);
#endif
  }

  // Each part adds the sources' gradients into a copy of its own. The first part's is the result.
  Rows cleared_copy(Rows result, Rows copies, int64_t part) const {
    T* own = part ? copies[(part - 1) * others] : result.data;
    std::memset(own, 0, others * result.stride * sizeof(T));
    return {own, result.stride};
  }

  void add_copies(Rows result, Rows copies, int64_t part) const {
    const int64_t size = others * result.stride, begin = size * part / parts, end = size * (part + 1) / parts;
    for (int64_t copy = 0; copy < parts - 1; copy++) {
      const T* from = copies.data + copy * size;
      int64_t i = begin;
      for (; i + L <= end; i += L) store<T>(result.data + i, load<T>(result.data + i) + load<T>(from + i));
      for (; i < end; i++) result.data[i] += from[i];
    }
  }
};
