// The gated activations, as elementwise functors (see core/map.h).
#pragma once

#include "core/math.h"

namespace infini {

struct SwiGLU {
  static constexpr int kOutputs = 1, kInputs = 2;

  template <class V>
  INFINI_INLINE Array<V, 1> operator()(V up, V gate) const {
    return {up * (gate * sigmoid(gate))};
  }
};

}  // namespace infini
