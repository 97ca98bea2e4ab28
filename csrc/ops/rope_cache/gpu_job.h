// What both kernels of rope_and_cache_ do for a team's group of heads, beside the norm and the rotation.
#pragma once

#include "gpu/run_sums.h"
#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_deal.h"

namespace infini {

template <class T>
struct RopeCacheArgs {
  RopeCacheParams params;
  Norm<Acc<T>> norm;
  HeadDeal deal;
  gpu::Runs teams;
};

// Padding, and a team past the last, get no heads rather than leaving, since their lanes take part in
// shuffles and barriers.
template <class T>
struct HeadJob {
  using A = Acc<T>;

  const RopeCacheParams& params;
  const HeadDeal& deal;
  const HeadDeal::Place place = deal.own();
  const Projection& part = params.parts[place.part];
  const bool is_v = place.part == RopeCacheParams::kV;
  const bool exists = place.token < params.tokens && place.group < place.groups;
  const int64_t token = exists ? place.token : 0;
  const bool has_wide_tables = params.table_dtype == DType::kFloat32;
  int64_t slot, position;  // from load_sides() on
  float scale;

  __device__ __forceinline__ AngleColumns columns_of(int64_t token, int64_t pair) const {
    return AngleColumns(params.angles, has_wide_tables ? sizeof(float) : sizeof(T),
                        token * params.position_stride, token * params.sin_stride, token * params.cos_stride,
                        pair);
  }

  // Most loads have to wait for another, so they are asked for ahead. A team of v has no angles of its own,
  // and asks for those of a token whose blocks have yet to start.
  template <class Packs>
  __device__ __forceinline__ void prefetch_sides(const Packs& own, int64_t pair) const {
    const int64_t wanted = is_v ? token + deal.early_tokens : token;
    if (wanted < params.tokens && (is_v || token < deal.early_tokens)) {
      gpu::prefetch(params.slots.address(wanted * params.slots_stride));
      if (pair < params.angles.pairs) columns_of(wanted, pair).prefetch();
    }

    if (place.token > 0 || place.group > 0) return;  // many requests for one line are slow
    if (part.cache.scale) gpu::prefetch(part.cache.scale);
    part.weight.values.template visit_floats<T>([&](const auto* all) {
#pragma unroll
      for (auto channel : own.channel) {
        if (channel < part.channels) gpu::prefetch(all + channel * part.weight.stride);
      }
    });
  }

  __device__ __forceinline__ void load_sides() {
    slot = params.slots[token * params.slots_stride];
    position = params.angles.position_at(token * params.position_stride);
    scale = part.cache.scale ? *part.cache.scale : 1;
  }

  __device__ __forceinline__ bool has_angles() const {
    return slot < params.capacity && params.angles.has_row(position);
  }

  // Calls visit(a value of the tables' type).
  template <class Visit>
  __device__ __forceinline__ auto visit_tables(Visit visit) const {
    return has_wide_tables ? visit(float{}) : visit(T{});
  }

  template <class Packs>
  __device__ __forceinline__ void cache(const Packs& own, int64_t first_head, int head_step = 1) const {
    if (part.cache.heads.data && slot < params.capacity)
      store_in_cache(own, part.cache, scale, params.offset_of(part.cache, token, slot), first_head,
                     head_step);
  }
};

template <class T, int kWidth, int kHeads, int kPacks>
__device__ __forceinline__ auto squares_of(const HeadPacks<T, kWidth, kHeads, kPacks>& own) {
  return gpu::each_of<kHeads>([&](int h) {
    Acc<T> squares = 0;  // packs that were not loaded are zeros
#pragma unroll
    for (const auto& pack : own.packs[h]) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) squares += pack[i] * pack[i];
    }
    return squares;
  });
}

}  // namespace infini
