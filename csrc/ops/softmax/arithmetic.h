// Softmax's arithmetic, for the GPU and the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/math.h"

namespace infini {

struct Scaling {
  double scale;
  double softcap = 0;      // 0 for none
  bool is_biased = false;  // by an additive mask
};

// How inputs become weights. Logits are counted in `unit`, which is applied only once the row's maximum is
// subtracted, or large inputs would lose digits or overflow. An additive mask forces a unit of 1.
template <class A>
struct Logits {
  bool is_capped;
  bool is_cap_low;  // enough for roughly_capped
  A cap_slope;      // what tanh's argument is for an input of 1
  A gain;
  A log2_unit;  // positive and finite, so that a difference of -inf or 0 stays one
  double unit;

  static Logits of(Scaling scaling) {
    using Limits = std::numeric_limits<A>;
    const bool is_capped = scaling.softcap != 0;
    const double factor = is_capped ? scaling.softcap : scaling.scale;
    const double unit = scaling.is_biased ? 1 : std::abs(factor);
    return {is_capped,
            scaling.softcap <= 128,
            static_cast<A>(is_capped ? scaling.scale / scaling.softcap : 0),
            static_cast<A>(factor == 0 ? 0 : factor / unit),
            static_cast<A>(std::clamp<double>(unit * kLog2E, Limits::min(), Limits::max())),
            unit};
  }

  // Maxima start here and not at -inf, so that a row with nothing left gets weights of 0 and not NaN.
  static constexpr A kLowest = std::numeric_limits<A>::lowest();
  static constexpr A kHidden = -std::numeric_limits<A>::infinity();

  template <class V>
  INFINI_INLINE V capped(V x) const {
    return Math<V>::tanh(x * V(cap_slope));
  }

  // A third of the work. It errs by up to 4e-7 even near 0, which a low cap keeps far below a 16-bit result's
  // last place.
  template <class V>
  INFINI_INLINE V roughly_capped(V x) const {
    return V(1) - V(2) * Math<V>::reciprocal(V(1) + Math<V>::exp2(x * V(cap_slope * A(2 * kLog2E))));
  }

  template <class V>
  INFINI_INLINE V logit(V x) const {
    return x * V(gain);
  }

  // A bias of -inf removes the column, whatever it holds.
  template <class V>
  INFINI_INLINE V logit(V x, V bias) const {
    return Math<V>::where_above(-bias, -kLowest, kHidden, logit(x) + bias);
  }

  template <class V>
  static INFINI_INLINE V bias_of_bool(V keeps) {
    return Math<V>::where_above(keeps, 0, 0, V(kHidden));
  }

  template <class V>
  INFINI_INLINE V weight(V logit, V max) const {
    return Math<V>::exp2((logit - max) * V(log2_unit));
  }

  // The logarithm of a sink's weight. The sink is not counted in `unit`, so this difference can cancel, and
  // needs the wider type. An infinite sink gives NaN, as an infinite column does.
  INFINI_INLINE A log2_sink_weight(A sink, A max) const {
    return sink == -kHidden ? NAN
                            : static_cast<A>(fma(-static_cast<double>(max), unit, double{sink}) * kLog2E);
  }

  // The derivative of tanh in `capped`, in a form that does not cancel where it saturates.
  template <class V>
  INFINI_INLINE V cap_derivative(V x) const {
    const V decay = Math<V>::exp2(Math<V>::abs(x * V(cap_slope)) * V(-2 * kLog2E));
    const V share = Math<V>::reciprocal(V(1) + decay);
    return V(4) * decay * share * share;
  }
};

// `mean` is the row's sum of y * grad.
template <class V, class Scale>
INFINI_INLINE V softmax_gradient(V grad, V y, V mean, Scale scale) {
  return y * ((grad - mean) * scale);
}

// The sink's probability. It is kept for backward, since 1 minus the rounded outputs would be mostly noise.
template <class A>
INFINI_INLINE A sink_share(A sink_weight, A sum_of_columns) {
  return sum_of_columns == 0 ? 0 : 1 / (1 + sum_of_columns / sink_weight);
}

// Backward knows a column that an option removed by its output of 0, and so never reads the mask.
template <bool kHasOptions, class V>
INFINI_INLINE V unless_removed(V y, V value) {
  return kHasOptions ? Math<V>::zero_where_zero(y, value) : value;
}

}  // namespace infini
