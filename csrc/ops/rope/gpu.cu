#include <algorithm>

#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "ops/rope/gpu_chunk.h"

namespace infini {
namespace {

using TokenIndexer = gpu::Indexer<kRopeOperands, 2>;

struct RopeArgs {
  Rotation rotation;
  TokenIndexer tokens;
  int64_t chunks;    // of a head: those that turn, then those that are copied
  int64_t q_groups;  // k's follow
  int64_t groups;
};

template <class T, class Table, Pairing kPairing, int kWidth>
__device__ __forceinline__ void process_chunk(const RopeArgs& args, uint32_t token, int64_t group,
                                              int64_t index) {
  const Rotation& r = args.rotation;
  const auto at = args.tokens.offsets(token);
  const bool is_q = group < args.q_groups;
  const RopeTensor tensor = is_q ? r.q : r.k;
  const int64_t first_head = (is_q ? group : group - args.q_groups) * kGroupHeads;
  const int heads = static_cast<int>(min(tensor.heads - first_head, int64_t{kGroupHeads}));
  const Heads<T, kWidth> x(tensor.in, is_q ? at[kQIn] : at[kKIn], first_head);
  const Heads<T, kWidth> y(tensor.out, is_q ? at[kQOut] : at[kKOut], first_head);

  // Its loads are under way while the position and then the tables arrive.
  Chunk<T, kPairing, kWidth> chunk(x, heads, index, r.angles.pairs, r.channels);
  if (chunk.turns) {
    using Turn = ChunkAngles<Acc<T>, kWidth>;
    const int64_t position = r.angles.position_at(at[kPosition]);
    chunk.turn_all(r.angles.has_row(position)
                       ? Turn::template load<Table>(r.angles, at[kSin], at[kCos], position, chunk.pair)
                       : Turn::unknown());
  }
  chunk.store(y);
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
  gpu::PackWidth<gpu::kFullWidth<T>> width;
  width.must_divide(r.channels);
  must_suit_angles<Table>(width, r.angles);
  for (const RopeTensor& tensor : {r.q, r.k}) {
    if (tensor.heads == 0) continue;
    must_suit_heads<T>(width, tensor.out);
    must_suit_heads<T>(width, tensor.in);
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
  const int64_t channels = copies ? r.channels : 2 * r.angles.pairs;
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
