// How a row's columns are dealt out to threads.
#pragma once

#include <algorithm>
#include <tuple>

#include "core/layout.h"
#include "gpu/askew.h"
#include "gpu/pack_width.h"
#include "gpu/unroll.h"

namespace infini::gpu {

// The element type of each operand. Packs have as many elements as fill an access to the widest.
template <class... Types>
struct Elements {
  template <int kOperand>
  using Of = std::tuple_element_t<kOperand, std::tuple<Types...>>;

  static constexpr int kWidth = std::min({kFullWidth<Types>...});

  static INFINI_INLINE constexpr int bytes(int operand) {
    constexpr int kSizes[] = {sizeof(Types)...};
    return kSizes[operand];
  }
};

// One thread's part of a tile: kPacks packs of every operand, `step` columns apart.
template <class Program, int kPackWidth, int kPackCount>
struct Share {
  static constexpr int kWidth = kPackWidth, kPacks = kPackCount, kOperands = Program::Rows::kOperands;
  using A = typename Program::A;
  using Values = Array<A, kWidth>;
  using RowOffsets = Offsets<Program::Rows::kOffsets>;
  template <int kOperand>
  using Element = typename Program::Elements::template Of<kOperand>;
  template <class T>
  using Packs = Array<Pack<T, kWidth>, kPacks>;

  Array<char*, kOperands> first;
  Offsets<kOperands> column_strides;
  RowOffsets row;
  int64_t column;  // of `first`
  int step;
  int columns;        // from `first` on; a whole number of packs
  int visible_begin;  // likewise, but any numbers
  int visible_end;
  bool has_window;

  __device__ __forceinline__ bool sees(int p) const {
    return visible_end > p * step && (!Program::kHasWindow || visible_begin - p * step < kWidth);
  }

  // Under a branch, loads may have to wait for earlier ones.
  __device__ __forceinline__ Share only_if(bool is_wanted) const {
    Share share = *this;
    share.visible_end = is_wanted ? visible_end : 0;
    return share;
  }

  // Calls body(p) for each pack with a visible element.
  template <class Body>
  __device__ __forceinline__ void for_each_visible(Body body) const {
    unrolled_while<kPacks>([&](int p) {
      if (visible_end <= p * step) return false;
      if (sees(p)) body(p);
      return true;
    });
  }

  // Packs without a visible element are not read, and come back as zeros.
  template <class T>
  __device__ __forceinline__ Packs<T> load_from(const T* own, int64_t stride = 1) const {
    Packs<T> packs{};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (sees(p)) packs[p] = Pack<T, kWidth>::load(own + offset(p, stride));
    }
    return packs;
  }

  // Likewise at any address, in more registers.
  template <class T>
  __device__ __forceinline__ AskewPacks<T, kWidth, kPacks> load_askew_from(const T* own) const {
    return AskewPacks<T, kWidth, kPacks>::load(own, step, [&](int p) { return sees(p); });
  }

  // An input is askew if it lies at another distance from a pack boundary than the output, as a slice may.
  template <int kOperand, bool kMayBeAskew>
  using Loading = std::conditional_t<kMayBeAskew && (kWidth > 1),
                                     AskewPacks<Element<kOperand>, kWidth, kPacks>, Packs<Element<kOperand>>>;

  template <int kOperand, bool kMayBeAskew = false>
  __device__ __forceinline__ Loading<kOperand, kMayBeAskew> load() const {
    if constexpr (std::is_same_v<Loading<kOperand, kMayBeAskew>, Packs<Element<kOperand>>>) {
      return load_from(address<kOperand>(0), column_strides[kOperand]);
    } else {
      return load_askew_from(address<kOperand>(0));
    }
  }

