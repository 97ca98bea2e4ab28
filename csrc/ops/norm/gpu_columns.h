// What a thread of RMSNorm's backward keeps and computes for its columns.
#pragma once

#include "gpu/reduce.h"
#include "gpu/row_share.h"
#include "ops/norm/params.h"

namespace infini {

// Held is the type in which it keeps the weights. Unless kMayAdd, the sum has no gradient of its own.
template <class Share, class Held, bool kMayAdd>
struct Columns {
  using Params = NormBackwardParams;
  using A = typename Share::A;
  using T = typename Share::template Element<Params::kGrad>;
  using Sum = typename Share::template Element<Params::kSum>;
  template <class Element>
  using Packs = typename Share::template Packs<Element>;
  static constexpr int kWidth = Share::kWidth, kPacks = Share::kPacks;

  Packs<T> grad, loading_grad;
  Packs<Sum> x, loading_x, grad_sum;
  Packs<Held> weights;
  Array<A, kWidth> gains[kPacks];
  Array<A, kWidth> grad_weight[kPacks]{};

  // Read again for each row, they would cost a twentieth of the time.
  template <bool kIsAligned, class Weight>
  __device__ __forceinline__ void keep_weights(const Weight* all, int64_t stride, gpu::Place place) {
    using Packed = gpu::Pack<Weight, kWidth>;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if constexpr (kIsAligned) {
        weights[p] = weights[p].of(place.has(p) ? Packed::load(all + place.column_of(p)) : Packed{});
      } else {
        weights[p] =
            weights[p].of(Packed::load_unaligned(all + place.column_of(p) * stride, place.has(p), stride));
      }
    }
  }

  __device__ __forceinline__ void keep_gains(const Norm<A>& norm) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      gains[p] = gpu::each_of<kWidth>([&](int i) { return norm.gain(weights[p][i]); });
  }

  // Narrow weights leave registers for grad_sum.
  __device__ __forceinline__ A gain(const Norm<A>& norm, int p, int i) const {
    return kMayAdd && !std::is_same_v<Held, A> ? norm.gain(weights[p][i]) : gains[p][i];
  }

  __device__ __forceinline__ void load(const Share& share) {
    loading_grad = share.template load<Params::kGrad>();
    loading_x = share.template load<Params::kSum>();
  }

  // Turns to the row that was loaded last.
  __device__ __forceinline__ void begin(const Share& share, bool has_grad_sum) {
    grad = loading_grad, x = loading_x;
    grad_sum = has_grad_sum ? share.template load<Params::kGradSum>() : Packs<Sum>{};
  }

  // As NormSlope takes them.
  __device__ __forceinline__ void add_to(Array<A, 2>& sums, const Norm<A>& norm, const Share& share) const {
    share.for_each_visible([&](int p) {
      Array<A, 2> of_pack{};
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        of_pack[0] += A(x[p][i]) * x[p][i];
        of_pack[1] += grad[p][i] * gain(norm, p, i) * x[p][i];
      }
      sums = gpu::Add{}(sums, of_pack);
    });
  }

  __device__ __forceinline__ void write(const NormSlope<A>& slope, const Norm<A>& norm, const Share& share) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) weights[p].stay_packed(), grad[p].stay_packed(), x[p].stay_packed();
    share.for_each_visible([&](int p) {
      const auto grad_x = gpu::each_of<kWidth>([&](int i) {
        grad_weight[p][i] += slope.of_weight(grad[p][i], x[p][i]);
        const A of_norm = slope.of_x(grad[p][i], x[p][i], gain(norm, p, i));
        return kMayAdd ? of_norm + grad_sum[p][i] : of_norm;
      });
      share.template store_pack<Params::kGradX>(p, grad_x);
      if constexpr (!std::is_same_v<T, Sum>) share.template store_pack<Params::kGradResidual>(p, grad_x);
    });
  }
};

}  // namespace infini
