// The reduction over a team: the blockDim.x threads that share a row.
#pragma once

#include "gpu/device.h"
#include "gpu/vendor.h"

namespace infini::gpu {

struct Add {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return fmax(a, b);
  }
};

template <class T, class Combine>
__device__ __forceinline__ T reduce_lanes(T value, unsigned lanes, Combine combine) {
#pragma unroll
  for (unsigned distance = 1; distance < kShuffleLanes; distance *= 2) {
    if (distance < lanes) value = combine(value, shuffle_xor(value, distance));
  }
  return value;
}

// Gives every thread its team's result, combined in a fixed order. A team is either a power of two up to
// kShuffleLanes, or a multiple of that and the whole block. All threads of the block must make the call, and
// each Combine may be used once in a kernel, since nothing guards its shared memory against a second use.
template <class T, class Combine>
__device__ __forceinline__ T reduce_team(T value, T identity, Combine combine) {
  value = reduce_lanes(value, blockDim.x, combine);
  if (blockDim.x <= kShuffleLanes) return value;

  __shared__ T partials[kLargestBlock / kShuffleLanes];
  const unsigned groups = blockDim.x / kShuffleLanes, lane = threadIdx.x % kShuffleLanes;
  if (lane == 0) partials[threadIdx.x / kShuffleLanes] = value;
  __syncthreads();
  return reduce_lanes(lane < groups ? partials[lane] : identity, kShuffleLanes, combine);
}

}  // namespace infini::gpu
