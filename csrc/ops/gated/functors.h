// The gated activations, as elementwise functors (see core/map.h).
#pragma once

#include "core/math.h"

namespace infini {

struct SwiGLU {
  static constexpr int kOutputs = 1, kInputs = 2;

  template <class V>
  INFINI_INLINE Array<V, 1> operator()(V up, V gate) const {
    return {up * (gate * Math<V>::sigmoid(gate))};
  }
};

// Gives the gradients of up and gate.
struct SwiGLUBackward {
  static constexpr int kOutputs = 2, kInputs = 3;

  template <class V>
  INFINI_INLINE Array<V, 2> operator()(V grad, V up, V gate) const {
    const V sigmoid = Math<V>::sigmoid(gate), silu = gate * sigmoid;
    const V slope = sigmoid + silu * (Math<V>::constant(1) - sigmoid);
    return {grad * silu, grad * (up * slope)};
  }
};

}  // namespace infini
