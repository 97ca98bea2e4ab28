// A loop that may stop early, unrolled. Given a `break`, clang ignores the pragma, and then keeps the arrays
// that the loop indexes in memory.
#pragma once

#include <utility>

#include "gpu/vendor.h"

namespace infini::gpu {

template <class Step, int... kIndex>
__device__ __forceinline__ void unrolled_while(Step step, std::integer_sequence<int, kIndex...>) {
  static_cast<void>((step(kIndex) && ...));
}

// Calls step(0), step(1), ... up to kCount times, until one returns false.
template <int kCount, class Step>
__device__ __forceinline__ void unrolled_while(Step step) {
  unrolled_while(step, std::make_integer_sequence<int, kCount>{});
}

}  // namespace infini::gpu
