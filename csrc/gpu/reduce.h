// Reductions among threads. Each is a functor of (value, identity, combine) that gives all its threads the
// result, combined in a fixed order. Every thread of the block must make the call.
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

// Over each run of `lanes` neighbours: a power of two, or anything from kShuffleLanes on to mean that many.
struct OverLanes {
  unsigned lanes;

  template <class T, class Combine>
  __device__ __forceinline__ T operator()(T value, T /*identity*/, Combine combine) const {
    if (lanes >= kShuffleLanes) {
#pragma unroll
      for (int distance = 1; distance < kShuffleLanes; distance *= 2)
        value = combine(value, shuffle_xor(value, distance));
    } else {
#pragma unroll 1
      for (unsigned distance = 1; distance < lanes; distance *= 2)
        value = combine(value, shuffle_xor(value, distance));
    }
    return value;
  }
};

// Over a team, the blockDim.x threads that share a row: either a power of two up to kShuffleLanes, or a
// multiple of that and the whole block. A kernel may use each Combine once, since nothing guards its shared
// memory.
struct OverTeam {
  template <class T, class Combine>
  __device__ __forceinline__ T operator()(T value, T identity, Combine combine) const {
    value = OverLanes{blockDim.x}(value, identity, combine);
    if (blockDim.x <= kShuffleLanes) return value;

    __shared__ T partials[kLargestBlock / kShuffleLanes];
    const unsigned groups = blockDim.x / kShuffleLanes, lane = threadIdx.x % kShuffleLanes;
    if (lane == 0) partials[threadIdx.x / kShuffleLanes] = value;
    __syncthreads();
    return OverLanes{kShuffleLanes}(lane < groups ? partials[lane] : identity, identity, combine);
  }
};

// Hands each block's value to every block of its cluster, whose size is a power of two. A thread gets one of
// them, so that OverLanes{Cluster::size()} combines them all. Cluster::arrive() must have been called before.
template <class T>
__device__ __forceinline__ T exchange_in_cluster(T value) {
  __shared__ T values[kLargestCluster];
  Cluster::wait();  // a block's shared memory exists only once it has started
  if (threadIdx.x < Cluster::size()) *Cluster::in_block(&values[Cluster::rank()], threadIdx.x) = value;
  Cluster::sync();
  return values[threadIdx.x & (Cluster::size() - 1)];
}

}  // namespace infini::gpu
