// Chooses between the kernels of rope_and_cache_.
#include "gpu/launch.h"
#include "ops/rope_cache/gpu_chunked.h"
#include "ops/rope_cache/gpu_flat.h"
#include "ops/rope_cache/gpu_staged.h"

namespace infini {
namespace {

using Params = RopeCacheParams;

template <class T>
using Width = gpu::PackWidth<gpu::kFullWidth<T>>;

template <class T>
Width<T> width_for_heads(const Params& params) {
  Width<T> width;
  width.must_be_dense(params.angles.sin.column_stride);
  width.must_be_dense(params.angles.cos.column_stride);
  for (const Projection& part : params.parts) {
    must_suit_heads<T>(width, part.heads);
    for (int64_t count : {part.token_stride, part.channels, part.cache.page_stride, part.cache.slot_stride,
                          part.cache.token_stride})
      width.must_divide(count);
    if (!part.cache.heads.data) continue;
    part.cache.is_float8 ? must_suit_heads<gpu::Float8>(width, part.cache.heads)
                         : must_suit_heads<T>(width, part.cache.heads);
  }
  return width;
}

// A chunk's angles and weights move in packs too.
template <class T>
bool suits_full_chunks(const Params& params, Width<T> width) {
  visit_same_or_float<T>(params.table_dtype, [&](auto tag) {
    must_suit_angles<typename decltype(tag)::type>(width, params.angles);
  });
  width.must_divide(params.sin_stride);
  width.must_divide(params.cos_stride);
  for (const Projection& part : params.parts) {
    if (part.is_normed()) must_suit_weight<T>(width, part.weight);
  }
  return width.is_full();
}

template <class T, int kWidth>
void run_chunked(const Params& params, int64_t channels, GpuTarget target) {
  const auto kernel = params.pairing == Pairing::kHalves
                          ? rope_cache_kernel<T, Pairing::kHalves, kWidth>
                          : rope_cache_kernel<T, Pairing::kInterleaved, kWidth>;
  const int64_t chunks = ceil_div<int64_t>(channels, 2 * kWidth);
  HeadDeal::for_each(params, chunks, [&](const HeadDeal& deal, uint32_t blocks, dim3 block) {
    gpu::launch(kernel, blocks, block, target, ChunkedArgs<T>::of(params, deal));
  });
}

template <class T, int kWidth>
void run_staged(const Params& params, int lanes, GpuTarget target) {
  const auto plan = StagedPlan::of<T, kWidth>(params, lanes, gpu::device_limits(target.device));
  constexpr size_t kBytesOfLane = Stage<Acc<T>, kWidth, kStagedHeads<T, kWidth>>::kBytesOfLane;
  static_assert(StagedPlan::kMostThreads * kBytesOfLane <= gpu::kMostSharedBytes);
  const size_t shared_bytes = lanes * plan.teams * kBytesOfLane;
  gpu::launch(staged_rope_cache_kernel<T, kWidth>, plan.blocks, dim3(lanes, plan.teams), target,
              StagedArgs<T>::of(params, plan), /*cluster=*/1, shared_bytes);
}

// `width` is that of the packs which the call would otherwise take.
template <class T>
bool prefers_flat(const Params& params, int width) {
  const bool is_large = params.tokens * params.elements_in_token() > 1 << 20;
  // Between gaps it moves one head after another, so it starts late, and pays for each head's edges.
  if (params.has_gaps()) return width == 1 && is_large && params.parts[Params::kQ].channels >= 32;
  // The narrowest packs take too many instructions for a large call, but start sooner.
  return width == 1 || (is_large && width * sizeof(T) <= 4);
}

// Returns false, and does nothing, if the call does not suit it.
template <class T>
bool run_flat(const Params& params, GpuTarget target) {
  const auto plan = FlatPlan::of<T>(params, gpu::device_limits(target.device));
  if (!plan) return false;
  const auto kernel = params.has_gaps() ? flat_rope_cache_kernel<T, true> : flat_rope_cache_kernel<T, false>;
  gpu::launch(kernel, plan->blocks, dim3(plan->lanes, plan->teams), target,
              FlatCacheArgs<T>::of(params, *plan), /*cluster=*/1, plan->teams * plan->team_bytes);
  return true;
}

template <class T>
void rope_and_cache(const Params& params, GpuTarget target) {
  constexpr int kFull = gpu::kFullWidth<T>;
  const int64_t channels =
      std::max<int64_t>(params.parts[Params::kQ].channels, params.parts[Params::kV].channels);
  const Width<T> width = width_for_heads<T>(params);
  const int64_t lanes = channels / width.value();

  // Chunks store the halves of a head apart, which is slow where those are short or share a sector.
  const bool splits_sectors =
      params.pairing == Pairing::kHalves && params.angles.pairs * sizeof(T) % gpu::kSectorBytes != 0;
  if (suits_full_chunks<T>(params, width) && !splits_sectors && lanes > 6 && lanes <= 2 * gpu::kShuffleLanes)
    return run_chunked<T, kFull>(params, channels, target);

  const bool suits_stage = width.value() > 1 && StagedPlan::suits(params, lanes);
  if constexpr (sizeof(T) < 8) {  // float64's elements are wide enough
    if (prefers_flat<T>(params, suits_stage ? width.value() : 1) && run_flat<T>(params, target)) return;
  }
  if (!suits_stage) return run_chunked<T, 1>(params, channels, target);
  gpu::visit_power_of_two<kFull / 2>(width.value() / 2, [&](auto pairs) {
    run_staged<T, 2 * decltype(pairs)::value>(params, lanes, target);
  });
}

}  // namespace

void run_kernel(const RopeCacheParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype,
                   [&](auto tag) { rope_and_cache<typename decltype(tag)::type>(params, target); });
}

}  // namespace infini
