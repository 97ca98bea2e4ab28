// Stores a thread's packs in a paged cache.
#pragma once

#include "core/float8.h"
#include "gpu/unroll.h"
#include "ops/rope/gpu_chunk.h"
#include "ops/rope_cache/params.h"

namespace infini {

// Rounds as a division does (Markstein, 1990) for a third of the work, short of where float8 saturates
// anyway.
template <class A>
struct DivisionBy {
  A divisor, inverse;

  __device__ __forceinline__ explicit DivisionBy(A divisor) : divisor(divisor), inverse(1 / divisor) {}

  __device__ __forceinline__ A operator()(A x) const {
    const A estimate = x * inverse;
    return fabs(estimate) < 2 * kLargestFloat8 ? fma(-fma(estimate, divisor, -x), inverse, estimate)
                                               : estimate;
  }

  template <int kWidth, class Value>
  __device__ __forceinline__ gpu::Pack<gpu::Float8, kWidth> to_float8s(Value value) const {
    return gpu::Pack<gpu::Float8, kWidth>::rounded(
        gpu::each_of<kWidth>([&](int i) { return (*this)(value(i)); }));
  }
};

template <class T, int kWidth, int kHeads, int kPacks>
__device__ __forceinline__ void store_in_cache(const HeadPacks<T, kWidth, kHeads, kPacks>& own,
                                               const PagedCache& cache, float scale, int64_t offset,
                                               int64_t first_head, unsigned head_step = 1) {
  if (!cache.is_float8) {
    Heads<T, kWidth> to(cache.heads, offset, first_head, head_step);
    gpu::forget_origin(to.first);  // or nvcc splits some of the stores into words
    return own.store(to);
  }
  const Heads<gpu::Float8, kWidth> to(cache.heads, offset, first_head, head_step);
  const DivisionBy<Acc<T>> divide(scale);
  gpu::Pack<gpu::Float8, kWidth> packs[kHeads][kPacks];
  gpu::unrolled_while<kHeads>([&](int h) {
    if (h >= own.heads) return false;
#pragma unroll
    for (int half = 0; half < kPacks; ++half)
      packs[h][half] = divide.template to_float8s<kWidth>([&](int i) { return own.packs[h][half][i]; });
    return true;
  });
  // The parts of a sector are cheaper to store one right after the other.
  own.for_each_pack(to, [&](int h, int half, gpu::Float8* address) { packs[h][half].store(address); });
}

}  // namespace infini
