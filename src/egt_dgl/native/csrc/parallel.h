// Work sharing. Results never depend on which thread takes which task.
#pragma once
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

// Memory that starts at a cache line, and is not cleared.
template <class T> class Buffer {
 public:
  explicit Buffer(int64_t size = 0) : owner(size ? new char[size * sizeof(T) + 64] : nullptr) {}
  T* data() const { return (T*)((uintptr_t(owner.get()) + 63) / 64 * 64); }

 private:
  std::unique_ptr<char[]> owner;
};

template <class F> void parallel_tasks(int64_t tasks, int64_t threads, F run) {
  std::atomic<int64_t> next{0};
  auto work = [&] {
    for (int64_t task; (task = next++) < tasks;) run(task);
  };
  if (threads <= 1 || tasks <= 1) return work();
#ifdef _OPENMP
  // Shares torch's pool, whose threads would otherwise spin beside ours.
#pragma omp parallel num_threads(threads)
  work();
#else
  std::vector<std::thread> pool;
  for (int64_t i = 1; i < std::min(threads, tasks); i++) pool.emplace_back(work);
  work();
  for (auto& thread : pool) thread.join();
#endif
}

// run(begin, end) over blocks of rows.
template <class F> void parallel_rows(int64_t rows, int64_t threads, F run) {
  constexpr int64_t block = 192;
  parallel_tasks((rows + block - 1) / block, threads,
                 [&](int64_t i) { run(i * block, std::min(rows, (i + 1) * block)); });
}

// run(begin, end, sums) adds into `size` zeros of its own; `out` gets their total, in a fixed order.
template <class T, class F>
void parallel_sum(int64_t rows, int64_t threads, T* out, int64_t size, F run, int64_t fewest_rows = 256) {
  const int64_t parts = std::max<int64_t>(1, std::min(threads, rows / fewest_rows));
  constexpr int64_t line = 64 / sizeof(T), block = 16384;
  const int64_t stride = (size / line + 2) * line;
  const Buffer<T> buffer((parts - 1) * stride);
  T* others = buffer.data();
  parallel_tasks(parts, threads, [&](int64_t i) {
    T* own = i ? others + (i - 1) * stride : out;
    std::fill_n(own, size, 0);
    run(rows * i / parts, rows * (i + 1) / parts, own);
  });
  parallel_tasks(parts > 1 ? (size + block - 1) / block : 0, threads, [&](int64_t b) {
    for (int64_t i = 0; i < parts - 1; i++)
      for (int64_t j = b * block, end = std::min(size, j + block); j < end; j++) out[j] += others[i * stride + j];
  });
}
