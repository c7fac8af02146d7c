// How Python calls a kernel: with one structure of named fields, that structure's size, and the thread count.
#pragma once
#include <cstdint>
#include <exception>

#define EXPORT extern "C" __attribute__((visibility("default")))

// native/__init__.py turns these into exceptions.
enum Status : int { DONE, BAD_INDEX, OUT_OF_MEMORY, OTHER_SOURCES, BAD_ARGUMENTS, UNKNOWN_VARIANT };

// Exports `Status name(const Arguments&, int64_t threads)` as egt_name. Only allocations throw.
#define ENTRY_POINT(name, Arguments)                                                 \
  EXPORT int egt_##name(const Arguments* arguments, int64_t size, int64_t threads) { \
    if (size != sizeof(Arguments)) return OTHER_SOURCES;                             \
    try {                                                                            \
      return name(*arguments, threads);                                              \
    } catch (const std::exception&) {                                                \
      return OUT_OF_MEMORY;                                                          \
    }                                                                                \
  }

// Whether 0 <= id < limit for all ids.
template <class Id> bool all_below(const Id* ids, int64_t count, int64_t limit) {
  Id lowest = 0, highest = -1;
  for (int64_t i = 0; i < count; i++) {
    lowest = ids[i] < lowest ? ids[i] : lowest;
    highest = ids[i] > highest ? ids[i] : highest;
  }
  return lowest >= 0 && highest < limit;
}
