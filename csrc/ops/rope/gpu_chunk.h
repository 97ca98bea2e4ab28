// A GPU thread's part of a rotation: one chunk, two packs of channels, in each head of a group. The heads
// share its sin and cos.
#pragma once

#include "gpu/pack_width.h"
#include "ops/rope/params.h"

namespace infini {

inline constexpr int kGroupHeads = 2;

template <class T, int kWidth>
struct Heads {
  T* first;
  int64_t head_stride;
  int64_t channel_stride;

  // Every `step`th head from the first on.
  __device__ __forceinline__ Heads(const HeadView& view, int64_t token_offset, int64_t first_head,
                                   unsigned step = 1)
      : first(static_cast<T*>(view.data) + token_offset + first_head * view.head_stride),
        head_stride(view.head_stride * step),
        channel_stride(kWidth > 1 ? 1 : view.channel_stride) {}

  __device__ __forceinline__ T* at(int head, int64_t channel) const {
    return first + head * head_stride + channel * channel_stride;
  }
};

template <class A, int kWidth>
struct ChunkAngles {
  Array<A, kWidth> sin, cos;

  // NaN, for a position outside the tables.
  static __device__ __forceinline__ ChunkAngles unknown() {
    const auto nan = gpu::each_of<kWidth>([](int) { return A(NAN); });
    return {nan, nan};
  }
};

// Where a chunk's angles are, for one position.
template <class Table>
struct AngleRow {
  const Table *sin, *cos;
  float sin_sign;

  // Only in dense tables can it go some columns further.
  template <class A, int kWidth>
  __device__ __forceinline__ ChunkAngles<A, kWidth> load(unsigned further = 0) const {
    using Packed = gpu::Pack<Table, kWidth>;
    const auto sines = Packed::load(sin + further), cosines = Packed::load(cos + further);
    return {gpu::each_of<kWidth>([&](int i) { return A(sines[i] * sin_sign); }),
            gpu::each_of<kWidth>([&](int i) { return A(cosines[i]); })};
  }
};

// Likewise, for any position.
struct AngleColumns {
  const Angles& angles;
  int64_t token;  // its offset into the positions
  const char *sin, *cos;
  int bytes;  // of an element

  __device__ __forceinline__ AngleColumns(const Angles& angles, int bytes, int64_t position_offset,
                                          int64_t sin_offset, int64_t cos_offset, int64_t pair)
      : angles(angles),
        token(position_offset),
        sin(static_cast<const char*>(angles.sin.data) +
            (sin_offset + pair * angles.sin.column_stride) * bytes),
        cos(static_cast<const char*>(angles.cos.data) +
            (cos_offset + pair * angles.cos.column_stride) * bytes),
        bytes(bytes) {}

  // In decoding, the tables have left the cache since the last layer, and a row's address depends on another
  // load. Both can be fetched while the kernel ahead still runs. That may yet change the position, so nothing
  // but the cache keeps what this finds.
  __device__ __forceinline__ void prefetch() const {
    const int64_t position = angles.positions.guess(token);
    if (!angles.has_row(position)) return;
    gpu::prefetch(sin + position * angles.sin.position_stride * bytes);
    gpu::prefetch(cos + position * angles.cos.position_stride * bytes);
  }

  __device__ __forceinline__ int64_t position() const { return angles.position_at(token); }

  template <class Table>
  __device__ __forceinline__ AngleRow<Table> row(int64_t position) const {
    return {reinterpret_cast<const Table*>(sin) + position * angles.sin.position_stride,
            reinterpret_cast<const Table*>(cos) + position * angles.cos.position_stride, angles.sin_sign};
  }
};

// The same one or two packs of channels in each head of a group.
template <class T, int kWidth, int kHeads, int kPacks>
struct HeadPacks {
  using Packed = gpu::Pack<T, kWidth>;
  using Index = std::conditional_t<kWidth == 1, int64_t, int>;  // only elements are used for very wide heads

  int heads;
  Index channel[kPacks];
  bool has_second_pack;
  Packed packs[kHeads][kPacks]{};

  // Calls body(head, half, the pack's address in `tensor`).
  template <class Element, class Body>
  __device__ __forceinline__ void for_each_pack(const Heads<Element, kWidth>& tensor, Body body) const {
    Element* address = tensor.at(0, channel[0]);
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      if constexpr (kPacks == 1) {
        gpu::forget_origin(address);  // or each head would work out its own anew
        if (h < heads) body(h, 0, address);
        address += tensor.head_stride;
      } else {
        if (h < heads) body(h, 0, tensor.at(h, channel[0]));
        if (h < heads && has_second_pack) body(h, 1, tensor.at(h, channel[1]));
      }
    }
  }

