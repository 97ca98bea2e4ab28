// What the softmax kernels take. Plain causal softmax has kernels of its own, so that it pays for no option.
#pragma once

#include "core/rows.h"
#include "core/target.h"
#include "ops/softmax/arithmetic.h"

namespace infini {

template <bool kHasOptions>
struct SoftmaxParams {
  using Rows = infini::Rows<2, kHasOptions ? 3 : 0>;  // y, x
  static constexpr int kMask = Rows::kFirstSide, kSink = kMask + 1, kSinkShare = kMask + 2;

  Rows rows;
  Scaling scaling;
  Side mask{};
  int64_t mask_column_stride = 0;
  Side sinks{};
  void* sink_shares = nullptr;  // optional; one for each row, in the type of the arithmetic
};

template <bool kHasOptions, Isa isa>
void run_kernel(const SoftmaxParams<kHasOptions>& params, CpuTarget<isa>);
template <bool kHasOptions>
void run_kernel(const SoftmaxParams<kHasOptions>& params, GpuTarget target);

template <bool kHasOptions, bool kIsCapped = false>
struct SoftmaxBackwardParams {
  using Rows = infini::Rows<kIsCapped ? 4 : 3, kHasOptions ? 1 : 0>;  // grad_x, grad, y, and x if capped
  static constexpr int kMean = Rows::kFirstSide;

  Rows rows;
  Scaling scaling;
  void* means = nullptr;  // each row's sum of y * grad, in the type of the arithmetic
};

template <bool kHasOptions, bool kIsCapped, Isa isa>
void run_kernel(const SoftmaxBackwardParams<kHasOptions, kIsCapped>& params, CpuTarget<isa>);
template <bool kHasOptions, bool kIsCapped>
void run_kernel(const SoftmaxBackwardParams<kHasOptions, kIsCapped>& params, GpuTarget target);

}  // namespace infini
