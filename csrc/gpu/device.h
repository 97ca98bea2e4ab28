// What a GPU can do, as far as launch shapes depend on it.
#pragma once

#include <cstdint>

namespace infini::gpu {

// Kernels count on blocks of this size, and compile for up to kLargestBlock.
inline constexpr int kRequiredBlock = 512;
inline constexpr int kLargestBlock = 1024;
inline constexpr int kLargestCluster = 8;

struct DeviceLimits {
  int block_threads;
  int cluster_blocks;    // of up to kRequiredBlock threads; a power of two, and 1 without clusters
  int resident_threads;  // on all multiprocessors together
  int grid_rows;         // the most that gridDim.y may be
};

// The limits of the current device, whose index is `device`. Throws KernelError if our kernels cannot run on
// it.
DeviceLimits device_limits(int device);

}  // namespace infini::gpu
