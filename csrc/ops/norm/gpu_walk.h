// A thread's way over many rows, in the same columns of each.
#pragma once

#include "gpu/row_kernel.h"

namespace infini {

// Moving the addresses on by the program's bytes_in_step takes fewer instructions than finding them anew,
// but more registers.
template <class Program, int kWidth, int kPacks, bool kKeepsAddresses>
struct Walk {
  using Share = gpu::Share<Program, kWidth, kPacks>;

  const gpu::RowArgs<Program>& args;
  gpu::Place place;
  uint32_t rows_in_step;
  uint32_t row;
  Share kept = kKeepsAddresses ? share_of(row) : Share{};

  // Past the last row, it has no columns.
  __device__ __forceinline__ Share ahead(int steps) const {
    Share share = kKeepsAddresses ? kept : share_of(row + steps * rows_in_step);
    if constexpr (kKeepsAddresses) {
#pragma unroll
      for (int k = 0; k < Share::kOperands; ++k) share.first[k] += steps * args.program.bytes_in_step[k];
    }
    share.visible_end = has_row(steps) ? place.columns : 0;
    return share;
  }

  // Single elements elsewhere in the same dense row.
  template <int kCount>
  __device__ __forceinline__ gpu::Share<Program, 1, kCount> ahead(int steps, gpu::Place other) const {
    const Share own = ahead(steps);
    gpu::Share<Program, 1, kCount> share{own.first, own.column_strides, own.row, other.column, other.step};
    const int apart = static_cast<int>(other.column - place.column);
#pragma unroll
    for (int k = 0; k < Share::kOperands; ++k) share.first[k] += apart * Program::Elements::bytes(k);
    share.visible_end = has_row(steps) ? other.columns : 0;
    return share;
  }

  __device__ __forceinline__ void advance() {
    if constexpr (kKeepsAddresses) kept = ahead(1);
    row += rows_in_step;
  }

  __device__ __forceinline__ bool has_row(int steps) const {
    return row + steps * rows_in_step < args.rows.count;
  }

  __device__ __forceinline__ Share share_of(uint32_t which) const {
    return args.template whole_row<int64_t, (kWidth > 1)>(which).template share_from<kWidth, kPacks>(
        place.column);
  }
};

}  // namespace infini
