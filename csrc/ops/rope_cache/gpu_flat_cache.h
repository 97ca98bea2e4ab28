// From the flat kernel's shared memory to a cache, which is aligned in its own way.
#pragma once

#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_flat_heads.h"

namespace infini {

// pack_from(elements, width) makes a pack of the cache's type.
template <class T, class Cached, class PackFrom>
__device__ __forceinline__ void gather_stretch(const T* first, int count, Cached* place, PackFrom pack_from,
                                               gpu::Lanes lanes) {
  constexpr int kWidth = gpu::kFullWidth<T>;
  const auto to = gpu::Stretch<Cached, kWidth>::of(place, count, lanes);
  const T* const from = first - to.begin;
  const auto copy = [&](int i, auto width) { pack_from(from + i, width).store(to.origin + i); };
  to.for_packs([&](int i) { copy(i, std::integral_constant<int, kWidth>{}); });
  to.for_edge([&](int i) { copy(i, std::integral_constant<int, 1>{}); });
}

template <class T>
__device__ __forceinline__ void copy_to_cache(SharedHeads<T> heads, const PagedCache& cache, int64_t offset,
                                              float scale) {
  const auto copy = [&](auto* all, auto pack_from) {
    heads.for_each_run(cache.heads.head_stride, [&](const T* run, int count, int64_t at, gpu::Lanes lanes) {
      gather_stretch(run, count, all + offset + at, pack_from, lanes);
    });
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
