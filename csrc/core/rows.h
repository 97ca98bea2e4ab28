// The operands of a kernel that works row by row.
#pragma once

#include "core/dtype.h"
#include "core/layout.h"

namespace infini {

// Operands have one shape, and decide how a kernel moves its data. Sides are any other tensors that it uses,
// such as a mask; the layout only gives each row its offset into them.
template <int kOperandCount, int kSides = 0>
struct Rows {
  static constexpr int kOperands = kOperandCount;

  // The column at which a row's visible part ends. It grows evenly along the rows, like an offset, so the
  // layout carries it as one. Columns that are not visible have no effect, and their output is 0.
  static constexpr int kVisibleEnd = kOperands;
  static constexpr int kFirstSide = kOperands + 1, kOffsets = kFirstSide + kSides;

  DType dtype;  // of the main input; the kernel knows which operands have another
  int64_t columns;
  int64_t window;                // the most columns that are visible; at most `columns`
  Array<void*, kOperands> data;  // outputs, then inputs
  Offsets<kOperands> column_strides;
  Layout<kOffsets> layout;  // an index per row
};

}  // namespace infini
