// Exact tests of whether strided views share memory. ATen's own give up on most strided views.
#pragma once

#include <cstdint>

namespace infini {

// A non-empty view with non-negative strides.
struct StridedView {
  int64_t address;  // of the first element, in bytes
  int64_t element_size;
  int64_t rank;
  const int64_t* sizes;
  const int64_t* strides;
};

bool overlaps_itself(const StridedView& view);
bool overlap(const StridedView& a, const StridedView& b);

// Whether every index names the same element in both.
bool same_elements(const StridedView& a, const StridedView& b);

}  // namespace infini
