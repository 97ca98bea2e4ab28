// Reductions among threads. Each is a functor of (value, identity, combine) that gives all its threads the
// result, combined in a fixed order. Every thread of the block must make the call.
#pragma once

#include "core/portable.h"
#include "gpu/device.h"
#include "gpu/vendor.h"

namespace infini::gpu {

struct Add {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }

  template <class T>
  __device__ __forceinline__ Array<T, 2> operator()(Array<T, 2> a, Array<T, 2> b) const {
    return {a[0] + b[0], a[1] + b[1]};
  }
};

struct Max {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

template <class T>
__device__ __forceinline__ T of_partner(T value, int distance) {
  return shuffle_xor(value, distance);
}

template <class T>
__device__ __forceinline__ Array<T, 2> of_partner(Array<T, 2> values, int distance) {
  return {shuffle_xor(values[0], distance), shuffle_xor(values[1], distance)};
}

// Over each run of `lanes` neighbours: a power of two, or anything from kShuffleLanes on to mean that many.
struct OverLanes {
  unsigned lanes;

  template <class T, class Combine>
  __device__ __forceinline__ T operator()(T value, T /*identity*/, Combine combine) const {
    if (lanes >= kShuffleLanes) {
#pragma unroll
      for (int distance = 1; distance < kShuffleLanes; distance *= 2)
        value = combine(value, of_partner(value, distance));
    } else {
#pragma unroll 1
      for (unsigned distance = 1; distance < lanes; distance *= 2)
        value = combine(value, of_partner(value, distance));
    }
    return value;
  }
};

// Over a team, the blockDim.x threads that share a row: either a power of two up to kShuffleLanes, or a
// multiple of that. Nothing guards the shared memory, so a kernel that uses one Combine again counts `turn`
// up.
struct OverTeam {
  unsigned turn = 0;
  unsigned team = 0;  // in the block

  template <class T, class Combine>
  __device__ __forceinline__ T operator()(T value, T identity, Combine combine) const {
    value = OverLanes{blockDim.x}(value, identity, combine);
    if (blockDim.x <= kShuffleLanes) return value;

    __shared__ T of_turns[2][kLargestBlock / kShuffleLanes];
    const unsigned groups = blockDim.x / kShuffleLanes, lane = threadIdx.x % kShuffleLanes;
    T* const partials = of_turns[turn % 2] + team * groups;
    if (lane == 0) partials[threadIdx.x / kShuffleLanes] = value;
    __syncthreads();
    return OverLanes{kShuffleLanes}(lane < groups ? partials[lane] : identity, identity, combine);
  }
};

// The smallest team with that many threads.
inline int team_for(int64_t threads) {
  if (threads > kShuffleLanes) return ceil_div<int64_t>(threads, kWaveLanes) * kWaveLanes;
  int team = 1;
  while (team < threads) team *= 2;
  return team;
}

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
