// The rotation of one head on the CPU.
#pragma once

#include "cpu/vector.h"
#include "ops/rope/params.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

template <class T, class A = Acc<T>>
Run<T, A> head_of(const HeadView& view, int64_t token_offset, int64_t head) {
  return {static_cast<T*>(view.data) + token_offset + head * view.head_stride, view.channel_stride};
}

// Turns heads by one token's angles.
template <class T, class Table>
class HeadRotator {
 public:
  HeadRotator(const Angles& angles, int64_t sin_offset, int64_t cos_offset, int64_t position)
      : sin_{angles.sin.row<Table>(sin_offset, position), angles.sin.column_stride},
        cos_{angles.cos.row<Table>(cos_offset, position), angles.cos.column_stride},
        pairs_(angles.pairs),
        sin_sign_(angles.sin_sign) {}

  // Writes the channels of y that turn. x is a Run, or loads like one.
  template <class Source>
  void operator()(Pairing pairing, Run<T> y, Source x) const {
    pairing == Pairing::kHalves ? rotate_halves(y, x) : rotate_interleaved(y, x);
  }

 private:
  using V = Vector<T>;

  INFINI_INLINE void turn(V& a, V& b, int64_t start, int64_t count) const {
    rotate(a, b, sin_.load(start, count) * V(sin_sign_), cos_.load(start, count));
  }

  template <class Source>
  void rotate_halves(Run<T> y, Source x) const {
    for_each_vector<V>(pairs_, [&](int64_t start, int64_t count) {
      V a = x.load(start, count), b = x.load(pairs_ + start, count);
      turn(a, b, start, count);
      y.store(start, count, a);
      y.store(pairs_ + start, count, b);
    });
  }

  template <class Source>
  void rotate_interleaved(Run<T> y, Source x) const {
    for_each_vector<V>(pairs_, [&](int64_t start, int64_t count) {
      const int64_t low = 2 * start, low_count = std::min<int64_t>(2 * count, V::size());
      const int64_t high = low + low_count, high_count = 2 * count - low_count;
      auto [a, b] = at::vec::deinterleave2(x.load(low, low_count), x.load(high, high_count));
      turn(a, b, start, count);
      const auto [low_values, high_values] = at::vec::interleave2(a, b);
      y.store(low, low_count, low_values);
      y.store(high, high_count, high_values);
    });
  }

  Run<const Table, Acc<T>> sin_, cos_;
  int64_t pairs_;
  Acc<T> sin_sign_;
};

}  // namespace CPU_CAPABILITY
}  // namespace infini::cpu
