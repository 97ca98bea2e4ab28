// Wide memory accesses: neighbouring elements that move as one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/dtype.h"
#include "gpu/narrow.h"

namespace infini::gpu {

inline constexpr int kWidestAccess = 16;  // bytes

template <class T>
inline constexpr int kFullWidth = kWidestAccess / sizeof(T);

template <class... Arguments>
void visit_dtype(const Arguments&... arguments) {
  infini::visit_dtype<Float16, BFloat16>(arguments...);
}

// Calls element(i) for each element of a pack.
template <int kWidth, class Element>
__device__ __forceinline__ auto each_of(Element element) {
  Array<decltype(element(0)), kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = element(i);
  return values;
}

template <int kBytes>
using Bits = std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;

// Narrow elements stay several to a register until they are used; as an array of their own type, the compiler
// would split them after each load and join them before each store.
template <class T, int kWidth>
struct alignas(kWidth < kFullWidth<T> ? kWidth * sizeof(T) : kWidestAccess) Pack {
  static constexpr bool kIsNarrow = sizeof(T) < 4;
  using Word = std::conditional_t<kIsNarrow, Bits<kWidth * sizeof(T)>, T>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);

  Word words[kWidth / kPerWord];

  static __device__ __forceinline__ bool is_aligned(const T* first) {
    return reinterpret_cast<uintptr_t>(first) % alignof(Pack) == 0;
  }

  static __device__ __forceinline__ Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }

  // Element by element, or zeros. Under a branch, it would wait for its loads before the next pack's start.
  static __device__ __forceinline__ Pack load_unaligned(const T* from, bool exists, int64_t stride = 1) {
    return load_first(from, exists ? kWidth : 0, stride);
  }

  static __device__ __forceinline__ Pack load_first(const T* from, int count, int64_t stride = 1) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const Word element = i < count ? Pack<T, 1>::load(from + i * stride).words[0] : 0;
      if constexpr (kIsNarrow) {
        pack.words[i / kPerWord] |= element << i % kPerWord * 8 * sizeof(T);
      } else {
        pack.words[i] = element;
      }
    }
    return pack;
  }

  // Or the compiler keeps widened float16s from one use to the next, and runs out of registers. It widens
  // bfloat16s again by itself, but not across a barrier.
  template <bool kOverBarrier = false>
  __device__ __forceinline__ void stay_packed() {
    if constexpr ((std::is_same_v<T, Float16> || (kOverBarrier && kIsNarrow)) && kWidth > 1) {
#pragma unroll
      for (Word& word : words) forget_origin(word);
    }
  }

  // The opposite, for floats that were widened.
  __device__ __forceinline__ void stay_wide() {
#pragma unroll
    for (float& word : words) {
      auto bits = same_bits<uint32_t>(word);
      forget_origin(bits);
      word = same_bits<float>(bits);
    }
  }

  __device__ __forceinline__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  __device__ __forceinline__ void store_first(T* to, int count) const {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Pack<T, 1> element;
      if constexpr (kIsNarrow) {
        element.words[0] = words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T);
      } else {
        element.words[0] = words[i];
      }
      if (i < count) element.store(to + i);
    }
  }

  __device__ __forceinline__ Acc<T> operator[](int i) const {
    if constexpr (kIsNarrow) {
      return T::widen(words[i / kPerWord], i % kPerWord);
    } else {
      return words[i];
    }
  }

  template <class A>
  static __device__ __forceinline__ Pack rounded(const Array<A, kWidth>& values) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kWidth; i += kIsNarrow ? 2 : 1) {
      if constexpr (kIsNarrow) {
        const uint32_t pair = T::round(values[i], values[(i + 1) % kWidth]);
        pack.words[i / kPerWord] = i % kPerWord == 0 ? pair : pack.words[i / kPerWord] | pair << 16;
      } else {
        pack.words[i] = values[i];
      }
    }
    return pack;
  }

  // From the same type, or a narrower one.
  template <class Other>
  static __device__ __forceinline__ Pack of(const Pack<Other, kWidth>& other) {
    if constexpr (std::is_same_v<Other, T>) {
      return other;
    } else {
      return rounded(each_of<kWidth>([&](int i) { return other[i]; }));
    }
  }
};

template <class T>
__device__ __forceinline__ Acc<T> load_one(const T* from) {
  return Pack<T, 1>::load(from)[0];
}

template <class T>
__device__ __forceinline__ void store_one(Acc<T> value, T* to) {
  Pack<T, 1>::rounded(Array<Acc<T>, 1>{value}).store(to);
}

}  // namespace infini::gpu
