#include "cpu/parallel.h"
#include "cpu/vector.h"
#include "ops/rope/params.h"

namespace infini {
namespace {

template <class T, class Table>
struct HeadRotator {
  using V = cpu::Vector<T>;
  using Run = cpu::Run<T>;

  cpu::Run<const Table, Acc<T>> sin, cos;
  int64_t pairs;
  Acc<T> sin_sign;

  INFINI_INLINE void turn(V& a, V& b, int64_t start, int64_t count) const {
    rotate(a, b, sin.load(start, count) * V(sin_sign), cos.load(start, count));
  }

  void rotate_halves(Run y, Run x) const {
    cpu::for_each_vector<V>(pairs, [&](int64_t start, int64_t count) {
      V a = x.load(start, count), b = x.load(pairs + start, count);
      turn(a, b, start, count);
      y.store(start, count, a);
      y.store(pairs + start, count, b);
    });
  }

  void rotate_interleaved(Run y, Run x) const {
    cpu::for_each_vector<V>(pairs, [&](int64_t start, int64_t count) {
      const int64_t low = 2 * start, low_count = std::min<int64_t>(2 * count, V::size());
      const int64_t high = low + low_count, high_count = 2 * count - low_count;
      auto [a, b] = at::vec::deinterleave2(x.load(low, low_count), x.load(high, high_count));
      turn(a, b, start, count);
      const auto [low_values, high_values] = at::vec::interleave2(a, b);
      y.store(low, low_count, low_values);
      y.store(high, high_count, high_values);
    });
  }
};

template <class T, class Table>
void rope(const RopeParams& params) {
  const Rotation& r = params.rotation;

  const auto rotate_heads = [&](int64_t token, int64_t first_head, int64_t heads) {
    const auto at = params.tokens.offsets(token);
    const int64_t position = r.position_at(at[kPosition]);
    const auto row_of = [&](const RopeTable& table, int64_t offset) {
      const Table* row = static_cast<const Table*>(table.data) + offset + position * table.position_stride;
      return cpu::Run<const Table, Acc<T>>{row, table.column_stride};
    };
    const HeadRotator<T, Table> rotator{row_of(r.sin, at[kSin]), row_of(r.cos, at[kCos]), r.pairs,
                                        r.sin_sign};

    for (int64_t h = first_head; h < first_head + heads; ++h) {
      const bool is_q = h < r.q.heads;
      const RopeTensor& tensor = is_q ? r.q : r.k;
      const auto head_of = [head = is_q ? h : h - r.q.heads](const HeadView& view, int64_t offset) {
        return cpu::Run<T>{static_cast<T*>(view.data) + offset + head * view.head_stride,
                           view.channel_stride};
      };
      const auto y = head_of(tensor.out, at[is_q ? kQOut : kKOut]),
                 x = head_of(tensor.in, at[is_q ? kQIn : kKIn]);

      params.pairing == Pairing::kHalves ? rotator.rotate_halves(y, x) : rotator.rotate_interleaved(y, x);
      if (tensor.in_place()) continue;
      for (int64_t c = 2 * r.pairs; c < r.channels; ++c) y.first[c * y.stride] = x.first[c * x.stride];
    }
  };
  cpu::parallel_stretches(params.tokens.count(), r.q.heads + r.k.heads, r.channels, rotate_heads);
}

}  // namespace

template <Isa isa>
void run_kernel(const RopeParams& params, CpuTarget<isa>) {
  cpu::visit_dtype(params.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    visit_same_or_float<T>(params.table_dtype,
                           [&](auto table_tag) { rope<T, typename decltype(table_tag)::type>(params); });
  });
}

template void run_kernel(const RopeParams&, cpu::ThisTarget);

}  // namespace infini
