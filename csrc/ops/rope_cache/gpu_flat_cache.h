// From the flat kernel's shared memory to a cache, which is aligned in its own way.
#pragma once

#include "gpu/stretch.h"
#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_flat_heads.h"

namespace infini {

// pack_from(elements, width) makes a pack of the cache's type.
template <class T, class Cached, class PackFrom>
__device__ __forceinline__ void gather_stretch(const T* first, int count, Cached* place, PackFrom pack_from,
                                               gpu::Lanes lanes = {}) {
  constexpr int kWidth = gpu::kFullWidth<T>;
  const auto to = gpu::Stretch<Cached, kWidth>::of(place, count);
  const T* const from = first - to.begin;
  const auto copy = [&](int i, auto width) { pack_from(from + i, width).store(to.origin + i); };
  to.for_packs([&](int i) { copy(i, std::integral_constant<int, kWidth>{}); }, lanes);
  to.for_edge([&](int i) { copy(i, std::integral_constant<int, 1>{}); }, lanes);
}

// Where the heads lie apart, as in a head-major cache, the team splits into crews that each take one.
template <class T, class Cached, class PackFrom>
__device__ __forceinline__ void gather_heads(AdjacentHeads<T> heads, Cached* place, int64_t head_stride,
                                             PackFrom pack_from) {
  if (head_stride == heads.channels || heads.elements <= heads.channels)
    return gather_stretch(heads.first, heads.elements, place, pack_from);

  constexpr unsigned kInCrew = gpu::Stretch<T>::kFewestLanes;
  const unsigned crews = blockDim.x / kInCrew, crew = threadIdx.x / kInCrew;
  if (crew >= crews) return;
#pragma unroll 1
  for (int head = crew; head * heads.channels < heads.elements; head += crews) {
    gather_stretch(heads.first + head * heads.channels, heads.channels, place + head * head_stride, pack_from,
                   {threadIdx.x % kInCrew, kInCrew});
  }
}

template <class T>
__device__ __forceinline__ void copy_to_cache(AdjacentHeads<T> heads, const PagedCache& cache, int64_t offset,
                                              float scale) {
  const auto copy = [&](auto* all, auto pack_from) {
    gather_heads(heads, all + offset, cache.heads.head_stride, pack_from);
  };
  if (!cache.is_float8) {
    return copy(static_cast<T*>(cache.heads.data), [](const T* from, auto width) {
      return gpu::Pack<T, decltype(width)::value>::load_unaligned(from, true);
    });
  }
  const DivisionBy<Acc<T>> divide(scale);
  copy(static_cast<gpu::Float8*>(cache.heads.data), [&](const T* from, auto width) {
    return divide.template to_float8s<decltype(width)::value>([&](int i) { return gpu::load_one(from + i); });
  });
}

}  // namespace infini
