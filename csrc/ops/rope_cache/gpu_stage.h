// The shared memory in which the lanes of a team exchange the channels of their heads.
#pragma once

#include "gpu/shared_memory.h"

namespace infini {

// Each lane has kWidth places for its channels and one for their squares. A place holds a number for each of
// the team's heads.
template <class A, int kWidth, int kHeads>
class Stage {
  using Piece = gpu::Pack<A, (kHeads < gpu::kFullWidth<A> ? kHeads : gpu::kFullWidth<A>)>;
  static constexpr int kInPlace = kHeads * sizeof(A) / sizeof(Piece);
  static constexpr int kInLane = (kWidth + 1) * kInPlace | 1;  // odd, to spread the lanes over the banks

 public:
  using OfHeads = Array<A, kHeads>;
  static constexpr int kBytesOfLane = kInLane * sizeof(Piece);

  struct Place {
    Piece* pieces;

    __device__ __forceinline__ OfHeads get() const {
      return same_bits<OfHeads>(gpu::each_of<kInPlace>([&](int k) { return pieces[k]; }));
    }
    __device__ __forceinline__ void put(const OfHeads& values) const {
      const auto split = same_bits<Array<Piece, kInPlace>>(values);
#pragma unroll
      for (int k = 0; k < kInPlace; ++k) pieces[k] = split[k];
    }
  };

  __device__ __forceinline__ explicit Stage(unsigned team)
      : of_team_(gpu::shared_memory<Piece>() + team * blockDim.x * kInLane) {}

  __device__ __forceinline__ Place of_lane(unsigned lane, unsigned i) const {
    return {of_team_ + lane * kInLane + i * kInPlace};
  }
  __device__ __forceinline__ Place of_channel(unsigned channel) const {
    return {of_team_ + channel * kInPlace + channel / kWidth * (kInLane - kWidth * kInPlace)};
  }
  __device__ __forceinline__ Place squares(unsigned lane) const { return of_lane(lane, kWidth); }
  __device__ __forceinline__ Place totals() const { return squares(0); }

  // Leaves finish(the sum of a head's squares) in each team's totals(). The block's last threads do it, since
  // they tend to have the fewest pairs.
  template <class Finish>
  static __device__ __forceinline__ void add_up_squares(Finish finish) {
    const unsigned from_end = blockDim.x * (blockDim.y - threadIdx.y) - 1 - threadIdx.x;
#pragma unroll 1
    for (unsigned head = from_end; head < blockDim.y * kHeads; head += blockDim.x * blockDim.y) {
      A* const terms = reinterpret_cast<A*>(Stage(head / kHeads).totals().pieces) + head % kHeads;
      A sum = 0;
#pragma unroll 4
      for (unsigned lane = 0; lane < blockDim.x; ++lane) sum += terms[lane * (kBytesOfLane / sizeof(A))];
      terms[0] = finish(sum);
    }
  }

 private:
  Piece* of_team_;
};

}  // namespace infini
