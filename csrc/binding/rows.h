// From tensors to the operands of a kernel that works row by row (see core/rows.h).
#pragma once

#include "binding/tensors.h"
#include "core/rows.h"

namespace infini {

// Rows along the last dimension, wholly visible. Their layout is not yet simplified, and has no strides for
// the sides.
template <class Rows>
Rows rows_of(DType dtype, const Operands<Rows::kOperands>& operands, int outputs) {
  const at::Tensor& first = *operands.tensors[0];
  const int64_t columns = first.size(-1);
  Rows rows{dtype,   columns,
            columns, operands.data(outputs),
            {},      operands.template layout<Rows::kOffsets>(first.dim() - 1)};
  for (int k = 0; k < Rows::kOperands; ++k) rows.column_strides[k] = operands.tensors[k]->stride(-1);
  rows.layout.origin[Rows::kVisibleEnd] = columns;
  return rows;
}

// The first `rank` dimensions of `side` are, or broadcast to, the innermost ones of the rows.
template <int kOffsets>
void add_side(Layout<kOffsets>& layout, int offset, const at::Tensor& side, int64_t rank) {
  for (int64_t d = 0; d < rank; ++d) layout.dims[d].strides[offset] = step_of(side, rank - 1 - d);
}

}  // namespace infini
