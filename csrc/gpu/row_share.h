// How a row's columns are dealt out to threads.
#pragma once

#include "core/layout.h"
#include "gpu/pack.h"

namespace infini::gpu {

// One thread's part of a tile: kPacks packs of every operand, `step` columns apart.
template <class T, int kWidth, int kPacks, int kOperands>
struct Share {
  using Values = Array<Acc<T>, kWidth>;

  Array<T*, kOperands> first;
  Offsets<kOperands> column_strides;
  int step;
  int columns;  // from `first` on; a whole number of packs
  int visible;  // likewise, but any number

  // How many of pack p's elements are visible; may lie outside [0, kWidth].
  __device__ __forceinline__ int visible_in(int p) const { return visible - p * step; }

  // Packs without a visible element are not read, and come back as zeros.
  __device__ __forceinline__ Array<Pack<T, kWidth>, kPacks> load(int input) const {
    Array<Pack<T, kWidth>, kPacks> packs{};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (visible_in(p) > 0) packs[p] = Pack<T, kWidth>::load(address(1 + input, p));
    }
    return packs;
  }

  // Returns element(i) for each visible element of pack p, and `filler` for the others.
  template <class Element>
  __device__ __forceinline__ Values gather(int p, Acc<T> filler, Element element) const {
    Values values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = element(i);
    if (visible_in(p) < kWidth) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = i < visible_in(p) ? values[i] : filler;
    }
    return values;
  }

  // Writes result(p, i) to the visible columns and 0 to the others.
  template <class Result>
  __device__ __forceinline__ void store(Result result) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (p * step >= columns) break;
      Pack<T, kWidth> pack{};
      if (visible_in(p) > 0) pack = pack.rounded(gather(p, 0, [&](int i) { return result(p, i); }));
      pack.store(address(0, p));
    }
  }

  __device__ __forceinline__ T* address(int operand, int p) const {
    return first[operand] + p * step * column_strides[operand];
  }
};

// A run of columns in one row. Index is int unless rows are long.
template <class T, int kOperands, class Index>
struct Span {
  Array<T*, kOperands> row;
  Offsets<kOperands> column_strides;
  Index end;
  Index visible_end;

  template <int kWidth, int kPacks>
  __device__ __forceinline__ Share<T, kWidth, kPacks, kOperands> share_from(Index column) const {
    Share<T, kWidth, kPacks, kOperands> share{row, column_strides, static_cast<int>(blockDim.x) * kWidth};
#pragma unroll
    for (int k = 0; k < kOperands; ++k) share.first[k] += column * column_strides[k];
    share.columns = narrowed(end - column);
    share.visible = narrowed(min(visible_end, end) - column);
    return share;
  }

  static __device__ __forceinline__ int narrowed(int count) { return count; }
  static __device__ __forceinline__ int narrowed(int64_t count) {
    return static_cast<int>(max(int64_t{0}, min(count, int64_t{1} << 30)));
  }
};

}  // namespace infini::gpu
