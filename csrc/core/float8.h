// float8_e4m3fn, for the CPU and for a GPU that has no instruction for it.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace infini {

inline constexpr float kLargestFloat8 = 448;

// The bits of the nearest finite float8, ties to even. NaN stays NaN.
INFINI_INLINE uint32_t nearest_float8(float value) {
  constexpr uint32_t kInfinity = 0x7f800000, kLargest = 0x43e00000, kSmallestNormal = 0x3c800000;
  const uint32_t bits = same_bits<uint32_t>(value), size = bits & 0x7fffffff;
  const uint32_t capped = size < kLargest ? size : kLargest;
  const uint32_t normal = ((capped + 0x7ffff + (capped >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  // The last place of 2^14 is a subnormal's, so the addition rounds to it.
  const uint32_t subnormal = same_bits<uint32_t>(same_bits<float>(capped) + 0x1p14f) & 0xf;
  return (bits >> 24 & 0x80) | (size > kInfinity ? 0x7f : size < kSmallestNormal ? subnormal : normal);
}

INFINI_INLINE uint32_t nearest_float8s(float low, float high) {
  return nearest_float8(low) | nearest_float8(high) << 8;
}

}  // namespace infini
