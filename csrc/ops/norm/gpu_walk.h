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
  int64_t column;
  int columns;  // from there on
  uint32_t rows_in_step;
  uint32_t row;
  Share kept = share_of(row);

  // Past the last row, it has no columns.
  __device__ __forceinline__ Share ahead(int steps) const {
    const uint32_t later = row + steps * rows_in_step;
    Share share = kKeepsAddresses ? kept : share_of(later);
    if constexpr (kKeepsAddresses) {
#pragma unroll
      for (int k = 0; k < Share::kOperands; ++k) share.first[k] += steps * args.program.bytes_in_step[k];
    }
    share.visible_end = later < args.rows.count ? columns : 0;
    return share;
  }

  __device__ __forceinline__ void advance() { kept = ahead(1), row += rows_in_step; }

  __device__ __forceinline__ Share share_of(uint32_t which) const {
    return args.template whole_row<int64_t, (kWidth > 1)>(which).template share_from<kWidth, kPacks>(column);
  }
};

}  // namespace infini
