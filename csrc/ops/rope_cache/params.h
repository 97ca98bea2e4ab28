// What the kernels of rope_and_cache_ take.
#pragma once

#include "ops/norm/arithmetic.h"
#include "ops/rope/params.h"

namespace infini {

struct PagedSlot {
  int64_t page, in_page;
};

struct PagedCache {
  HeadView heads;  // without data for q
  int64_t page_stride;
  int64_t slot_stride;
  int64_t token_stride;  // 0, but for a stand-in with a row for each token
  bool is_float8;
  const float* scale;  // null for 1

  INFINI_INLINE int64_t offset_of(int64_t token, PagedSlot slot) const {
    return slot.page * page_stride + slot.in_page * slot_stride + token * token_stride;
  }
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
  // Between two heads; negative if they overlap, as v's may.
  int64_t gap() const { return count > 1 ? heads.head_stride - channels : 0; }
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

  INFINI_INLINE PagedSlot paged(int64_t slot) const { return {slot / page_size, slot % page_size}; }

  bool has_gaps() const { return parts[kQ].gap() || parts[kK].gap() || parts[kV].gap(); }

  // Never 0.
  int64_t elements_in_token() const {
    int64_t elements = 0;
    for (const Projection& part : parts) elements += part.count * part.channels;
    return elements;
  }
};

// Every slot and position of a token that is not padding must be valid.
template <Isa isa>
void run_kernel(const RopeCacheParams& params, CpuTarget<isa>);
// One that is not gives NaN in the channels that turn.
void run_kernel(const RopeCacheParams& params, GpuTarget target);

}  // namespace infini