  // The column that lies `further` on. `operands` has a bit for each that is wanted.
  __device__ __forceinline__ void prefetch(int further, unsigned operands) const {
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      if (operands >> k & 1)
        gpu::prefetch(first[k] + further * column_strides[k] * Program::Elements::bytes(k));
    }
  }

  // In its own row, or in the one that lies `later` on.
  __device__ __forceinline__ void prefetch_visible(unsigned operands, const RowOffsets& later = {}) const {
    Share there = *this;
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      there.first[k] += later[k] * Program::Elements::bytes(k);
      if (operands >> k & 1)
        forget_origin(there.first[k]);  // or it would keep more from the loads, and spill
    }
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (sees(p)) there.prefetch(p * step, operands);
    }
  }

  // Fills the visible packs from a side's row. It is dense if packs are wide, but may be aligned otherwise.
  template <class Side, class Convert>
  __device__ __forceinline__ void load_side(Values (&values)[kPacks], const Side* side_row, int64_t stride,
                                            Convert convert) const {
    using Packed = Pack<Side, kWidth>;
    if (kWidth > 1) stride = 1;
    const Side* const own = side_row + column * stride;
    // With load_askew_from, softmax would spill.
    const auto by_elements = [&](int p) { return Packed::load_unaligned(own + p * step, sees(p)); };
    const Packs<Side> packs =
        kWidth == 1 || Packed::is_aligned(own) ? load_from(own, stride) : each_of<kPacks>(by_elements);
    for_each_visible(
        [&](int p) { values[p] = each_of<kWidth>([&](int i) { return convert(packs[p][i]); }); });
  }

  // Returns element(i) for each visible element of pack p, and `filler` for the others.
  template <class ElementAt>
  __device__ __forceinline__ Values gather(int p, A filler, ElementAt element) const {
    const int begin = Program::kHasWindow ? visible_begin - p * step : 0, end = visible_end - p * step;
    Values values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = element(i);
    if (begin > 0 || end < kWidth) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = i >= begin && i < end ? values[i] : filler;
    }
    return values;
  }

  // Beside a window most of a row is hidden, and its zeros can be written while the loads are under way.
  // Elsewhere that would only write many lines in two parts.
  __device__ __forceinline__ void clear_beside_window() const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (has_window && p * step < columns && !sees(p)) Pack<Element<0>, kWidth>{}.store(address<0>(p));
    }
  }

  // Writes result(p, i) to the visible columns of the first operand, and 0 to those not yet cleared.
  template <class Result>
  __device__ __forceinline__ void store(Result result) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (p * step >= columns) break;
      Pack<Element<0>, kWidth> pack{};
      if (sees(p)) pack = pack.rounded(gather(p, 0, [&](int i) { return result(p, i); }));
      if (sees(p) || !has_window) pack.store(address<0>(p));
    }
  }

  // For rows in which all columns are visible.
  template <int kOperand>
  __device__ __forceinline__ void store_pack(int p, const Values& values) const {
    Pack<Element<kOperand>, kWidth>::rounded(values).store(address<kOperand>(p));
  }

  template <int kOperand>
  __device__ __forceinline__ Element<kOperand>* address(int p) const {
    return reinterpret_cast<Element<kOperand>*>(first[kOperand]) + offset(p, column_strides[kOperand]);
  }

  // Wider packs are dense. For single elements, one 64-bit multiplication serves them all.
  __device__ __forceinline__ int64_t offset(int p, int64_t stride) const {
    return kWidth > 1 ? p * step : p * (step * stride);
  }
};

// Where a thread's packs lie in a row.
struct Place {
  int64_t column;  // of the first
  int step;        // from one to the next
  int columns;     // from the first on

  __device__ __forceinline__ bool has(int p) const { return p * step < columns; }
  __device__ __forceinline__ int64_t column_of(int p) const { return column + p * step; }
};

// The part of a dense run of columns that moves in aligned packs. The few columns before and after it are the
// edge, and go to the team's threads in turn.
template <class Index>
struct Body {
  Index begin;
  Index end;

  template <int kWidth, class T>
  static __device__ __forceinline__ Body of(const T* first, Index columns) {
    const Index to_alignment = (0 - reinterpret_cast<uintptr_t>(first)) / sizeof(T) % kWidth;
    const Index begin = min(to_alignment, columns);
    return {begin, begin + ((columns - begin) & -kWidth)};
  }

  // For up to two packs and kEdges columns a thread, which can spare it a second pack that few would have.
  template <int kWidth, int kEdges>
  __device__ __forceinline__ void leave_to_edge(Index columns) {
    const int round = blockDim.x * kWidth;
    const Index in_packs = columns - kEdges * static_cast<int>(blockDim.x);
    end = min(end, begin + (in_packs <= round ? round : 2 * round));
  }

  // The column that has this index once the packs are taken out.
  __device__ __forceinline__ Index beside_packs(int index) const {
    return index < begin ? index : end + index - begin;
  }

  // A thread's first two lie edge_step() apart.
  __device__ __forceinline__ Index edge_column(int turn = 0) const {
    return beside_packs(threadIdx.x + turn * blockDim.x);
  }
  __device__ __forceinline__ int edge_step() const {
    return static_cast<int>(edge_column(1) - edge_column());
  }
};

// An edge beside packs of 8 has up to 14 columns, and a short row has no use for so many threads. It can
// give 8 threads two packs and two columns of the edge each.
inline constexpr int kTeamWithTwoEdges = 8, kLongestWithTwoEdges = kTeamWithTwoEdges * (2 * 8 + 2);

// A run of columns in one row. Index is int unless rows are long.
template <class Program, class Index>
struct Span {
  static constexpr int kOperands = Program::Rows::kOperands;

  Array<char*, kOperands> starts;
  Offsets<kOperands> column_strides;
  Offsets<Program::Rows::kOffsets> row;
  Index end;
  Index visible_begin;
  Index visible_end;
  bool has_window;

  template <int kWidth, int kPacks>
  __device__ __forceinline__ Share<Program, kWidth, kPacks> share_from(Index column) const {
    Share<Program, kWidth, kPacks> share{starts, column_strides, row, column,
                                         static_cast<int>(blockDim.x) * kWidth};
#pragma unroll
    for (int k = 0; k < kOperands; ++k)
      share.first[k] += column * column_strides[k] * Program::Elements::bytes(k);
    share.columns = narrowed(end - column);
    share.visible_begin = narrowed(visible_begin - column);
    share.visible_end = narrowed(min(visible_end, end) - column);
    share.has_window = has_window;
    return share;
  }

  static __device__ __forceinline__ int narrowed(int count) { return count; }
  static __device__ __forceinline__ int narrowed(int64_t count) {
    return static_cast<int>(max(int64_t{0}, min(count, int64_t{1} << 30)));
  }
};

}  // namespace infini::gpu
