// Arithmetic for formulas that are written once and run on GPU scalars, CPU vectors and whole tensors alike.
#pragma once

#include "core/portable.h"

namespace infini {

inline constexpr double kLog2E = 1.4426950408889634;

// Provides functions of a value type V. Specialised in gpu/math.h, cpu/math.h and binding/formula.h.
// where_above(x, bound, then, otherwise) is `x > bound ? then : otherwise`, so a NaN takes `otherwise`.
template <class V>
struct Math;

// What a kernel's Math<V> builds from its own exp2 and reciprocal.
template <class V>
struct KernelMath {
  static INFINI_INLINE V constant(double value) { return V(value); }

  static INFINI_INLINE V exp(V x) { return Math<V>::exp2(x * V(kLog2E)); }

  static INFINI_INLINE V sigmoid(V x) { return Math<V>::reciprocal(V(1) + Math<V>::exp2(x * V(-kLog2E))); }
};

}  // namespace infini
