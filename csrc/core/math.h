// Arithmetic for formulas that are written once and run on GPU scalars and CPU vectors alike.
#pragma once

#include "core/portable.h"

namespace infini {

inline constexpr double kLog2E = 1.4426950408889634;

// Provides exp2 and reciprocal for a value type V. Specialised in gpu/math.h and cpu/math.h.
template <class V>
struct Math;

template <class V>
INFINI_INLINE V sigmoid(V x) {
  return Math<V>::reciprocal(V(1) + Math<V>::exp2(x * V(-kLog2E)));
}

}  // namespace infini
