// A Layout in the form that kernels take by value: 32-bit indices and strides, 64-bit offsets, no division.
#pragma once

#include <cstdint>

#include "core/layout.h"
#include "gpu/unroll.h"

namespace infini::gpu {

// Divides numbers below 2^31 with a multiplication and a shift (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t value;
  uint32_t multiplier;
  uint32_t shift;

  static Divisor of(uint32_t value) {
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < value) ++shift;
    const uint64_t excess = (uint64_t{1} << shift) - value;
    return {value, static_cast<uint32_t>((excess << 32) / value + 1), shift};
  }

  __device__ __forceinline__ uint32_t divide(uint32_t n) const {
    return (__umulhi(n, multiplier) + n) >> shift;
  }
};

template <int kOperands, int kMaxRank = 6>
struct Indexer {
  static constexpr int kRankLimit = kMaxRank;

  uint32_t count;
  int rank;
  Offsets<kOperands> origin;
  int32_t strides[kMaxRank][kOperands];
  Divisor sizes[kMaxRank];

  // Calls visit(indexer) for pieces that cover the layout, each few enough in dimensions and small enough
  // for one grid. Only tensors with billions of elements or unusually many strides need more than one.
  template <class Visit>
  static void for_each_piece(const Layout<kOperands>& layout, int64_t threads_per_index, Visit&& visit) {
    constexpr int64_t kGridThreads = int64_t{1} << 30;
    const auto halve = [&](size_t d) {
      const int64_t size = layout.dims[d].size;
      for_each_piece(layout.narrow(d, 0, size / 2), threads_per_index, visit);
      for_each_piece(layout.narrow(d, size / 2, size - size / 2), threads_per_index, visit);
    };
    for (size_t d = 0; d < layout.dims.size(); ++d) {
      for (int64_t stride : layout.dims[d].strides.items) {
        if (stride > INT32_MAX && layout.dims[d].size > 1) return halve(d);
      }
    }
    const int64_t count = layout.count();
    if (layout.dims.size() <= kMaxRank && (count == 1 || count <= kGridThreads / threads_per_index)) {
      return visit(of(layout));
    }
    if (layout.dims.back().size > 1) return halve(layout.dims.size() - 1);
    Layout<kOperands> squeezed = layout;
    squeezed.dims.pop_back();
    for_each_piece(squeezed, threads_per_index, visit);
  }

  // A step in the outermost dimension, which is the same from every index below `end`.
  struct Leap {
    uint32_t end;
    Offsets<kOperands> offsets;
  };

  // The longest over up to `indices`. If there is none, no index lies below its end.
  Leap leap_within(int64_t indices) const {
    const int outer = rank - 1;
    const int64_t inner = count / sizes[outer].value, steps = indices / inner;
    if (steps == 0 || steps >= sizes[outer].value) return {};
    Leap leap{static_cast<uint32_t>(count - steps * inner)};
    for (int k = 0; k < kOperands; ++k) leap.offsets[k] = steps * strides[outer][k];
    return leap;
  }

  __device__ __forceinline__ Offsets<kOperands> offsets(uint32_t index) const {
    Offsets<kOperands> at = origin;
    unrolled_while<kMaxRank>([&](int d) {
      if (d == rank - 1 || d == kMaxRank - 1) {
        advance(at, d, index);
        return false;
      }
      const uint32_t outer = sizes[d].divide(index);
      advance(at, d, index - outer * sizes[d].value);
      index = outer;
      return true;
    });
    return at;
  }

 private:
  static Indexer of(const Layout<kOperands>& layout) {
    Indexer indexer{static_cast<uint32_t>(layout.count()), static_cast<int>(layout.dims.size()),
                    layout.origin};
    for (int d = 0; d < indexer.rank; ++d) {
      for (int k = 0; k < kOperands; ++k)
        indexer.strides[d][k] = static_cast<int32_t>(layout.dims[d].strides[k]);
      indexer.sizes[d] = Divisor::of(static_cast<uint32_t>(layout.dims[d].size));
    }
    return indexer;
  }

  __device__ __forceinline__ void advance(Offsets<kOperands>& at, int d, int32_t steps) const {
#pragma unroll
    for (int k = 0; k < kOperands; ++k) at[k] += int64_t{steps} * strides[d][k];
  }
};

}  // namespace infini::gpu
