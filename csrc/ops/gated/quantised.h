// What the kernels of silu_and_mul_fp8 take, and how they scale a row.
#pragma once

#include "core/float8.h"
#include "core/rows.h"
#include "core/target.h"

namespace infini {

struct QuantisedGluParams {
  using Rows = infini::Rows<3, 1>;
  static constexpr int kValues = 0, kUp = 1, kGate = 2, kScale = Rows::kFirstSide;

  Rows rows;
  float* scales;
};

// For a row whose largest magnitude is `largest`.
struct RowScale {
  float largest;

  INFINI_INLINE float scale() const { return largest / kLargestFloat8; }

  // A row that is zero, or so near it that this would overflow, gets values of 0.
  INFINI_INLINE float inverse() const { return largest < 1e-35f ? 0 : kLargestFloat8 / largest; }
};

template <Isa isa>
void run_kernel(const QuantisedGluParams& params, CpuTarget<isa>);
void run_kernel(const QuantisedGluParams& params, GpuTarget target);

}  // namespace infini
