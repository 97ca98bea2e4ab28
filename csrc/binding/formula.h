// For an operator's formula: whole tensors as the values of the arithmetic in core/math.h.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include "core/math.h"

namespace infini {

template <>
struct Math<at::Tensor> {
  static at::Tensor sigmoid(const at::Tensor& x) { return x.sigmoid(); }
  static double constant(double value) { return value; }
};

// A tensor in the dtype that kernels compute in.
inline at::Tensor widened(const at::Tensor& tensor) {
  return tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
}

// A result as a kernel would return it for the input `model`.
inline at::Tensor rounded(const at::Tensor& result, const at::Tensor& model) {
  return result.to(model.scalar_type()).contiguous();
}

}  // namespace infini
