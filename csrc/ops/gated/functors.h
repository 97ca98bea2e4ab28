// The gated activations, as elementwise functors (see core/map.h).
#pragma once

#include "core/math.h"

namespace infini {

// The activation of a gate g is g * share(g), with a share between 0 and 1. slope(g, share(g)) is its
// derivative.
struct Silu {
  template <class V>
  INFINI_INLINE V share(V g) const {
    return Math<V>::sigmoid(g);
  }

  template <class V>
  INFINI_INLINE V slope(V g, V share) const {
    return share + g * share * (Math<V>::constant(1) - share);
  }
};

struct Swish {
  double alpha;

  template <class V>
  INFINI_INLINE V share(V g) const {
    return Silu{}.share(g * Math<V>::constant(alpha));
  }

  template <class V>
  INFINI_INLINE V slope(V g, V share) const {
    return Silu{}.slope(g * Math<V>::constant(alpha), share);
  }
};

struct Gelu {
  static constexpr double kSqrtHalf = 0.70710678118654752, kPeakDensity = 0.39894228040143268;

  template <class V>
  INFINI_INLINE V share(V g) const {
    using M = Math<V>;
    return M::erf(g * M::constant(kSqrtHalf)) * M::constant(0.5) + M::constant(0.5);
  }

  template <class V>
  INFINI_INLINE V slope(V g, V share) const {
    using M = Math<V>;
    return share + g * M::exp(g * g * M::constant(-0.5)) * M::constant(kPeakDensity);
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel in the tail.
struct TanhGelu {
  static constexpr double kLinear = 1.5957691216057307, kCubic = 0.044715 * kLinear;  // 2 sqrt(2 / pi)

  template <class V>
  INFINI_INLINE V share(V g) const {
    using M = Math<V>;
    return M::sigmoid(g * (square(g) * M::constant(kCubic) + M::constant(kLinear)));
  }

  template <class V>
  INFINI_INLINE V slope(V g, V share) const {
    using M = Math<V>;
    const V inner_slope = square(g) * M::constant(3 * kCubic) + M::constant(kLinear);
    return share + g * share * (M::constant(1) - share) * inner_slope;
  }

  // Capped where the share is long since 0 or 1, so that no overflow makes the slope NaN.
  template <class V>
  static INFINI_INLINE V square(V g) {
    const V square = g * g;
    return Math<V>::where_above(square, 1e4, 1e4, square);
  }
};

template <class Activation>
struct Glu {
  static constexpr int kOutputs = 1, kInputs = 2;

  Activation activation;

  template <class V>
  INFINI_INLINE Array<V, 1> operator()(V up, V gate) const {
    return {up * (gate * activation.share(gate))};
  }

  template <class V>
  INFINI_INLINE Array<V, 2> gradients(V grad, V up, V gate) const {
    const V share = activation.share(gate);
    return {grad * (gate * share), grad * (up * activation.slope(gate, share))};
  }
};

// SwiGLU with its options. As with torch.clamp, a value at the limit still gets its gradient.
struct ClampedSwiGlu {
  static constexpr int kOutputs = 1, kInputs = 2;

  Glu<Swish> glu;
  double limit;
  double up_bias;

  template <class V>
  INFINI_INLINE Array<V, 1> operator()(V up, V gate) const {
    return glu(shifted(up), capped(gate));
  }

  template <class V>
  INFINI_INLINE Array<V, 2> gradients(V grad, V up, V gate) const {
    using M = Math<V>;
    const auto inner = glu.gradients(grad, shifted(up), capped(gate));
    return {M::where_above(-up, limit, 0, M::where_above(up, limit, 0, inner[0])),
            M::where_above(gate, limit, 0, inner[1])};
  }

  template <class V>
  INFINI_INLINE V capped(V x) const {
    return Math<V>::where_above(x, limit, limit, x);
  }

  template <class V>
  INFINI_INLINE V shifted(V up) const {
    return Math<V>::constant(up_bias) - capped(-capped(up));
  }
};

// Gives the gradients of up and gate.
template <class Forward>
struct Backward {
  static constexpr int kOutputs = 2, kInputs = 3;

  Forward forward;

  template <class V>
  INFINI_INLINE Array<V, 2> operator()(V grad, V up, V gate) const {
    return forward.gradients(grad, up, gate);
  }
};

}  // namespace infini
