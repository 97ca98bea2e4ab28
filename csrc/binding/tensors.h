// From validated tensors to the plain structs that kernels take.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/dtype.h"
#include "core/layout.h"

namespace infini {

inline DType dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kFloat:
      return DType::kFloat32;
    default:
      return DType::kFloat64;
  }
}

inline Integers integers_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr(), static_cast<uint8_t>(tensor.element_size()), tensor.is_signed()};
}

inline Side side_of(const at::Tensor& tensor, const at::Tensor& main) {
  using Type = Side::Type;
  const Type other = tensor.scalar_type() == at::kBool ? Type::kBool : Type::kFloat32;
  return {tensor.const_data_ptr(), tensor.dtype() == main.dtype() ? Type::kMain : other};
}

// Kernels keep inputs and outputs in one list. Asking for a mutable pointer would copy a lazily cloned input.
inline void* input_data(const at::Tensor& tensor) { return const_cast<void*>(tensor.const_data_ptr()); }

// 0 for a dimension of size 1, whose stride is arbitrary and might look like a misalignment.
inline int64_t step_of(const at::Tensor& tensor, int64_t dim) {
  return tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
}

// Tensors of one shape, outputs first.
template <int N>
struct Operands {
  Array<const at::Tensor*, N> tensors;

  Array<void*, N> data(int outputs) const {
    Array<void*, N> data;
    for (int k = 0; k < N; ++k)
      data[k] = k < outputs ? tensors[k]->mutable_data_ptr() : input_data(*tensors[k]);
    return data;
  }

  // The layout of the first `rank` dimensions, not yet simplified. Operands beyond N get strides of 0.
  template <int kOperands = N>
  Layout<kOperands> layout(int64_t rank) const {
    Layout<kOperands> layout;
    layout.dims.resize(rank);
    for (int64_t d = 0; d < rank; ++d) {
      auto& dim = layout.dims[rank - 1 - d];
      dim.size = tensors[0]->size(d);
      for (int k = 0; k < N; ++k) dim.strides[k] = tensors[k]->stride(d);
    }
    return layout;
  }
};

}  // namespace infini