  __device__ __forceinline__ void load(const Heads<T, kWidth>& from) {
    for_each_pack(from, [&](int h, int half, const T* address) { packs[h][half] = Packed::load(address); });
  }

  __device__ __forceinline__ void prefetch(const Heads<T, kWidth>& from) const {
    for_each_pack(from, [](int, int, const T* address) { gpu::prefetch(address); });
  }

  // The sum for each head; packs that were not loaded are zeros.
  __device__ __forceinline__ auto squares() const {
    return gpu::each_of<kHeads>([&](int h) {
      Acc<T> sum = 0;
#pragma unroll
      for (const auto& pack : packs[h]) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sum += pack[i] * pack[i];
      }
      return sum;
    });
  }

  // Replaces the head's packs with value(half, i).
  template <class Value>
  __device__ __forceinline__ void set(int head, Value value) {
#pragma unroll
    for (int half = 0; half < kPacks; ++half)
      packs[head][half] = Packed::rounded(gpu::each_of<kWidth>([&](int i) { return value(half, i); }));
  }

  __device__ __forceinline__ void store(const Heads<T, kWidth>& to) const {
    for_each_pack(to, [&](int h, int half, T* address) { packs[h][half].store(address); });
  }
};

// The chunks of a head that turn come first. Each holds kWidth whole pairs: one member in each pack, or side
// by side when they are interleaved.
template <class T, Pairing kPairing, int kWidth>
struct Chunk : HeadPacks<T, kWidth, kGroupHeads, 2> {
  using Base = HeadPacks<T, kWidth, kGroupHeads, 2>;
  using Base::channel, Base::packs;
  using Packed = typename Base::Packed;
  using Index = typename Base::Index;
  using Values = Array<Acc<T>, kWidth>;

  Index pair;
  bool turns;

  __device__ __forceinline__ Chunk(int heads, Index index, Index pairs, Index channels)
      : Base{heads}, pair(index * kWidth), turns(pair < pairs) {
    if (turns) {
      channel[0] = kPairing == Pairing::kHalves ? pair : 2 * pair;
      channel[1] = channel[0] + (kPairing == Pairing::kHalves ? pairs : kWidth);
    } else {  // in halves too, so that neighbouring threads fill whole sectors
      channel[0] = pairs + pair;
      channel[1] =
          channel[0] + ceil_div<std::make_unsigned_t<Index>>(channels - 2 * pairs, 2 * kWidth) * kWidth;
    }
    this->has_second_pack = channel[1] < channels;
  }

  __device__ __forceinline__ void prefetch(const Heads<T, kWidth>& from) const {
    const bool are_adjacent = kPairing == Pairing::kInterleaved && turns;  // then one request fetches both
    this->for_each_pack(from, [&](int, int half, const T* address) {
      if (half == 0 || !are_adjacent) gpu::prefetch(address);
    });
  }

  // Replaces the head's packs with the rotation of value(half, i).
  template <class Value>
  __device__ __forceinline__ void turn(int head, const ChunkAngles<Acc<T>, kWidth>& angles, Value value) {
    Values rotated[2];
#pragma unroll
    for (int p = 0; p < kWidth; ++p) {
      const int i = kPairing == Pairing::kHalves ? p : 2 * p;
      const int j = kPairing == Pairing::kHalves ? p + kWidth : 2 * p + 1;
      Acc<T> a = value(i / kWidth, i % kWidth), b = value(j / kWidth, j % kWidth);
      rotate(a, b, angles.sin[p], angles.cos[p]);
      rotated[i / kWidth][i % kWidth] = a;
      rotated[j / kWidth][j % kWidth] = b;
    }
    packs[head][0] = Packed::rounded(rotated[0]);
    packs[head][1] = Packed::rounded(rotated[1]);
  }

  __device__ __forceinline__ void turn_all(const ChunkAngles<Acc<T>, kWidth>& angles) {
#pragma unroll
    for (int h = 0; h < kGroupHeads; ++h) turn(h, angles, [&](int half, int i) { return packs[h][half][i]; });
  }
};

template <class T, int kFull>
void must_suit_heads(gpu::PackWidth<kFull>& width, const HeadView& view) {
  width.must_align(static_cast<const T*>(view.data));
  width.must_divide(view.head_stride);
  width.must_be_dense(view.channel_stride);
}

template <class Table, int kFull>
void must_suit_angles(gpu::PackWidth<kFull>& width, const Angles& angles) {
  width.must_divide(angles.pairs);
  for (const RopeTable& table : {angles.sin, angles.cos}) {
    width.must_align(static_cast<const Table*>(table.data));
    width.must_divide(table.position_stride);
    width.must_be_dense(table.column_stride);
  }
}

}  // namespace infini
