#include "gpu/device.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "gpu/launch.h"

namespace infini::gpu {
namespace {

// Has code for exactly the GPUs that the other kernels have.
__global__ void __launch_bounds__(kLargestBlock) probe_kernel() {}

DeviceLimits query_limits(int device) {
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device));
    return value;
  };

  const auto kernel = reinterpret_cast<const void*>(probe_kernel);
  cudaFuncAttributes code;
  const cudaError_t probe = cudaFuncGetAttributes(&code, kernel);
  if (probe == cudaErrorNoKernelImageForDevice || probe == cudaErrorInvalidDeviceFunction) {
    forget_error();
    throw KernelError(Status::kDeviceArchitectureNotSupported, advice_for_missing_code(device));
  }
  check(probe);

  const int block_threads = std::min<int>(
      {attribute(cudaDevAttrMaxThreadsPerBlock), code.maxThreadsPerBlock, kBlockCap, kLargestBlock});
  if (block_threads < kRequiredBlock) {
    throw KernelError(Status::kDeviceArchitectureNotSupported,
                      "the GPU must allow " + std::to_string(kRequiredBlock) + " threads a block, got " +
                          std::to_string(block_threads));
  }

  // The probe needs no registers. Blocks twice the size take as much of a multiprocessor as real ones do.
  int possible_cluster = 1, cluster_blocks = kLargestCluster;
  check(query_cluster_blocks(&possible_cluster, kernel, code, 2 * kRequiredBlock));
  while (cluster_blocks > std::max<int>(possible_cluster, 1)) cluster_blocks /= 2;

  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  // What lies between must stay in L2, beside the outputs and what the other half of that cache repeats.
  const int bytes_ahead = attribute(cudaDevAttrL2CacheSize) / 10;
  return {block_threads,   cluster_blocks,
          multiprocessors, multiprocessors * attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
          bytes_ahead,     can_start_early(code)};
}

}  // namespace

DeviceLimits device_limits(int device) {
  thread_local std::vector<std::optional<DeviceLimits>> known;  // per thread, so that no launch takes a lock
  if (known.size() <= static_cast<size_t>(device)) known.resize(device + 1);
  if (!known[device]) known[device] = query_limits(device);
  return *known[device];
}

}  // namespace infini::gpu
