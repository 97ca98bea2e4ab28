// A team's heads in the flat kernel, and their way into its shared memory and out again.
#pragma once

#include "ops/rope_cache/gpu_flat_cache.h"
#include "ops/rope_cache/gpu_flat_plan.h"

namespace infini {

// `p` is always the index of a part.
template <class T>
class FlatTeam {
  static constexpr int kParts = RopeCacheParams::kParts;
  using Packed = gpu::Pack<T, gpu::kFullWidth<T>>;
  using One = gpu::Pack<T, 1>;

  const RopeCacheParams& params_;
  const FlatPlan& plan_;
  char* shared_;

 public:
  const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t token = plan_.slices.divide(index), slice = index - token * plan_.slices.value;
  Array<gpu::Stretch<T>, kParts> own;

  __device__ __forceinline__ FlatTeam(const RopeCacheParams& params, const FlatPlan& plan)
      : params_(params), plan_(plan) {
    own = gpu::each_of<kParts>([&](int p) {
      const Projection& part = params.parts[p];
      const int heads = max(0, min(plan.heads[p], static_cast<int>(part.count - first_head(p))));
      const uint32_t skipped = first_head(p) * static_cast<uint32_t>(part.channels);
      T* const first = static_cast<T*>(part.heads.data) + token * part.token_stride + skipped;
      return gpu::Stretch<T>::of(first, heads * part.channels);
    });
    uint32_t offset = threadIdx.y * plan.team_bytes;
    gpu::forget_origin(offset);  // or each use would work it out anew
    shared_ = gpu::shared_memory<char>() + offset;
  }

  // It has the indices of own[p].
  __device__ __forceinline__ T* copy_of(int p) const {
    return reinterpret_cast<T*>(shared_ + plan_.copy_at[p]);
  }
  __device__ __forceinline__ AdjacentHeads<T> copied_heads(int p) const {
    return {copy_of(p) + own[p].begin, own[p].count(), static_cast<int>(params_.parts[p].channels)};
  }
  // Of q's heads, then of k's.
  __device__ __forceinline__ Acc<T>* inverses() const { return reinterpret_cast<Acc<T>*>(shared_); }

  __device__ __forceinline__ void prefetch(uint32_t tokens_later) const {
#pragma unroll
    for (int p = 0; p < kParts; ++p) own[p].prefetch(tokens_later * params_.parts[p].token_stride);
  }

  // Calls meanwhile() while the loads are under way.
  template <class Meanwhile>
  __device__ __forceinline__ void copy_in(Meanwhile meanwhile) const {
    One edges[kParts];
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      own[p].for_packs([&](int i) {
        gpu::start_copy(reinterpret_cast<const Packed*>(own[p].origin + i),
                        reinterpret_cast<Packed*>(copy_of(p) + i));
      });
      own[p].for_edge([&](int i) { edges[p] = One::load(own[p].origin + i); });
    }
    meanwhile();
#pragma unroll
    for (int p = 0; p < kParts; ++p) own[p].for_edge([&](int i) { edges[p].store(copy_of(p) + i); });
    gpu::await_copies();
  }

  __device__ __forceinline__ void copy_back(int p) const {
    own[p].for_packs([&](int i) { Packed::load(copy_of(p) + i).store(own[p].origin + i); });
    own[p].for_edge([&](int i) { One::load(copy_of(p) + i).store(own[p].origin + i); });
  }

  __device__ __forceinline__ void cache(int p, PagedSlot slot, float scale) const {
    const PagedCache& to = params_.parts[p].cache;
    const int64_t offset = to.offset_of(token, slot) + first_head(p) * to.heads.head_stride;
    copy_to_cache(copied_heads(p), to, offset, scale);
  }

 private:
  __device__ __forceinline__ uint32_t first_head(int p) const { return slice * plan_.heads[p]; }
};

}  // namespace infini
