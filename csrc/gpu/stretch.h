// Adjacent elements at any address. Some lanes move them as aligned packs and an edge.
#pragma once

#include "gpu/row_share.h"

namespace infini::gpu {

// The threads that share a stretch.
struct Lanes {
  unsigned own = threadIdx.x, count = blockDim.x;
};

// Indices count from the pack boundary before the first element, so that they also serve for a copy in shared
// memory whose packs are aligned alike.
template <class T, int kWidth = kFullWidth<T>>
struct Stretch {
  static constexpr int kFewestLanes = 2 * kWidth;  // enough for each element of the edge to have one

  T* origin;
  int begin, end;
  Lanes lanes;

  static __device__ __forceinline__ Stretch of(T* first, int count, Lanes lanes = {}) {
    const auto address = reinterpret_cast<uintptr_t>(first);
    const int begin = address / sizeof(T) % kWidth;
    T* origin = reinterpret_cast<T*>(address & -(kWidth * sizeof(T)));
    forget_origin(origin);  // or each use would work it out anew
    return {origin, begin, begin + count, lanes};
  }

  __device__ __forceinline__ int count() const { return end - begin; }

  // Calls visit(index) for each of the thread's packs.
  template <class Visit>
  __device__ __forceinline__ void for_packs(Visit visit) const {
    const Body<int> packs = body();
#pragma unroll 1
    for (int i = packs.begin + lanes.own * kWidth; i < packs.end; i += lanes.count * kWidth) visit(i);
  }

  // Likewise, if it has an element of the edge.
  template <class Visit>
  __device__ __forceinline__ void for_edge(Visit visit) const {
    const int i = body().beside_packs(begin + lanes.own);
    if (i < end) visit(i);
  }

  // A line for each thread, of the stretch that lies `further` on.
  __device__ __forceinline__ void prefetch(int64_t further) const {
    const int i = begin + lanes.own * (kLineBytes / sizeof(T));
    if (i < end) gpu::prefetch(origin + further + i);
  }

 private:
  __device__ __forceinline__ Body<int> body() const {
    const int first_pack = (begin + kWidth - 1) & -kWidth;
    return {first_pack, max(first_pack, end & -kWidth)};
  }
};

}  // namespace infini::gpu
