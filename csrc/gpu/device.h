// What a GPU can do, as far as launch shapes depend on it.
#pragma once

#include <cstdint>

namespace infini::gpu {

// Kernels count on blocks of this size, and compile for up to kLargestBlock.
inline constexpr int kRequiredBlock = 512;
inline constexpr int kLargestBlock = 1024;
inline constexpr int kLargestCluster = 16;

// The block size of kernels that have no reason to want another.
inline constexpr int kBlockThreads = 256;

// A block of this size leaves each thread 80 registers, where kLargestBlock leaves 64.
inline constexpr int kRoomyBlock = 768;

// About as many as a large GPU holds. Later ones cannot start before the kernel ahead has ended.
inline constexpr unsigned kEarlyThreads = 1 << 17;

struct DeviceLimits {
  int block_threads;
  int cluster_blocks;  // of up to half the threads that a kernel allows; a power of two, and 1 without
                       // clusters
  int multiprocessors;
  int resident_threads;  // on all of them together
  int bytes_ahead;       // how far ahead of its own inputs a kernel may prefetch
  bool starts_early;     // see gpu/launch.h
};

// The limits of the current device, whose index is `device`. Throws KernelError if our kernels cannot run on
// it.
DeviceLimits device_limits(int device);

}  // namespace infini::gpu
