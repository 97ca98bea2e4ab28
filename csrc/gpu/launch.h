// Checked kernel launches.
#pragma once

#include <string>

#include "core/status.h"
#include "core/target.h"
#include "gpu/device.h"
#include "gpu/vendor.h"

namespace infini::gpu {

// Or the caller's next launch would report it again.
inline void forget_error() { static_cast<void>(cudaGetLastError()); }

inline void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  forget_error();
  throw KernelError(Status::kInternalError,
                    std::string(cudaGetErrorName(result)) + ": " + cudaGetErrorString(result));
}

// The kernel may start while the one ahead of it still runs, which hides the launch and its first
// instructions. It must call await_earlier_kernels().
template <class Args>
void launch(void (*kernel)(Args), dim3 grid, dim3 block, GpuTarget target, Args args, unsigned cluster = 1,
            size_t shared_bytes = 0) {
  void* pointers[] = {&args};
  check(launch_kernel(reinterpret_cast<const void*>(kernel), grid, block, pointers, shared_bytes,
                      static_cast<cudaStream_t>(target.stream), cluster,
                      device_limits(target.device).starts_early));
}

// For threads that work alone. Small blocks spread a small job over many multiprocessors, and cost a large
// one nothing.
template <class Args>
void launch_threads(void (*kernel)(Args), uint32_t threads, GpuTarget target, const Args& args) {
  constexpr uint32_t kBlock = kBlockThreads / 2;
  launch(kernel, ceil_div(threads, kBlock), kBlock, target, args);
}

}  // namespace infini::gpu
