#include <algorithm>

#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "gpu/pack.h"
#include "ops/rope/params.h"

namespace infini {
namespace {

using gpu::Pack;
using TokenIndexer = gpu::Indexer<kRopeOperands, 2>;

// A thread owns one chunk, two packs of channels, in each head of a group; the heads share its sin and cos.
constexpr int kGroupHeads = 2;

struct RopeArgs {
  Rotation rotation;
  TokenIndexer tokens;
  int64_t chunks;    // of a head: those that turn, then those that are copied
  int64_t q_groups;  // k's follow
  int64_t groups;
};

template <class T, int kWidth>
struct Heads {
  T* first;
  int64_t head_stride;
  int64_t channel_stride;

  __device__ __forceinline__ Heads(const HeadView& view, int64_t token_offset, int64_t first_head)
      : first(static_cast<T*>(view.data) + token_offset + first_head * view.head_stride),
        head_stride(view.head_stride),
        channel_stride(kWidth > 1 ? 1 : view.channel_stride) {}

  __device__ __forceinline__ T* at(int head, int64_t channel) const {
    return first + head * head_stride + channel * channel_stride;
  }
};

template <class Table, int kWidth>
__device__ __forceinline__ auto load_angles(const RopeTable& table, int64_t offset, int64_t position,
                                            int64_t pair) {
  const int64_t column = kWidth > 1 ? pair : pair * table.column_stride;
  return Pack<Table, kWidth>::load(static_cast<const Table*>(table.data) + offset +
                                   position * table.position_stride + column);
}

// A chunk holds kWidth whole pairs: one member in each pack, or side by side when they are interleaved.
template <Pairing kPairing, class T, int kWidth>
__device__ __forceinline__ void rotate_chunk(Pack<T, kWidth> (&chunk)[2], const Array<Acc<T>, kWidth>& sin,
                                             const Array<Acc<T>, kWidth>& cos) {
  Array<Acc<T>, kWidth> rotated[2];
#pragma unroll
  for (int pair = 0; pair < kWidth; ++pair) {
    const int i = kPairing == Pairing::kHalves ? pair : 2 * pair;
    const int j = kPairing == Pairing::kHalves ? pair + kWidth : 2 * pair + 1;
    Acc<T> a = chunk[i / kWidth][i % kWidth], b = chunk[j / kWidth][j % kWidth];
    rotate(a, b, sin[pair], cos[pair]);
    rotated[i / kWidth][i % kWidth] = a;
    rotated[j / kWidth][j % kWidth] = b;
  }
  chunk[0] = Pack<T, kWidth>::rounded(rotated[0]);
  chunk[1] = Pack<T, kWidth>::rounded(rotated[1]);
}

template <class T, class Table, Pairing kPairing, int kWidth>
__device__ __forceinline__ void process_chunk(const RopeArgs& args, uint32_t token, int64_t group,
                                              int64_t chunk) {
  const Rotation& r = args.rotation;
  const auto at = args.tokens.offsets(token);
  const bool is_q = group < args.q_groups;
  const RopeTensor tensor = is_q ? r.q : r.k;
  const int64_t first_head = (is_q ? group : group - args.q_groups) * kGroupHeads;
  const int heads = static_cast<int>(min(tensor.heads - first_head, int64_t{kGroupHeads}));
  const Heads<T, kWidth> x(tensor.in, is_q ? at[kQIn] : at[kKIn], first_head);
  const Heads<T, kWidth> y(tensor.out, is_q ? at[kQOut] : at[kKOut], first_head);

  const int64_t pair = chunk * kWidth;
  const bool turns = pair < r.pairs, is_split = turns && kPairing == Pairing::kHalves;
  const int64_t channel[2] = {is_split ? pair : 2 * pair, is_split ? pair + r.pairs : 2 * pair + kWidth};
  const bool has_second_pack = channel[1] < r.channels;

  // These loads are under way while the position and then the tables arrive.
  Pack<T, kWidth> packs[kGroupHeads][2]{};
#pragma unroll
  for (int h = 0; h < kGroupHeads; ++h) {
    if (h < heads) packs[h][0] = Pack<T, kWidth>::load(x.at(h, channel[0]));
    if (h < heads && has_second_pack) packs[h][1] = Pack<T, kWidth>::load(x.at(h, channel[1]));
  }

  if (turns) {
    const int64_t position = r.position_at(at[kPosition]);
    Array<Acc<T>, kWidth> sin, cos;
    if (r.has_row(position)) {
      const auto stored_sin = load_angles<Table, kWidth>(r.sin, at[kSin], position, pair);
      const auto stored_cos = load_angles<Table, kWidth>(r.cos, at[kCos], position, pair);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sin[i] = stored_sin[i] * r.sin_sign, cos[i] = stored_cos[i];
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sin[i] = cos[i] = NAN;
    }
#pragma unroll
    for (int h = 0; h < kGroupHeads; ++h) rotate_chunk<kPairing>(packs[h], sin, cos);
  }

#pragma unroll
  for (int h = 0; h < kGroupHeads; ++h) {
    if (h < heads) packs[h][0].store(y.at(h, channel[0]));
    if (h < heads && has_second_pack) packs[h][1].store(y.at(h, channel[1]));
  }
}

// A block is chunks by groups by tokens. Only heads far wider or more numerous than a model's need kLoops.
template <class T, class Table, Pairing kPairing, int kWidth, bool kLoops>
__global__ void __launch_bounds__(gpu::kBlockThreads) rope_kernel(const RopeArgs args) {
  const uint32_t token = blockIdx.x * blockDim.z + threadIdx.z,
                 first_group = blockIdx.y * blockDim.y + threadIdx.y;
  if (token >= args.tokens.count) return;
  if constexpr (kLoops) {
    for (int64_t group = first_group; group < args.groups; group += gridDim.y * blockDim.y) {
      for (int64_t chunk = threadIdx.x; chunk < args.chunks; chunk += blockDim.x) {
        process_chunk<T, Table, kPairing, kWidth>(args, token, group, chunk);
      }
    }
  } else if (first_group < args.groups) {
    process_chunk<T, Table, kPairing, kWidth>(args, token, first_group, threadIdx.x);
  }
}

template <class T, class Table>
int widest_pack(const RopeParams& params) {
  const Rotation& r = params.rotation;
  gpu::PackWidth<T> width;
  width.must_divide(r.pairs);
  width.must_divide(r.channels);
  for (const RopeTensor& tensor : {r.q, r.k}) {
    if (tensor.heads == 0) continue;
    for (const HeadView& view : {tensor.out, tensor.in}) {
      width.must_align(static_cast<const T*>(view.data));
      width.must_divide(view.head_stride);
      width.must_be_dense(view.channel_stride);
    }
  }
  for (const RopeTable& table : {r.sin, r.cos}) {
    width.must_align(static_cast<const Table*>(table.data));
    width.must_divide(table.position_stride);
    width.must_be_dense(table.column_stride);
  }
  for (const auto& dim : params.tokens.dims) {
    for (int operand : {kQOut, kQIn, kKOut, kKIn, kSin, kCos}) width.must_divide(dim.strides[operand]);
  }
  return width.value();
}

template <class T, class Table, Pairing kPairing>
void rope(const RopeParams& params, GpuTarget target) {
  constexpr int64_t kThreads = gpu::kBlockThreads, kMaxBlockDepth = 64;
  const Rotation& r = params.rotation;
  const int64_t grid_rows = gpu::device_limits(target.device).grid_rows;

  RopeArgs args{r};
  args.q_groups = ceil_div<int64_t>(r.q.heads, kGroupHeads);
  args.groups = args.q_groups + ceil_div<int64_t>(r.k.heads, kGroupHeads);
  const bool copies = !r.q.in_place() || !r.k.in_place();
  const int64_t channels = copies ? r.channels : 2 * r.pairs;
  if (channels == 0) return;

  int width = widest_pack<T, Table>(params);
  const bool loops = channels > 2 * width * kThreads || args.groups > grid_rows;
  if (loops) width = 1;
  args.chunks = ceil_div<int64_t>(channels, 2 * width);

  dim3 block, grid;
  block.x = std::min<int64_t>(args.chunks, kThreads);
  grid.y = std::min<int64_t>(ceil_div<int64_t>(args.groups, kThreads / block.x), grid_rows);
  block.y = std::min<int64_t>(ceil_div<int64_t>(args.groups, grid.y), kThreads / block.x);
  block.z = std::min<int64_t>(kThreads / (block.x * block.y), kMaxBlockDepth);

  auto kernel = rope_kernel<T, Table, kPairing, 1, true>;
  if (!loops) {
    gpu::visit_power_of_two<gpu::kFullWidth<T>>(width, [&](auto kWidth) {
      kernel = rope_kernel<T, Table, kPairing, decltype(kWidth)::value, false>;
    });
  }
  TokenIndexer::for_each_piece(params.tokens, block.x * block.y, [&](const TokenIndexer& tokens) {
    args.tokens = tokens;
    grid.x = ceil_div(tokens.count, block.z);
    gpu::launch(kernel, grid, block, target, args);
  });
}

}  // namespace

void run_kernel(const RopeParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    visit_same_or_float<T>(params.table_dtype, [&](auto table_tag) {
      using Table = typename decltype(table_tag)::type;
      params.pairing == Pairing::kHalves ? rope<T, Table, Pairing::kHalves>(params, target)
                                         : rope<T, Table, Pairing::kInterleaved>(params, target);
    });
  });
}

}  // namespace infini
