// The GPU's side of core/math.h.
#pragma once

#include "core/math.h"
#include "gpu/vendor.h"

namespace infini {

template <class V>
struct ScalarMath : KernelMath<V> {
  static __device__ __forceinline__ V abs(V x) { return ::fabs(x); }
  static __device__ __forceinline__ V erf(V x) { return ::erf(x); }
  static __device__ __forceinline__ V tanh(V x) { return ::tanh(x); }  // the hardware's has only 11 bits
  static __device__ __forceinline__ V where_above(V x, V bound, V then, V otherwise) {
    return x > bound ? then : otherwise;
  }
  static __device__ __forceinline__ V zero_where_zero(V x, V otherwise) { return x == 0 ? 0 : otherwise; }
};

template <>
struct Math<float> : ScalarMath<float> {
  static __device__ __forceinline__ float exp2(float x) { return gpu::fast_exp2(x); }
  static __device__ __forceinline__ float rsqrt(float x) { return ::rsqrtf(x); }
  static __device__ __forceinline__ float reciprocal(float x) { return gpu::fast_reciprocal(x); }
};

template <>
struct Math<double> : ScalarMath<double> {
  static __device__ __forceinline__ double exp2(double x) { return ::exp2(x); }
  static __device__ __forceinline__ double rsqrt(double x) { return ::rsqrt(x); }
  static __device__ __forceinline__ double reciprocal(double x) { return 1 / x; }
};

}  // namespace infini
