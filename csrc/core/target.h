// Where a kernel runs. Each operator overloads run_kernel(params, target) for both kinds of target.
#pragma once

namespace infini {

enum class Isa { kPortable, kAvx2, kAvx512 };

template <Isa>
struct CpuTarget {};

struct GpuTarget {
  int device;  // already the current one
  void* stream;
};

}  // namespace infini
