// What a thread of RMSNorm's backward keeps and computes for its columns.
#pragma once

#include "gpu/reduce.h"
#include "gpu/row_share.h"
#include "ops/norm/params.h"

namespace infini {

// Held is the type in which it keeps the weights. Unless kMayAdd, the sum has no gradient of its own. Rows
// that are short share their sectors with others, and may have no second pack in a whole wave. kAskew has a
// bit for each input that may lie at any distance from the packs.
template <class Share, class Held, bool kMayAdd, bool kIsShort, unsigned kAskew = 0>
struct Columns {
  using Params = NormBackwardParams;
  using A = typename Share::A;
  using T = typename Share::template Element<Params::kGrad>;
  using Sum = typename Share::template Element<Params::kSum>;
  template <class Element>
  using Packs = typename Share::template Packs<Element>;
  static constexpr int kWidth = Share::kWidth, kPacks = Share::kPacks;
  static constexpr bool kWidensOnce = !kMayAdd && !kIsShort && !kAskew && kWidth > 1;  // given registers

  template <int kOperand>
  using Loading = typename Share::template Loading<kOperand, (kAskew >> kOperand & 1)>;

  Loading<Params::kGrad> loading_grad;
  Loading<Params::kSum> loading_x;
  Loading<Params::kGradSum> loading_grad_sum{};
  Packs<T> grad;
  Packs<std::conditional_t<kWidensOnce, A, Sum>> x;
  Packs<Held> weights;
  Array<A, kWidth> gains[kPacks];
  Array<A, kWidth> grad_weight[kPacks]{};

  // Read again for each row, they would cost a twentieth of the time.
  __device__ __forceinline__ void keep(const Packs<Held>& own_weights, const Norm<A>& norm) {
    weights = own_weights;
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      gains[p] = gpu::each_of<kWidth>([&](int i) { return norm.gain(weights[p][i]); });
  }

  // Narrow weights leave registers for grad_sum.
  __device__ __forceinline__ A gain(const Norm<A>& norm, int p, int i) const {
    return kMayAdd && !std::is_same_v<Held, A> ? norm.gain(weights[p][i]) : gains[p][i];
  }

  __device__ __forceinline__ void load(const Share& share) {
    loading_grad = start_loading<Params::kGrad>(share);
    loading_x = start_loading<Params::kSum>(share);
  }

  // Turns to the row that was loaded last.
  __device__ __forceinline__ void begin(const Share& share, bool has_grad_sum) {
    grad = loading_grad;
    const Packs<Sum> loaded_x = loading_x;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      x[p] = x[p].of(loaded_x[p]);
      if constexpr (kWidensOnce) x[p].stay_wide();
    }
    if constexpr (kMayAdd) loading_grad_sum = start_loading<Params::kGradSum>(share.only_if(has_grad_sum));
  }

  // As NormSlope takes them. Packs that it lacks hold zeros.
  __device__ __forceinline__ void add_to(Array<A, 2>& sums, const Norm<A>& norm, const Share& share) const {
    gpu::unrolled_while<kPacks>([&](int p) {
      if ((kIsShort || kPacks > 2) && !share.sees(p)) return false;
      Array<A, 2> of_pack{};
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        of_pack[0] += A(x[p][i]) * x[p][i];
        of_pack[1] += grad[p][i] * gain(norm, p, i) * x[p][i];
      }
      sums = gpu::Add{}(sums, of_pack);
      return true;
    });
  }

  // A short row's result takes the place of grad, until write_held.
  __device__ __forceinline__ void write(const NormSlope<A>& slope, const Norm<A>& norm, const Share& share) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) weights[p].stay_packed(), grad[p].stay_packed(), x[p].stay_packed();
    const Packs<Sum> grad_sum = loading_grad_sum;
    share.for_each_visible([&](int p) {
      const auto grad_x = gpu::each_of<kWidth>([&](int i) {
        grad_weight[p][i] += slope.of_weight(grad[p][i], x[p][i]);
        const A of_norm = slope.of_x(grad[p][i], x[p][i], gain(norm, p, i));
        return kMayAdd ? of_norm + grad_sum[p][i] : of_norm;
      });
      grad[p] = grad[p].rounded(grad_x);
      if constexpr (!kIsShort) grad[p].store(share.template address<Params::kGradX>(p));
      if constexpr (!std::is_same_v<T, Sum>) share.template store_pack<Params::kGradResidual>(p, grad_x);
    });
  }

  // The parts of a sector are cheaper to store one right after the other.
  __device__ __forceinline__ void write_held(const Share& share) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {  // for_each_visible would branch between them
      if (kIsShort && share.sees(p)) grad[p].store(share.template address<Params::kGradX>(p));
    }
  }

 private:
  template <int kOperand>
  static __device__ __forceinline__ Loading<kOperand> start_loading(const Share& share) {
    return share.template load<kOperand, (kAskew >> kOperand & 1)>();
  }
};

}  // namespace infini
