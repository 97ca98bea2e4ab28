#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/math.h"
#include "core/rows.h"
#include "core/target.h"

namespace infini {

// How inputs become weights. The row's maximum is subtracted before the scale's magnitude is applied, or
// large inputs would lose digits or overflow; only its sign must come first, since it decides which is the
// maximum.
template <class A>
struct Logits {
  A sign;
  A log2_scale;  // positive and finite, so that a difference of -inf or 0 stays one

  static Logits scaled_by(double scale) {
    using Limits = std::numeric_limits<A>;
    const double magnitude = std::clamp<double>(std::abs(scale) * kLog2E, Limits::min(), Limits::max());
    return {static_cast<A>((scale > 0) - (scale < 0)), static_cast<A>(magnitude)};
  }

  // Maxima start here and not at -inf, so that a row with nothing left gets weights of 0 and not NaN.
  static constexpr A kLowest = std::numeric_limits<A>::lowest();
  static constexpr A kHidden = -std::numeric_limits<A>::infinity();

  template <class V>
  INFINI_INLINE V logit(V x) const {
    return x * V(sign);
  }

  template <class V>
  INFINI_INLINE V weight(V logit, V max) const {
    return Math<V>::exp2((logit - max) * V(log2_scale));
  }
};

// `mean` is the row's sum of y * grad.
template <class V, class Scale>
INFINI_INLINE V softmax_gradient(V grad, V y, V mean, Scale scale) {
  return y * ((grad - mean) * scale);
}

struct SoftmaxParams {
  Rows<2> rows;  // y, x
  double scale;
};

template <Isa isa>
void run_kernel(const SoftmaxParams& params, CpuTarget<isa>);
void run_kernel(const SoftmaxParams& params, GpuTarget target);

struct SoftmaxBackwardParams {
  Rows<3> rows;  // grad_x, grad, y
  double scale;
};

template <Isa isa>
void run_kernel(const SoftmaxBackwardParams& params, CpuTarget<isa>);
void run_kernel(const SoftmaxBackwardParams& params, GpuTarget target);

}  // namespace infini
