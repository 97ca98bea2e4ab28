// For an operator's formula: whole tensors as the values of the arithmetic in core/math.h.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include "core/math.h"

namespace infini {

template <>
struct Math<at::Tensor> {
  static double constant(double value) { return value; }
  static at::Tensor erf(const at::Tensor& x) { return x.erf(); }
  static at::Tensor exp(const at::Tensor& x) { return x.exp(); }
  static at::Tensor rsqrt(const at::Tensor& x) { return x.rsqrt(); }
  static at::Tensor sigmoid(const at::Tensor& x) { return x.sigmoid(); }
  static at::Tensor where_above(const at::Tensor& x, double bound, double then, const at::Tensor& otherwise) {
    return otherwise.masked_fill(x > bound, then);
  }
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
