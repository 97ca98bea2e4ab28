// Checked kernel launches.
#pragma once

#include <string>

#include "core/status.h"
#include "core/target.h"
#include "gpu/device.h"
#include "gpu/vendor.h"

namespace infini::gpu {

// The block size of kernels that have no reason to want another.
inline constexpr int kBlockThreads = 256;

// Or the caller's next launch would report it again.
inline void forget_error() { static_cast<void>(cudaGetLastError()); }

inline void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  forget_error();
  throw KernelError(Status::kInternalError,
                    std::string(cudaGetErrorName(result)) + ": " + cudaGetErrorString(result));
}

template <class Args>
void launch(void (*kernel)(Args), dim3 grid, dim3 block, GpuTarget target, Args args, unsigned cluster = 1) {
  const auto function = reinterpret_cast<const void*>(kernel);
  const auto stream = static_cast<cudaStream_t>(target.stream);
  void* pointers[] = {&args};
  check(cluster == 1 ? cudaLaunchKernel(function, grid, block, pointers, 0, stream)
                     : launch_in_clusters(function, grid, block, cluster, pointers, stream));
}

}  // namespace infini::gpu
