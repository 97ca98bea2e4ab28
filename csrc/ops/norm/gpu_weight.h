// An RMSNorm's weight on the GPU.
#pragma once

#include "gpu/math.h"
#include "gpu/pack_width.h"
#include "ops/norm/arithmetic.h"

namespace infini {

template <class T, int kFull>
void must_suit_weight(gpu::PackWidth<kFull>& width, const NormWeight& weight) {
  width.template must_align<T>(weight.values);
  width.must_be_dense(weight.stride);
}

// The kWidth elements from `column` on. Unless kSuits, the weight need not be dense or aligned there.
template <class T, int kWidth, bool kSuits = true>
__device__ __forceinline__ gpu::Pack<Acc<T>, kWidth> load_weights(const NormWeight& weight, int64_t column) {
  using Result = gpu::Pack<Acc<T>, kWidth>;
  return weight.values.visit_present<T>([&](const auto* all) {
    using Packed = gpu::Pack<std::decay_t<decltype(*all)>, kWidth>;
    const auto* const first = all + (kSuits && kWidth > 1 ? column : column * weight.stride);
    if (kSuits || (weight.stride == 1 && Packed::is_aligned(first))) return Result::of(Packed::load(first));
    return Result::rounded(
        gpu::each_of<kWidth>([&](int i) { return gpu::load_one(first + i * weight.stride); }));
  });
}

}  // namespace infini
