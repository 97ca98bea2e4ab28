// Chooses between the kernels of rope_and_cache_.
#include "gpu/launch.h"
#include "ops/rope_cache/gpu_chunked.h"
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

template <class T>
void launch(void (*kernel)(RopeCacheArgs<T>), const Params& params, int group_heads, int64_t lanes,
            GpuTarget target) {
  const auto norm = Norm<Acc<T>>::of(params.norm, params.parts[Params::kQ].channels);
  HeadDeal::for_each(params, group_heads, lanes, [&](const HeadDeal& deal, uint32_t blocks, dim3 block) {
    gpu::launch(kernel, blocks, block, target,
                RopeCacheArgs<T>{params, norm, deal, gpu::Runs::of(block.y, block.x, group_heads)});
  });
}

template <class T, int kWidth>
void run_chunked(const Params& params, int64_t channels, GpuTarget target) {
  launch(params.pairing == Pairing::kHalves ? rope_cache_kernel<T, Pairing::kHalves, kWidth>
                                            : rope_cache_kernel<T, Pairing::kInterleaved, kWidth>,
         params, kGroupHeads, std::min<int64_t>(ceil_div<int64_t>(channels, 2 * kWidth), gpu::kShuffleLanes),
         target);
}

template <class T>
void rope_and_cache(const Params& params, GpuTarget target) {
  constexpr int kFull = gpu::kFullWidth<T>;
  int64_t channels = 0, heads = 0;
  for (const Projection& part : params.parts)
    channels = std::max<int64_t>(channels, part.channels), heads = std::max<int64_t>(heads, part.count);
  const Width<T> width = width_for_heads<T>(params);
  const int64_t lanes = channels / width.value();

  // With fewer than four chunks, a half of a head is too short for the memory's sectors.
  if (suits_full_chunks<T>(params, width) && lanes > 6 && lanes <= 2 * gpu::kShuffleLanes)
    return run_chunked<T, kFull>(params, channels, target);
  if (width.value() == 1 || lanes < 2 || lanes > HeadDeal::kThreads || heads > INT32_MAX / 2)
    return run_chunked<T, 1>(params, channels, target);
  gpu::visit_power_of_two<kFull / 2>(width.value() / 2, [&](auto pairs) {
    constexpr int kWidth = 2 * decltype(pairs)::value;
    launch(staged_rope_cache_kernel<T, kWidth>, params, kStagedHeads<T, kWidth>, lanes, target);
  });
}

}  // namespace

void run_kernel(const RopeCacheParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype,
                   [&](auto tag) { rope_and_cache<typename decltype(tag)::type>(params, target); });
}

}  // namespace infini
