#include "ops/norm/cpu_row.h"
#include "ops/rope/cpu_head.h"
#include "ops/rope_cache/params.h"

namespace infini {
namespace {

using Params = RopeCacheParams;

// Loads like a Run.
template <class T>
struct NormedHead {
  cpu::Run<T> head;
  const Norm<Acc<T>>& norm;
  const NormWeight& weight;
  cpu::Vector<T> inverse_rms;

  INFINI_INLINE cpu::Vector<T> load(int64_t start, int64_t count) const {
    return norm.normed(head.load(start, count), inverse_rms, cpu::load_weights<T>(weight, start, count));
  }
};

// Calls to.store with value(start, count) for the vectors of [begin, end).
template <class Run, class Value>
void fill(Run to, int64_t begin, int64_t end, Value value) {
  cpu::for_each_vector<typename Run::V>(end - begin, [&](int64_t start, int64_t count) {
    to.store(begin + start, count, value(begin + start, count));
  });
}

template <class T>
void store_in_cache(cpu::Run<T> x, const Projection& part, int64_t offset, int64_t head) {
  const PagedCache& cache = part.cache;
  if (cache.is_float8) {
    const cpu::Vector<T> scale(cache.scale ? *cache.scale : 1);
    fill(cpu::head_of<cpu::Float8, Acc<T>>(cache.heads, offset, head), 0, part.channels,
         [&](int64_t start, int64_t count) { return x.load(start, count) / scale; });
  } else {
    fill(cpu::head_of<T>(cache.heads, offset, head), 0, part.channels,
         [&](int64_t start, int64_t count) { return x.load(start, count); });
  }
}

template <class T, class Table>
void process_token(const Params& params, int64_t token) {
  const int64_t slot = params.slots[token * params.slots_stride];
  if (slot < 0) return;
  const cpu::HeadRotator<T, Table> turn(params.angles, token * params.sin_stride, token * params.cos_stride,
                                        params.angles.position_at(token * params.position_stride));

  for (const auto which : {Params::kQ, Params::kK, Params::kV}) {
    const Projection& part = params.parts[which];
    const auto norm = Norm<Acc<T>>::of(params.norm, part.channels);
    const int64_t offset = part.cache.offset_of(token, params.paged(slot));
    for (int64_t head = 0; head < part.count; ++head) {
      const auto x = cpu::head_of<T>(part.heads, token * part.token_stride, head);
      if (part.is_normed()) {
        const NormedHead<T> normed{x, norm, part.weight,
                                   norm.inverse_rms(cpu::sum_of_squares(x, part.channels))};
        turn(params.pairing, x, normed);
        fill(x, 2 * params.angles.pairs, part.channels,
             [&](int64_t start, int64_t count) { return normed.load(start, count); });
      } else if (which != Params::kV) {
        turn(params.pairing, x, x);
      }
      if (which != Params::kQ) store_in_cache(x, part, offset, head);
    }
  }
}

}  // namespace

template <Isa isa>
void run_kernel(const RopeCacheParams& params, CpuTarget<isa>) {
  int64_t elements = 0;
  for (const Projection& part : params.parts) elements += part.count * part.channels;
  cpu::visit_dtype(params.dtype, params.table_dtype, [&](auto tag, auto table_tag) {
    using T = typename decltype(tag)::type;
    cpu::parallel_stretches(1, params.tokens, elements, [&](int64_t, int64_t first, int64_t count) {
      for (int64_t token = first; token < first + count; ++token)
        process_token<T, typename decltype(table_tag)::type>(params, token);
    });
  });
}

template void run_kernel(const RopeCacheParams&, cpu::ThisTarget);

}  // namespace infini
