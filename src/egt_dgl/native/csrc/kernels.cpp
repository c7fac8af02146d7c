// Compiled once for each instruction set, and loaded with ctypes: it links to neither Python nor torch.
// Every integer argument is int64_t, every real one double, and the last is the thread count.
#include "activate.h"
#include "attention.h"
#include "skip_norm.h"
#include "sparse_linear.h"

// 0: portable code only; 1: AVX2 with FMA; 2: AVX-512 too.
EXPORT int instruction_level() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") ? 2 : 1;
#else
  return 0;
#endif
}
