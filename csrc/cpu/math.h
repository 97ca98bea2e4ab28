// The CPU's side of core/math.h.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include "core/math.h"

namespace infini {

template <class T>
struct Math<at::vec::Vectorized<T>> : KernelMath<at::vec::Vectorized<T>> {
  using V = at::vec::Vectorized<T>;

  static INFINI_INLINE V reciprocal(V x) { return V(1) / x; }
  static INFINI_INLINE V rsqrt(V x) { return x.rsqrt(); }
  static INFINI_INLINE V abs(V x) { return x.abs(); }
  static INFINI_INLINE V tanh(V x) { return x.tanh(); }
  static INFINI_INLINE V where_above(V x, T bound, T then, V otherwise) {
    return V::blendv(otherwise, V(then), x > V(bound));
  }
  static INFINI_INLINE V zero_where_zero(V x, V otherwise) { return V::blendv(otherwise, V(0), x == V(0)); }

  // For float, Abramowitz and Stegun's 7.1.26, good to 1.5e-7 absolute. ATen's has a library call inside.
  static INFINI_INLINE V erf(V x) {
    if constexpr (std::is_same_v<T, double>) {
      return x.erf();
    } else {
      const V t = reciprocal(at::vec::fmadd(x.abs(), V(0.3275911f), V(1)));
      V sum(1.061405429f);
      for (float coefficient : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) {
        sum = at::vec::fmadd(sum, t, V(coefficient));
      }
      return (V(1) - sum * t * Math::exp(-x * x)) ^ (x & V(-0.0f));
    }
  }

  // ATen's exp2 is a library call that would take most of a kernel's time, and its inline variants lose NaN
  // and infinity. For float, this one is good to 2e-7, and gives 0 below 2^-126.5 and infinity above 2^127.5.
  static INFINI_INLINE V exp2(V x) {
    if constexpr (std::is_same_v<T, double>) {
      return x.exp2();
    } else {
      // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
      const V shifter(0x1.8p23f + 127);
      x = at::vec::clamp(x, V(-127), V(128));
      const V shifted = x + shifter, fraction = x - (shifted - shifter);
      const V whole =
          at::vec::cast<float>(at::vec::cast<int32_t>(shifted) << at::vec::Vectorized<int32_t>(23));

      V power(1.32647273e-3f);  // a minimax polynomial for 2^fraction on [-0.5, 0.5]
      for (float coefficient : {9.67151299e-3f, 5.55073358e-2f, 2.40222424e-1f, 6.93147004e-1f, 1.0f}) {
        power = at::vec::fmadd(power, fraction, V(coefficient));
      }
      return power * whole;
    }
  }
};

}  // namespace infini
