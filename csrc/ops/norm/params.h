// What the RMSNorm kernels take. "The sum" is what is normalised: x + residual, or x alone.
#pragma once

#include <functional>

#include "core/rows.h"
#include "core/target.h"
#include "ops/norm/arithmetic.h"

namespace infini {

template <bool kAdds>
struct NormParams {
  using Rows = infini::Rows<kAdds ? 4 : 2>;
  static constexpr int kY = 0, kSum = 1, kX = kAdds ? 2 : 1, kResidual = 3;

  Rows rows;
  DType sum_dtype;
  NormWeight weight;
  NormOptions options;
};

template <bool kAdds, Isa isa>
void run_kernel(const NormParams<kAdds>& params, CpuTarget<isa>);
template <bool kAdds>
void run_kernel(const NormParams<kAdds>& params, GpuTarget target);

struct NormBackwardParams {
  using Rows = infini::Rows<5>;
  // kGradResidual is used only where the sum is float32 and x is not. Otherwise kGradX serves both.
  enum Operand { kGradX, kGradResidual, kGrad, kGradSum, kSum };

  // The most rows that are added up one after another, which bounds the rounding error of grad_weight.
  static constexpr int64_t kLongestRun = 256;

  Rows rows;
  DType sum_dtype;
  bool has_grad_sum;
  NormWeight weight;
  NormOptions options;
  DType weight_dtype;
  void* grad_weight;                           // dense; null if it is not wanted
  std::function<void*(int64_t bytes)> borrow;  // memory that lasts until the kernels have run
};

template <Isa isa>
void run_kernel(const NormBackwardParams& params, CpuTarget<isa>);
void run_kernel(const NormBackwardParams& params, GpuTarget target);

}  // namespace infini
