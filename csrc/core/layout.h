// An index space that several strided operands walk together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/portable.h"

namespace infini {

// One offset or stride for each operand, in elements.
template <int kOperands>
using Offsets = Array<int64_t, kOperands>;

template <int kOperands>
struct Layout {
  struct Dim {
    int64_t size;
    Offsets<kOperands> strides;
  };

  std::vector<Dim> dims;  // innermost first; never empty once simplified
  Offsets<kOperands> origin{};

  int64_t count() const {
    int64_t count = 1;
    for (const Dim& dim : dims) count *= dim.size;
    return count;
  }

  Offsets<kOperands> offsets(int64_t index) const {
    Offsets<kOperands> at = origin;
    for (const Dim& dim : dims) {
      for (int k = 0; k < kOperands; ++k) at[k] += index % dim.size * dim.strides[k];
      index /= dim.size;
    }
    return at;
  }

  // Orders the dimensions as the first operand lies in memory, then merges those that all operands cross
  // in even steps. Contiguous operands of any rank end up with one dimension.
  void simplify() {
    dims.erase(std::remove_if(dims.begin(), dims.end(), [](const Dim& dim) { return dim.size == 1; }),
               dims.end());
    if (dims.empty()) dims.push_back({1, {}});
    std::sort(dims.begin(), dims.end(),
              [](const Dim& a, const Dim& b) { return a.strides[0] < b.strides[0]; });
    size_t last = 0;
    for (size_t d = 1; d < dims.size(); ++d) {
      if (continues(dims[last], dims[d])) {
        dims[last].size *= dims[d].size;
      } else {
        dims[++last] = dims[d];
      }
    }
    dims.resize(last + 1);
  }

  // Outermost among the first `rank` dimensions.
  Layout with_longest_outermost(size_t rank) const {
    Layout moved = *this;
    const auto longest = std::max_element(moved.dims.begin(), moved.dims.end(),
                                          [](const Dim& a, const Dim& b) { return a.size < b.size; });
    std::swap(*longest, moved.dims[std::min(rank, dims.size()) - 1]);
    return moved;
  }

  Layout narrow(size_t d, int64_t start, int64_t length) const {
    Layout part = *this;
    for (int k = 0; k < kOperands; ++k) part.origin[k] += start * dims[d].strides[k];
    part.dims[d].size = length;
    return part;
  }

  // The added operands have strides of 0.
  template <int kMore>
  Layout<kMore> with_operands() const {
    const auto extended = [](const Offsets<kOperands>& offsets) {
      Offsets<kMore> more{};
      std::copy_n(offsets.items, kOperands, more.items);
      return more;
    };
    Layout<kMore> result{{}, extended(origin)};
    for (const Dim& dim : dims) result.dims.push_back({dim.size, extended(dim.strides)});
    return result;
  }

 private:
  static bool continues(const Dim& inner, const Dim& outer) {
    for (int k = 0; k < kOperands; ++k) {
      if (outer.strides[k] != inner.strides[k] * inner.size) return false;
    }
    return true;
  }
};

}  // namespace infini
