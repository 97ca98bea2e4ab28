// An RMSNorm's weight on the GPU.
#pragma once

#include "gpu/math.h"
#include "gpu/pack_width.h"
#include "gpu/row_share.h"
#include "ops/norm/arithmetic.h"

namespace infini {

template <class T, int kFull>
void must_suit_weight(gpu::PackWidth<kFull>& width, const NormWeight& weight) {
  width.template must_align<T>(weight.values);
  width.must_be_dense(weight.stride);
}

// The kWidth elements from `column` on. The weight need not be dense or aligned there.
template <class T, int kWidth, bool kIsOftenAskew = false>
__device__ __forceinline__ gpu::Pack<Acc<T>, kWidth> load_weights(const NormWeight& weight, int64_t column) {
  using Result = gpu::Pack<Acc<T>, kWidth>;
  return weight.values.visit_present<T>([&](const auto* all) {
    using Packed = gpu::Pack<std::decay_t<decltype(*all)>, kWidth>;
    const auto* const first = all + column * weight.stride;
    if (kWidth == 1 || (weight.stride == 1 && Packed::is_aligned(first)))
      return Result::of(Packed::load(first));
    if constexpr (kIsOftenAskew && kWidth == 8 && sizeof(*all) == sizeof(float)) {
      if (weight.stride == 1) return gpu::load_askew<kWidth, 1>(first, 0, [](int) { return true; })[0];
    }
    return Result::rounded(
        gpu::each_of<kWidth>([&](int i) { return gpu::load_one(first + i * weight.stride); }));
  });
}

template <class OfPacks, class OfEdge>
struct KeptWeights {
  OfPacks of_packs;
  OfEdge of_edge;
};

// A walking thread's weights. Held is x's type T if the weight is known to have it, or else Acc<T>. Without
// an edge, they must suit its packs.
template <class T, class Held, class Walk>
__device__ __forceinline__ auto load_kept_weights(const NormWeight& weight, const Walk& walk) {
  constexpr int kWidth = Walk::PackShare::kWidth, kPacks = Walk::PackShare::kPacks;
  constexpr int kEdges = Walk::EdgeShare::kPacks;
  const auto load_from = [&](const auto* all) {
    using Weight = std::decay_t<decltype(*all)>;
    using Packed = gpu::Pack<Weight, kWidth>;
    const gpu::Place place = walk.of_packs, edge = walk.of_edge;
    const auto of_edge = gpu::each_of<kEdges>([&](int p) {
      return gpu::Pack<Weight, 1>::load_unaligned(all + edge.column_of(p) * weight.stride, edge.has(p));
    });
    const auto has = [&](int p) { return place.has(p); };
    const auto aligned = [&](int p) { return has(p) ? Packed::load(all + place.column_of(p)) : Packed{}; };
    const auto strided = [&](int p) {
      return Packed::load_unaligned(all + place.column_of(p) * weight.stride, has(p), weight.stride);
    };
    const auto dense = [&] {
      // Short rows share a wave, whose teams would take load_askew's branches for floats in turn.
      if constexpr (Walk::kIsShort && std::is_same_v<Weight, float>) {
        return gpu::each_of<kPacks>(
            [&](int p) { return Packed::load_unaligned(all + place.column_of(p), has(p)); });
      } else {
        return gpu::load_askew<kWidth, kPacks>(all + place.column, place.step, has);
      }
    };
    const auto of_packs = kWidth > 1 && !Walk::kHasEdge      ? gpu::each_of<kPacks>(aligned)
                          : kWidth > 1 && weight.stride == 1 ? dense()
                                                             : gpu::each_of<kPacks>(strided);
    return KeptWeights<Array<gpu::Pack<Held, kWidth>, kPacks>, Array<gpu::Pack<Acc<T>, 1>, kEdges>>{
        gpu::each_of<kPacks>([&](int p) { return gpu::Pack<Held, kWidth>::of(of_packs[p]); }),
        gpu::each_of<kEdges>([&](int p) { return gpu::Pack<Acc<T>, 1>::of(of_edge[p]); })};
  };
  if constexpr (std::is_same_v<Held, Acc<T>>) {
    return weight.values.visit_present<T>(load_from);
  } else {
    return load_from(static_cast<const T*>(weight.values.data));
  }
}

// The first row's team asks alone, since many requests for one line are slow.
template <class T, class Walk>
__device__ __forceinline__ void prefetch_weights(const NormWeight& weight, const Walk& walk) {
  if (walk.row > 0) return;
  weight.values.visit_present<T>([&](const auto* all) {
    const auto request = [&](gpu::Place place, int p) {
      if (place.has(p)) gpu::prefetch(all + place.column_of(p) * weight.stride);
    };
#pragma unroll
    for (int p = 0; p < Walk::PackShare::kPacks; ++p) request(walk.of_packs, p);
    if (Walk::kHasEdge) request(walk.of_edge, 0);
  });
}

}  // namespace infini
