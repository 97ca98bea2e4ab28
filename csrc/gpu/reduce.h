// Reductions among threads. Each gives all its threads the result, combined in a fixed order. Every thread of
// the block must make the call.
#pragma once

#include "core/portable.h"
#include "gpu/device.h"
#include "gpu/pack.h"
#include "gpu/vendor.h"

namespace infini::gpu {

struct Add {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }

  template <class T, int N>
  __device__ __forceinline__ Array<T, N> operator()(Array<T, N> a, Array<T, N> b) const {
    return each_of<N>([&](int i) { return a[i] + b[i]; });
  }
};

// Never of NaN.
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

template <class T, int N>
__device__ __forceinline__ Array<T, N> of_partner(Array<T, N> values, int distance) {
  return each_of<N>([&](int i) { return shuffle_xor(values[i], distance); });
}

template <class T>
__device__ T lane_max(T);  // only a vendor with kHasLaneMax has one

template <int kLanes, class T, class Combine>
__device__ __forceinline__ T over_neighbours(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2)
    value = combine(value, of_partner(value, distance));
  return value;
}

// Over each run of `lanes` neighbours: a power of two, or anything from kShuffleLanes on to mean that many.
struct OverLanes {
  unsigned lanes;

  template <class T, class Combine>
  __device__ __forceinline__ T operator()(T value, Combine combine) const {
    if (lanes >= kShuffleLanes) {
      if constexpr (kHasLaneMax && std::is_same_v<Combine, Max> && sizeof(T) == 4) {
        value = lane_max(value);
      } else {
        value = over_neighbours<kShuffleLanes>(value, combine);
      }
    } else {
#pragma unroll 1
      for (unsigned distance = 1; distance < lanes; distance *= 2)
        value = combine(value, of_partner(value, distance));
    }
    return value;
  }
};

// Over up to kShuffleLanes values in shared memory.
template <class T, class Reduce>
__device__ __forceinline__ T over_shared(const T* values, unsigned count, T identity, Reduce reduce) {
  const unsigned lane = threadIdx.x % kShuffleLanes;
  return reduce(lane < count ? values[lane] : identity, OverLanes{kShuffleLanes});
}

// Over a team, the blockDim.x threads that share a row: either a power of two up to kShuffleLanes, or a
// multiple of that. reduce(value, OverLanes) may take several rounds of shuffles; the team meets only once.
// Nothing guards the shared memory, so a kernel that reduces again counts `turn` up.
template <class T, class Reduce>
__device__ __forceinline__ T over_team(T value, T identity, Reduce reduce, unsigned team_in_block = 0,
                                       unsigned turn = 0) {
  value = reduce(value, OverLanes{blockDim.x});
  if (blockDim.x <= kShuffleLanes) return value;

  __shared__ T of_turns[2][kLargestBlock / kShuffleLanes];
  const unsigned groups = blockDim.x / kShuffleLanes;
  T* const partials = of_turns[turn % 2] + team_in_block * groups;
  if (threadIdx.x % kShuffleLanes == 0) partials[threadIdx.x / kShuffleLanes] = value;
  __syncthreads();
  return over_shared(partials, groups, identity, reduce);
}

// The sum over a team of any size up to kShuffleLanes, in a block of as many as fit kThreads, a power of two.
// Nothing guards the shared memory against a second call.
template <int kThreads, class T>
__device__ __forceinline__ T sum_of_small_team(T own) {
  if (blockDim.x * blockDim.y == kThreads) return OverLanes{blockDim.x}(own, Add{});

  __shared__ T of_block[kThreads];
  T* const of_team = of_block + threadIdx.y * blockDim.x;
  of_team[threadIdx.x] = own;
  __syncthreads();
  T sum = of_team[0];
#pragma unroll 1
  for (unsigned lane = 1; lane < blockDim.x; ++lane) sum = Add{}(sum, of_team[lane]);
  return sum;
}

// Spares a kernel that has only one size of team the instructions for the others.
__device__ __forceinline__ void assume_team(unsigned threads) {
  const unsigned actual = blockDim.x;
  __builtin_assume(actual == threads);
}

// The smallest team with that many threads.
inline int team_for(int64_t threads) {
  if (threads > kShuffleLanes) return ceil_div<int64_t>(threads, kWaveLanes) * kWaveLanes;
  int team = 1;
  while (team < threads) team *= 2;
  return team;
}

// Two, since a block may be a turn ahead of another.
__device__ __forceinline__ Inbox& inbox_for(unsigned turn) {
  __shared__ Inbox inboxes[2];
  return inboxes[turn % 2];
}

// A kernel that reduces over its cluster starts with this.
__device__ __forceinline__ void join_cluster() {
  if (threadIdx.x == 0) inbox_for(0).open(), inbox_for(1).open();
  Cluster::arrive();
}

// Over a cluster whose blocks are one team each. `value` comes from over_team, in the same turn. Or each run
// of kShuffleLanes is one of a block's `senders`, and `value` is over that.
template <class T, class Reduce>
__device__ __forceinline__ T over_cluster(T value, T identity, Reduce reduce, unsigned turn = 0,
                                          unsigned senders = 1) {
  constexpr int kWords = sizeof(T) / sizeof(uint32_t);
  __shared__ T of_turns[2][kShuffleLanes];
  T* const partials = of_turns[turn % 2];
  Inbox& inbox = inbox_for(turn);
  const unsigned sender = threadIdx.x / kShuffleLanes, receiver = threadIdx.x % kShuffleLanes;

  if (turn == 0) Cluster::wait();  // until all have joined
  if (threadIdx.x == 0) inbox.expect(Cluster::size() * senders * sizeof(T));
  if (sender < senders && receiver < Cluster::size()) {
    const auto words = same_bits<Array<uint32_t, kWords>>(value);
    uint32_t* const place = reinterpret_cast<uint32_t*>(partials + Cluster::rank() * senders + sender);
#pragma unroll
    for (int w = 0; w < kWords; ++w) inbox.send(words[w], place + w, receiver);
  }
  inbox.wait(turn / 2);
  return over_shared(partials, Cluster::size() * senders, identity, reduce);
}

// The sum over a team, and over its cluster if it has one, for a kernel that makes one every turn.
template <class T>
__device__ __forceinline__ T sum_of_row(T own, bool is_clustered, unsigned turn) {
  const auto add_up = [](T value, OverLanes over_lanes) { return over_lanes(value, Add{}); };
  // In a small cluster, the team need not meet first.
  const unsigned runs = blockDim.x / kShuffleLanes;
  const bool all_send = is_clustered && Cluster::size() * runs <= kShuffleLanes;
  const T sum =
      all_send ? over_neighbours<kShuffleLanes>(own, Add{}) : over_team(own, T{}, add_up, threadIdx.y, turn);
  return is_clustered ? over_cluster(sum, T{}, add_up, turn, all_send ? runs : 1) : sum;
}

}  // namespace infini::gpu
