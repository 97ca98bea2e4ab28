// What the flat kernel computes on adjacent heads in shared memory.
#pragma once

#include "ops/rope/gpu_chunk.h"

namespace infini {

// One thread's part of a head's squares, where `summers` share it. `packs` is aligned, and the head is not.
template <class T>
__device__ __forceinline__ Acc<T> squares_in(const T* packs, int begin, int channels, int summer,
                                             int summers) {
  constexpr int kWidth = gpu::kFullWidth<T>;
  Acc<T> squares = 0;
  const auto add = [&](int channel, bool is_whole) {
    const auto pack = gpu::Pack<T, kWidth>::load(packs + begin + channel);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (is_whole || static_cast<unsigned>(channel + i) < channels) squares += pack[i] * pack[i];
    }
  };
  int channel = summer * kWidth - (begin & (kWidth - 1));
  add(channel, /*is_whole=*/false);
#pragma unroll 1
  for (channel += summers * kWidth; channel <= channels - kWidth; channel += summers * kWidth)
    add(channel, /*is_whole=*/true);
  if (channel < channels) add(channel, /*is_whole=*/false);
  return squares;
}

// The two channels that a lane has in each head. Past those that turn they are neighbours, and the last of an
// odd number stands for both.
struct ChannelPair {
  bool turns;
  int low, high;  // only `low` may lie past the head

  __device__ __forceinline__ ChannelPair(int lane, int pairs, int channels, Pairing pairing)
      : turns(lane < pairs) {
    const bool are_apart = turns && pairing == Pairing::kHalves;
    low = are_apart ? lane : 2 * lane;
    high = min(low + (are_apart ? pairs : 1), channels - 1);
  }

  // Calls change(head, low value&, high value&) for each head in `count` elements.
  template <class T, class Change>
  __device__ __forceinline__ void update(T* first, int count, int channels, Change change) const {
    T *lows = first + low, *highs = first + high;
    int head = 0;
    const auto in_steps_of = [&](auto heads) {
      constexpr int kHeads = decltype(heads)::value;
#pragma unroll 1
      for (; count >= kHeads * channels; count -= kHeads * channels, head += kHeads) {
        const auto results = gpu::each_of<kHeads>([&](int h) {
          Array<Acc<T>, 2> values{gpu::load_one(lows + h * channels), gpu::load_one(highs + h * channels)};
          change(head + h, values[0], values[1]);
          return values;
        });
#pragma unroll
        for (int h = 0; h < kHeads; ++h)
          gpu::store_one(results[h][0], lows + h * channels),
              gpu::store_one(results[h][1], highs + h * channels);
        lows += kHeads * channels, highs += kHeads * channels;
      }
    };
    in_steps_of(std::integral_constant<int, 4>{}), in_steps_of(std::integral_constant<int, 1>{});
  }
};

}  // namespace infini
