// The operands of a kernel that works row by row.
#pragma once

#include "core/dtype.h"
#include "core/layout.h"

namespace infini {

template <int kOperands>
struct Rows {
  // How many leading columns of a row take part. It grows evenly along the rows, like an offset, so the
  // layout carries it as one more operand. The other columns are never read, and their output is 0.
  static constexpr int kVisible = kOperands;

  DType dtype;
  int64_t columns;
  Array<void*, kOperands> data;  // the output, then inputs
  Offsets<kOperands> column_strides;
  Layout<kOperands + 1> layout;  // an index per row
};

}  // namespace infini
