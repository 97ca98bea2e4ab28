// Adjacent elements at any address. The threads along a block's x move them as aligned packs and an edge.
#pragma once

#include "gpu/row_share.h"

namespace infini::gpu {

// Indices count from the pack boundary before the first element, so that they also serve for a copy in shared
// memory whose packs are aligned alike.
template <class T, int kWidth = kFullWidth<T>>
struct Stretch {
  static constexpr int kLongestEdge = 2 * (kWidth - 1);  // there must be a thread for each

  T* origin;
  int begin, end;

  static __device__ __forceinline__ Stretch of(T* first, int count) {
    const auto address = reinterpret_cast<uintptr_t>(first);
    const int begin = address / sizeof(T) % kWidth;
    T* origin = reinterpret_cast<T*>(address & -(kWidth * sizeof(T)));
    forget_origin(origin);  // or each use would work it out anew
    return {origin, begin, begin + count};
  }

  __device__ __forceinline__ int count() const { return end - begin; }

  // Calls visit(index) for each of the thread's packs.
  template <class Visit>
  __device__ __forceinline__ void for_packs(Visit visit) const {
    const Body<int> packs = body();
#pragma unroll 1
    for (int i = packs.begin + threadIdx.x * kWidth; i < packs.end; i += blockDim.x * kWidth) visit(i);
  }

  // Likewise, if it has an element of the edge.
  template <class Visit>
  __device__ __forceinline__ void for_edge(Visit visit) const {
    const Body<int> packs = body();
    const int early = begin + threadIdx.x, i = early < packs.begin ? early : early + packs.end - packs.begin;
    if (i < end) visit(i);
  }

  // A line for each thread, of the stretch that lies `further` on.
  __device__ __forceinline__ void prefetch(int64_t further) const {
    const int i = begin + threadIdx.x * (kLineBytes / sizeof(T));
    if (i < end) gpu::prefetch(origin + further + i);
  }

 private:
  __device__ __forceinline__ Body<int> body() const {
    const int first_pack = (begin + kWidth - 1) & -kWidth;
    return {first_pack, max(first_pack, end & -kWidth)};
  }
};

}  // namespace infini::gpu
