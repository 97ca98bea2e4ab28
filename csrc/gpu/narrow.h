// Elements narrower than a register. They are handled as bits, with the first element lowest in its word.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "gpu/vendor.h"

namespace infini::gpu {

struct Float16 {
  uint16_t bits;

  static __device__ __forceinline__ float widen(uint32_t word, bool high) {
    return __half2float(__ushort_as_half(high ? word >> 16 : word));
  }
  static __device__ __forceinline__ uint32_t round(float low, float high) {
    return same_bits<uint32_t>(__floats2half2_rn(low, high));
  }
};

struct BFloat16 {
  uint16_t bits;

  static __device__ __forceinline__ float widen(uint32_t word, bool high) {
    return __uint_as_float(high ? word & 0xffff0000u : word << 16);
  }
  static __device__ __forceinline__ uint32_t round(float low, float high) {
    return round_to_bfloat16s(low, high);
  }
};

// Only ever written.
struct Float8 {
  uint8_t bits;

  static __device__ __forceinline__ uint32_t round(float low, float high) {
    return round_to_float8s(low, high);
  }
};

// Read as 0 or 1.
struct Bool {
  uint8_t bits;

  static __device__ __forceinline__ float widen(uint32_t word, int index) {
    return (word & 0xffu << 8 * index) != 0;
  }
};

}  // namespace infini::gpu
