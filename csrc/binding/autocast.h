// Brings together the dtypes that autocast mixed. It never lowers precision.
#pragma once

#include "binding/operator.h"

namespace infini {

// Two floating tensors in the dtype that holds both. Others are left for `check` to refuse.
inline TensorPair promoted(const Tensor& a, const Tensor& b) {
  const auto is_ours = [](const Tensor& x) { return x.is_floating_point() && x.itemsize() > 1; };
  if (!is_ours(a) || !is_ours(b)) return {a, b};
  const auto dtype = c10::promoteTypes(a.scalar_type(), b.scalar_type());
  return {a.to(dtype), b.to(dtype)};
}

// A side input in the dtype of `x` or in float32, if widening it does that.
inline Tensor usable_beside(const Tensor& side, const Tensor& x) {
  return side.dtype() != x.dtype() && at::isReducedFloatingType(side.scalar_type()) ? side.to(at::kFloat)
                                                                                    : side;
}

}  // namespace infini
