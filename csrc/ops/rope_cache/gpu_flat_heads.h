// Heads in the flat kernel's shared memory, and what it computes on them.
#pragma once

#include "gpu/stretch.h"
#include "ops/norm/arithmetic.h"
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
#pragma unroll 2
  for (channel += summers * kWidth; channel <= channels - kWidth; channel += summers * kWidth)
    add(channel, /*is_whole=*/true);
  if (channel < channels) add(channel, /*is_whole=*/false);
  return squares;
}

template <class T>
struct SharedHeads {
  T* first;
  int elements;  // a pitch for each head
  int channels;
  int pitch;  // from one head to the next

  // Calls visit(first element, count, offset, lanes) for each run that is also dense where heads lie
  // `head_stride` apart. Between gaps, the team splits into crews that each take a head.
  template <class Visit>
  __device__ __forceinline__ void for_each_run(int64_t head_stride, Visit visit) const {
    if (pitch == channels && (head_stride == channels || elements <= channels))
      return visit(first, elements, 0, gpu::Lanes{});

    constexpr unsigned kInCrew = gpu::Stretch<T>::kFewestLanes;
    const unsigned crews = blockDim.x / kInCrew, crew = threadIdx.x / kInCrew;
    if (crew >= crews) return;
#pragma unroll 1
    for (int head = crew; head * pitch < elements; head += crews)
      visit(first + head * pitch, channels, head * head_stride, gpu::Lanes{threadIdx.x % kInCrew, kInCrew});
  }
};

// The two channels that a lane has in each head. Past those that turn they are neighbours, and the last of an
// odd number stands for both.
struct ChannelPair {
  bool turns;
  int low, high;  // a spare lane's `low` lies past the head

  __device__ __forceinline__ ChannelPair(int lane, int pairs, int channels, Pairing pairing)
      : turns(lane < pairs) {
    const bool are_apart = turns && pairing == Pairing::kHalves;
    low = are_apart ? lane : 2 * lane;
    high = min(low + (are_apart ? pairs : 1), channels - 1);
  }

  // Zeros for one that is absent.
  template <class T>
  __device__ __forceinline__ Array<Acc<T>, 2> weights(const NormWeight& weight) const {
    Array<Acc<T>, 2> own{};
    weight.values.visit_floats<T>([&](const auto* all) {
      const auto at = [&](uint32_t channel) { return gpu::load_one(all + channel * weight.stride); };
      own = {at(min(low, high)), at(high)};
    });
    return own;
  }

  template <class T, class A>
  __device__ __forceinline__ void turn(SharedHeads<T> heads, const ChunkAngles<A, 1>& angles) const {
    if (turns) update(heads, [&](int, A& a, A& b) { rotate(a, b, angles.sin[0], angles.cos[0]); });
  }

  // The gains are turned once, which saves each head two multiplications.
  template <class T, class A>
  __device__ __forceinline__ void norm_and_turn(SharedHeads<T> heads, const A* inverses, Array<A, 2> gains,
                                                const ChunkAngles<A, 1>& angles) const {
    if (low > high) return;
    A a_to_a = gains[0], a_to_b = 0, b_to_a = 0, b_to_b = gains[1];
    if (turns) {
      rotate(a_to_a, a_to_b, angles.sin[0], angles.cos[0]);
      rotate(b_to_a, b_to_b, angles.sin[0], angles.cos[0]);
    }
    update(heads, [&](int head, A& a, A& b) {
      const A scaled_a = a * inverses[head], scaled_b = b * inverses[head];
      a = scaled_a * a_to_a, b = scaled_b * b_to_b;
      if (turns) a = fma(scaled_b, b_to_a, a), b = fma(scaled_a, a_to_b, b);
    });
  }

 private:
  // Calls change(head, its low value, its high value) for each, and stores what that leaves.
  template <class T, class Change>
  __device__ __forceinline__ void update(SharedHeads<T> heads, Change change) const {
    T *lows = heads.first + low, *highs = heads.first + high;
    int head = 0, left = heads.elements;
    const int pitch = heads.pitch;
    const auto in_steps_of = [&](auto count) {
      constexpr int kHeads = decltype(count)::value;
#pragma unroll 1
      for (; left >= kHeads * pitch; left -= kHeads * pitch, head += kHeads) {
        const auto results = gpu::each_of<kHeads>([&](int h) {
          Array<Acc<T>, 2> values{gpu::load_one(lows + h * pitch), gpu::load_one(highs + h * pitch)};
          change(head + h, values[0], values[1]);
          return values;
        });
#pragma unroll
        for (int h = 0; h < kHeads; ++h) {
          gpu::store_one(results[h][0], lows + h * pitch);
          gpu::store_one(results[h][1], highs + h * pitch);
        }
        lows += kHeads * pitch, highs += kHeads * pitch;
      }
    };
    in_steps_of(std::integral_constant<int, 4>{}), in_steps_of(std::integral_constant<int, 1>{});
  }
};

}  // namespace infini
