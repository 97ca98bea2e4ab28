#include "cpu/parallel.h"
#include "ops/rope/cpu_head.h"

namespace infini {
namespace {

template <class T, class Table>
void rope(const RopeParams& params) {
  const Rotation& r = params.rotation;

  const auto rotate_heads = [&](int64_t token, int64_t first_head, int64_t heads) {
    const auto at = params.tokens.offsets(token);
    const cpu::HeadRotator<T, Table> turn(r.angles, at[kSin], at[kCos], r.angles.position_at(at[kPosition]));

    for (int64_t h = first_head; h < first_head + heads; ++h) {
      const bool is_q = h < r.q.heads;
      const RopeTensor& tensor = is_q ? r.q : r.k;
      const int64_t head = is_q ? h : h - r.q.heads;
      const auto y = cpu::head_of<T>(tensor.out, at[is_q ? kQOut : kKOut], head);
      const auto x = cpu::head_of<T>(tensor.in, at[is_q ? kQIn : kKIn], head);

      turn(params.pairing, y, x);
      if (tensor.in_place()) continue;
      for (int64_t c = 2 * r.angles.pairs; c < r.channels; ++c) y.first[c * y.stride] = x.first[c * x.stride];
    }
  };
  cpu::parallel_stretches(params.tokens.count(), r.q.heads + r.k.heads, r.channels, rotate_heads);
}

}  // namespace

template <Isa isa>
void run_kernel(const RopeParams& params, CpuTarget<isa>) {
  cpu::visit_dtype(params.dtype, params.table_dtype, [&](auto tag, auto table_tag) {
    using T = typename decltype(tag)::type;
    rope<T, typename decltype(table_tag)::type>(params);
  });
}

template void run_kernel(const RopeParams&, cpu::ThisTarget);

}  // namespace infini
