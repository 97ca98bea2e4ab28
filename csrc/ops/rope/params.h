#pragma once

#include "core/dtype.h"
#include "core/layout.h"
#include "core/target.h"

namespace infini {

// The values match infini_ops.RoPEAlgo.
enum class Pairing { kInterleaved = 0, kHalves = 1 };

template <class V>
INFINI_INLINE void rotate(V& a, V& b, V sin, V cos) {
  const V rotated_a = a * cos - b * sin;
  b = a * sin + b * cos;
  a = rotated_a;
}

// The operands that a token's index leads to.
enum RopeOperand { kQOut, kQIn, kKOut, kKIn, kPosition, kSin, kCos, kRopeOperands };

// A token's heads in one tensor.
struct HeadView {
  void* data;
  int64_t head_stride;
  int64_t channel_stride;
};

struct RopeTensor {
  HeadView out;
  HeadView in;
  int64_t heads;  // 0 for an absent k

  INFINI_INLINE bool in_place() const { return out.data == in.data; }
};

struct RopeTable {
  const void* data;
  int64_t position_stride;
  int64_t column_stride;

  template <class Table>
  INFINI_INLINE const Table* row(int64_t token_offset, int64_t position) const {
    return static_cast<const Table*>(data) + token_offset + position * position_stride;
  }
};

struct Angles {
  RopeTable sin, cos;
  Integers positions;  // without data if the tables have a row for each token
  int64_t table_length;
  int64_t pairs;
  float sin_sign;  // -1 turns back

  INFINI_INLINE int64_t position_at(int64_t offset) const { return positions.data ? positions[offset] : 0; }
  INFINI_INLINE bool has_row(int64_t position) const { return position >= 0 && position < table_length; }
};

// Everything but the tokens' layout, which has another form on the GPU.
struct Rotation {
  RopeTensor q, k;
  int64_t channels;
  Angles angles;
};

struct RopeParams {
  DType dtype;
  DType table_dtype;
  Pairing pairing;
  Rotation rotation;
  Layout<kRopeOperands> tokens;
};

// Every position must be valid.
template <Isa isa>
void run_kernel(const RopeParams& params, CpuTarget<isa>);
// A position outside the tables gives NaN.
void run_kernel(const RopeParams& params, GpuTarget target);

}  // namespace infini
