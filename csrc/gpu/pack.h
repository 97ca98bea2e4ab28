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

// Fills the pack from element kNext on with the widest loads, where `first` lies kPast elements past a
// boundary.
template <int kPast, int kNext = 0>
__device__ __forceinline__ void load_pieces(Pack<float, 8>& pack, const float* first) {
  constexpr int kPlace = kPast + kNext, kLeft = 8 - kNext;
  constexpr int kPiece = kPlace % 4 == 0 && kLeft >= 4 ? 4 : kPlace % 2 == 0 && kLeft >= 2 ? 2 : 1;
  const auto piece = Pack<float, kPiece>::load(first + kNext);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) pack.words[kNext + i] = piece[i];
  if constexpr (kPiece < kLeft) load_pieces<kPast, kNext + kPiece>(pack, first);
}

// Dense packs at any address, a whole number of packs apart; zeros unless exists(p). A pack of 16-bit
// elements comes as its whole words, and two elements that stand in for the first. From an odd address, a to
// h are loaded as
//
//   words: -a  bc  de  fg  h-      joined: ha  bc  de  fg      and then turned by one element.
template <int kWidth, int kPacks, class T, class Exists>
__device__ __forceinline__ Array<Pack<T, kWidth>, kPacks> load_dense(const T* first, int step,
                                                                     Exists exists) {
  using Packed = Pack<T, kWidth>;
  if constexpr (std::is_same_v<Packed, Pack<float, 8>>) {
    const auto load_all = [&](auto load) {
      return each_of<kPacks>([&](int p) {
        Packed pack{};
        if (exists(p)) load(pack, first + p * step);
        return pack;
      });
    };
    const unsigned past = reinterpret_cast<uintptr_t>(first) / sizeof(float) % 4;
    return past == 0   ? load_all(load_pieces<0>)
           : past == 1 ? load_all(load_pieces<1>)
           : past == 2 ? load_all(load_pieces<2>)
                       : load_all(load_pieces<3>);
  } else if constexpr (sizeof(T) != 2 || kWidth < 4) {
    return each_of<kPacks>([&](int p) { return Packed::load_unaligned(first + p * step, exists(p)); });
  } else {
    constexpr int kWords = kWidth / 2;
    const auto address = reinterpret_cast<uintptr_t>(first);
    const unsigned odd_bytes = address & 2;
    auto* even = reinterpret_cast<const T*>(address & ~uintptr_t{2});
    auto* spare = even + odd_bytes * kWords;
    forget_origin(even), forget_origin(spare);  // or each load would work out its address anew
    return each_of<kPacks>([&](int p) {
      const auto element = [&](const T* from) -> uint32_t {
        return exists(p) ? Pack<T, 1>::load(from + p * step).words[0] : 0;
      };
      const auto words = each_of<kWords>([&](int i) -> uint32_t {
        if (i == 0) return element(spare) + (element(even + 1) << 16);
        return exists(p) ? Pack<T, 2>::load(even + p * step + 2 * i).words[0] : 0;
      });
      Packed pack;
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        pack.words[i] = shift_right(words[i], words[(i + 1) % kWords], 8 * odd_bytes);
      return pack;
    });
  }
}

template <class T>
__device__ __forceinline__ Acc<T> load_one(const T* from) {
  return Pack<T, 1>::load(from)[0];
}

}  // namespace infini::gpu
