// What the GPU kernels of rope_and_cache_ take. Those with few instructions to spare narrow its sizes and
// strides to 32 bits.
#pragma once

#include "gpu/vendor.h"
#include "ops/rope_cache/params.h"

namespace infini {

// The plan says which heads a team takes.
template <class T, class Plan>
struct CacheArgs {
  RopeCacheParams params;
  Norm<Acc<T>> norm;
  Plan plan;

  static CacheArgs of(const RopeCacheParams& params, const Plan& plan) {
    return {params, Norm<Acc<T>>::of(params.norm, params.parts[params.kQ].channels), plan};
  }
};

template <class T>
uint32_t tokens_within(int bytes, const RopeCacheParams& params) {
  return bytes / (params.elements_in_token() * sizeof(T));
}

template <class Params, class Visit>
INFINI_INLINE void for_each_size_and_stride(Params& params, Visit visit) {
  const auto visit_all = [&](auto&... numbers) { (visit(numbers), ...); };
  const auto visit_part = [&](auto& part) {
    visit_all(part.count, part.channels, part.token_stride, part.heads.head_stride, part.weight.stride,
              part.cache.page_stride, part.cache.slot_stride, part.cache.token_stride,
              part.cache.heads.head_stride);
  };
  visit_part(params.parts[params.kQ]), visit_part(params.parts[params.kK]),
      visit_part(params.parts[params.kV]);
  visit_all(params.tokens, params.position_stride, params.sin_stride, params.cos_stride, params.slots_stride,
            params.page_size, params.capacity, params.angles.pairs, params.angles.table_length,
            params.angles.sin.position_stride, params.angles.cos.position_stride);
}

inline bool can_be_narrowed(const RopeCacheParams& params) {
  bool fits = params.angles.sin.column_stride == 1 && params.angles.cos.column_stride == 1;
  for_each_size_and_stride(params, [&](int64_t number) { fits &= number <= UINT32_MAX; });
  return fits;
}

// The same parameters, in a form that tells the compiler what the host has made sure of. That saves most of
// the instructions for addresses.
__device__ __forceinline__ RopeCacheParams narrowed(RopeCacheParams params) {
  for_each_size_and_stride(params, [](int64_t& number) { number = static_cast<uint32_t>(number); });
  params.angles.sin.column_stride = params.angles.cos.column_stride = 1;
  params.angles.sin_sign = 1;
  return params;
}

}  // namespace infini
