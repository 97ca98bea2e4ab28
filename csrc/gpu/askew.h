// Loads of dense packs from any address.
#pragma once

#include "gpu/pack.h"

namespace infini::gpu {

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

// Packs that lie a whole number of packs apart; zeros unless exists(p). Nothing waits for the loads until
// they are converted to plain packs.
template <class T, int kWidth, int kPacks, bool kComeAsWords = sizeof(T) == 2 && kWidth >= 4>
struct AskewPacks {
  using Packed = Pack<T, kWidth>;

  Array<Packed, kPacks> packs;

  template <class Exists>
  static __device__ __forceinline__ AskewPacks load(const T* first, int step, Exists exists) {
    if constexpr (std::is_same_v<Packed, Pack<float, 8>>) {
      const auto load_all = [&](auto load) {
        return each_of<kPacks>([&](int p) {
          Packed pack{};
          if (exists(p)) load(pack, first + p * step);
          return pack;
        });
      };
      const unsigned past = reinterpret_cast<uintptr_t>(first) / sizeof(float) % 4;
      return {past == 0   ? load_all(load_pieces<0>)
              : past == 1 ? load_all(load_pieces<1>)
              : past == 2 ? load_all(load_pieces<2>)
                          : load_all(load_pieces<3>)};
    } else {
      return {each_of<kPacks>([&](int p) { return Packed::load_unaligned(first + p * step, exists(p)); })};
    }
  }

  __device__ __forceinline__ operator Array<Packed, kPacks>() const { return packs; }
};

// A pack of 16-bit elements comes as its whole words, and two elements that stand in for the first. From an
// odd address, a to h are loaded as
//
//   words: -a  bc  de  fg  h-      joined: ha  bc  de  fg      and then turned by one element.
template <class T, int kWidth, int kPacks>
struct AskewPacks<T, kWidth, kPacks, true> {
  static constexpr int kWords = kWidth / 2;

  Array<Array<uint32_t, kWords + 1>, kPacks> pieces;
  unsigned odd_bytes;

  template <class Exists>
  static __device__ __forceinline__ AskewPacks load(const T* first, int step, Exists exists) {
    const auto address = reinterpret_cast<uintptr_t>(first);
    const unsigned odd_bytes = address & 2;
    const auto pieces_of = [&](int p) {
      auto* even = reinterpret_cast<const T*>(address & ~uintptr_t{2}) + p * step;
      forget_origin(even);  // or each load would work out its address anew
      auto* const spare = even + odd_bytes * kWords;
      return each_of<kWords + 1>([&](int i) -> uint32_t {
        if (!exists(p)) return 0;
        if (i % kWords == 0) return Pack<T, 1>::load(i == 0 ? even + 1 : spare).words[0];
        return Pack<T, 2>::load(even + 2 * i).words[0];
      });
    };
    return {each_of<kPacks>(pieces_of), odd_bytes};
  }

  __device__ __forceinline__ operator Array<Pack<T, kWidth>, kPacks>() const {
    return each_of<kPacks>([&](int p) {
      const auto word = [&](int i) {
        return i % kWords == 0 ? pieces[p][kWords] + (pieces[p][0] << 16) : pieces[p][i];
      };
      Pack<T, kWidth> pack;
#pragma unroll
      for (int i = 0; i < kWords; ++i) pack.words[i] = shift_right(word(i), word(i + 1), 8 * odd_bytes);
      return pack;
    });
  }
};

template <int kWidth, int kPacks, class T, class Exists>
__device__ __forceinline__ Array<Pack<T, kWidth>, kPacks> load_askew(const T* first, int step,
                                                                     Exists exists) {
  return AskewPacks<T, kWidth, kPacks>::load(first, step, exists);
}

}  // namespace infini::gpu
