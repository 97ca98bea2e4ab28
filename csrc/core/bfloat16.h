// Rounding for a GPU that has no instruction for it. It is plain C++, so that it is tested without such a
// GPU.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace infini {

// From a float's bits to those of the nearest bfloat16, ties to even.
INFINI_INLINE uint32_t nearest_bfloat16(uint32_t bits) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return is_nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace infini
