// The GPU's side of core/math.h.
#pragma once

#include "core/math.h"
#include "gpu/vendor.h"

namespace infini {

template <>
struct Math<float> : KernelMath<float> {
  static __device__ __forceinline__ float exp2(float x) { return gpu::fast_exp2(x); }
  static __device__ __forceinline__ float reciprocal(float x) { return gpu::fast_reciprocal(x); }
};

template <>
struct Math<double> : KernelMath<double> {
  static __device__ __forceinline__ double exp2(double x) { return ::exp2(x); }
  static __device__ __forceinline__ double reciprocal(double x) { return 1 / x; }
};

}  // namespace infini
