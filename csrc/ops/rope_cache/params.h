// What the kernels of rope_and_cache_ take.
#pragma once

#include "ops/norm/arithmetic.h"
#include "ops/rope/params.h"

namespace infini {

struct PagedCache {
  HeadView heads;  // without data for q
  int64_t page_stride;
  int64_t slot_stride;
  int64_t token_stride;  // 0, but for a stand-in with a row for each token
  bool is_float8;
  const float* scale;  // null for 1
};

// q, k or v.
struct Projection {
  HeadView heads;
  int64_t token_stride;
  int64_t count;  // of heads
  int64_t channels;
  NormWeight weight;  // absent unless the heads are normalised
  PagedCache cache;

  INFINI_INLINE bool is_normed() const { return weight.values.type != Side::Type::kAbsent; }
};

// All of it goes to a GPU as it is.
struct RopeCacheParams {
  enum Part { kQ, kK, kV, kParts };

  DType dtype;
  DType table_dtype;
  Pairing pairing;
  Projection parts[kParts];
  NormOptions norm;
  Angles angles;
  Integers slots;
  int64_t tokens;
  int64_t position_stride, sin_stride, cos_stride, slots_stride;  // from one token to the next
  int64_t page_size;
  int64_t capacity;  // in slots

  INFINI_INLINE int64_t offset_of(const PagedCache& cache, int64_t token, int64_t slot) const {
    return slot / page_size * cache.page_stride + slot % page_size * cache.slot_stride +
           token * cache.token_stride;
  }
};

// Every slot and position of a token that is not padding must be valid.
template <Isa isa>
void run_kernel(const RopeCacheParams& params, CpuTarget<isa>);
// One that is not gives NaN in the channels that turn.
void run_kernel(const RopeCacheParams& params, GpuTarget target);

}  // namespace infini
