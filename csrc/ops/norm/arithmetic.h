// RMSNorm's arithmetic, for the GPU, the CPU and the formulas.
#pragma once

#include "core/dtype.h"
#include "core/math.h"

namespace infini {

struct NormOptions {
  double eps;
  double weight_offset;
};

struct NormWeight {
  Side values;
  int64_t stride = 0;
};

// A is the type in which the options are kept.
template <class A>
struct Norm {
  A eps;
  A weight_offset;
  A per_column;

  static Norm of(NormOptions options, int64_t columns) {
    return {static_cast<A>(options.eps), static_cast<A>(options.weight_offset),
            static_cast<A>(1.0 / columns)};
  }

  template <class V>
  INFINI_INLINE V gain(V weight) const {
    return weight + Math<V>::constant(weight_offset);
  }

  template <class V>
  INFINI_INLINE V inverse_rms(V sum_of_squares) const {
    return Math<V>::rsqrt(sum_of_squares * Math<V>::constant(per_column) + Math<V>::constant(eps));
  }

  template <class V>
  INFINI_INLINE V normed(V x, V inverse_rms, V weight) const {
    return x * inverse_rms * gain(weight);
  }
};

// What the gradients need to know of a row.
template <class V>
struct NormSlope {
  V inverse_rms;
  V along_x;  // the part of grad * gain that would only stretch the row, which normalising undoes

  // The sums are those of x * x and of x * grad * gain.
  template <class A>
  INFINI_INLINE NormSlope(const Norm<A>& norm, V squares, V products)
      : inverse_rms(norm.inverse_rms(squares)),
        along_x(products * Math<V>::constant(norm.per_column) * inverse_rms * inverse_rms) {}

  INFINI_INLINE V of_x(V grad, V x, V gain) const { return (grad * gain - x * along_x) * inverse_rms; }
  INFINI_INLINE V of_weight(V grad, V x) const { return grad * (x * inverse_rms); }
};

}  // namespace infini
