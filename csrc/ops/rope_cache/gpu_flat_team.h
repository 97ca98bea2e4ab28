// A team's heads in the flat kernel, and their way into its shared memory and out again.
#pragma once

#include "ops/rope_cache/gpu_flat_cache.h"
#include "ops/rope_cache/gpu_flat_plan.h"

namespace infini {

// `p` is always the index of a part. Unless kHasGaps, the heads of each input are adjacent.
template <class T, bool kHasGaps>
class FlatTeam {
  static constexpr int kParts = RopeCacheParams::kParts;
  using Packed = gpu::Pack<T, gpu::kFullWidth<T>>;
  using One = gpu::Pack<T, 1>;
  using Stretch = gpu::Stretch<T>;

  const RopeCacheParams& params_;
  const FlatPlan& plan_;
  char* shared_;

 public:
  const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t token = plan_.slices.divide(index), slice = index - token * plan_.slices.value;
  Array<Stretch, kParts> own;  // as if the heads lay a pitch apart

  __device__ __forceinline__ FlatTeam(const RopeCacheParams& params, const FlatPlan& plan)
      : params_(params), plan_(plan) {
    own = gpu::each_of<kParts>([&](int p) {
      const Projection& part = params.parts[p];
      const int heads = max(0, min(plan.heads[p], static_cast<int>(part.count - first_head(p))));
      const auto skipped = first_head(p) * head_stride(p);
      T* const first = static_cast<T*>(part.heads.data) + token * part.token_stride + skipped;
      return Stretch::of(first, heads * pitch(p));
    });
    uint32_t offset = threadIdx.y * plan.team_bytes;
    gpu::forget_origin(offset);  // or each use would work it out anew
    shared_ = gpu::shared_memory<char>() + offset;
  }

  // It has the indices of own[p].
  __device__ __forceinline__ T* copy_of(int p) const {
    return reinterpret_cast<T*>(shared_ + plan_.copy_at[p]);
  }
  __device__ __forceinline__ SharedHeads<T> copied_heads(int p) const {
    return {copy_of(p) + own[p].begin, own[p].count(), static_cast<int>(params_.parts[p].channels), pitch(p)};
  }
  __device__ __forceinline__ int pitch(int p) const {
    return kHasGaps ? plan_.pitches[p] : params_.parts[p].channels;
  }
  // Of q's heads, then of k's.
  __device__ __forceinline__ Acc<T>* inverses() const { return reinterpret_cast<Acc<T>*>(shared_); }

  __device__ __forceinline__ void prefetch(uint32_t tokens_later) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      const int64_t further = tokens_later * params_.parts[p].token_stride;
      for_each_stretch(p, [&](Stretch input, T*) { input.prefetch(further); });
    }
  }

  // Calls meanwhile() while the loads are under way.
  template <class Meanwhile>
  __device__ __forceinline__ void copy_in(Meanwhile meanwhile) const {
    One edges[kParts];  // with gaps there are too many to hold
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      for_each_stretch(p, [&](Stretch input, T* copy) {
        input.for_packs([&](int i) {
          gpu::start_copy(reinterpret_cast<const Packed*>(input.origin + i),
                          reinterpret_cast<Packed*>(copy + i));
        });
        if (!kHasGaps) input.for_edge([&](int i) { edges[p] = One::load(input.origin + i); });
      });
    }
    meanwhile();
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      for_each_stretch(p, [&](Stretch input, T* copy) {
        input.for_edge([&](int i) { (kHasGaps ? One::load(input.origin + i) : edges[p]).store(copy + i); });
      });
    }
    gpu::await_copies();
  }

  __device__ __forceinline__ void copy_back(int p) const {
    for_each_stretch(p, [&](Stretch input, const T* copy) {
      input.for_packs([&](int i) { Packed::load(copy + i).store(input.origin + i); });
      input.for_edge([&](int i) { One::load(copy + i).store(input.origin + i); });
    });
  }

  __device__ __forceinline__ void cache(int p, PagedSlot slot, float scale) const {
    const PagedCache& to = params_.parts[p].cache;
    const int64_t offset = to.offset_of(token, slot) + first_head(p) * to.heads.head_stride;
    copy_to_cache(copied_heads(p), to, offset, scale);
  }

 private:
  __device__ __forceinline__ uint32_t first_head(int p) const { return slice * plan_.heads[p]; }

  // A token's adjacent heads fit 32 bits.
  __device__ __forceinline__ std::conditional_t<kHasGaps, int64_t, uint32_t> head_stride(int p) const {
    return kHasGaps ? params_.parts[p].heads.head_stride : params_.parts[p].channels;
  }

  // Calls visit(a stretch of the input, its copy with the same indices) for each that the thread helps to
  // move.
  template <class Visit>
  __device__ __forceinline__ void for_each_stretch(int p, Visit visit) const {
    if (!kHasGaps) return visit(own[p], copy_of(p));
    copied_heads(p).for_each_run(head_stride(p), [&](T* run, int count, int64_t at, gpu::Lanes lanes) {
      const Stretch input = Stretch::of(own[p].origin + own[p].begin + at, count, lanes);
      visit(input, run - input.begin);
    });
  }
};

}  // namespace infini
