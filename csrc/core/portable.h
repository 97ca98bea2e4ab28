// What code needs in order to compile for the host and for a GPU alike.
#pragma once

#if defined(__CUDACC__)
#define INFINI_INLINE __host__ __device__ inline __attribute__((always_inline))
#else
#define INFINI_INLINE inline __attribute__((always_inline))
#endif

namespace infini {

// std::array cannot be indexed in device code.
template <class T, int N>
struct Array {
  T items[N];

  INFINI_INLINE T& operator[](int i) { return items[i]; }
  INFINI_INLINE const T& operator[](int i) const { return items[i]; }
};

template <class To, class From>
INFINI_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(to));
  return to;
}

template <class Int>
INFINI_INLINE constexpr Int ceil_div(Int dividend, Int divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace infini
