// What all kernels of rope_and_cache_ read beside the heads. Most of it has to wait for another load, so it
// is prefetched.
#pragma once

#include "ops/rope/gpu_chunk.h"
#include "ops/rope_cache/params.h"

namespace infini {

// A token's slot and angles. Index holds any valid slot or position.
template <class T, class Index>
struct TokenSides {
  const RopeCacheParams& params;
  const Index token;
  int64_t slot, position;  // from load() on

  __device__ __forceinline__ void prefetch(Index pair) const {
    gpu::prefetch(params.slots.address(token * params.slots_stride));
    if (pair < params.angles.pairs) columns(has_wide_tables() ? sizeof(float) : sizeof(T), pair).prefetch();
  }

  __device__ __forceinline__ void load() {
    slot = params.slots[token * params.slots_stride];
    position = params.angles.position_at(token * params.position_stride);
  }

  __device__ __forceinline__ bool is_padding() const { return slot < 0; }
  __device__ __forceinline__ bool has_slot() const {
    return static_cast<uint64_t>(slot) < static_cast<uint64_t>(params.capacity);
  }
  __device__ __forceinline__ bool has_angles() const { return has_slot() && params.angles.has_row(position); }
  __device__ __forceinline__ PagedSlot paged_slot() const { return params.paged(static_cast<Index>(slot)); }

  // Returns use(the token's AngleRow, from `pair` on).
  template <class Use>
  __device__ __forceinline__ auto with_angles(Index pair, Use use) const {
    const auto from = [&](auto table) {
      return use(columns(sizeof(table), pair).template row<decltype(table)>(static_cast<Index>(position)));
    };
    return has_wide_tables() ? from(float{}) : from(T{});
  }

 private:
  __device__ __forceinline__ bool has_wide_tables() const { return params.table_dtype == DType::kFloat32; }

  __device__ __forceinline__ AngleColumns columns(int bytes, Index pair) const {
    return AngleColumns(params.angles, bytes, token * params.position_stride, token * params.sin_stride,
                        token * params.cos_stride, pair);
  }
};

__device__ __forceinline__ float scale_of(const PagedCache& cache) { return cache.scale ? *cache.scale : 1; }

// For one team only, since many requests for one line are slow.
template <class T, class Channels>
__device__ __forceinline__ void prefetch_scale_and_weights(const Projection& part, const Channels& own) {
  if (part.cache.scale) gpu::prefetch(part.cache.scale);
  part.weight.values.visit_floats<T>([&](const auto* all) {
#pragma unroll
    for (auto channel : own) {
      if (channel < part.channels) gpu::prefetch(all + channel * part.weight.stride);
    }
  });
}

}  // namespace infini
