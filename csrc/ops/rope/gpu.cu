#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "ops/rope/gpu_chunk.h"

namespace infini {
namespace {

using TokenIndexer = gpu::Indexer<kRopeOperands, 2>;
using ChunkIndexer = gpu::Indexer<2, 2>;  // gives a chunk and a group

// Threads go through a head's chunks, a token's groups and the tokens, as they usually lie in memory.
struct RopeArgs {
  Rotation rotation;
  int64_t q_groups;     // k's follow
  ChunkIndexer chunks;  // of one token
  gpu::Divisor per_token;
  TokenIndexer tokens;
};

template <class T, class Table, Pairing kPairing, int kWidth>
__global__ void __launch_bounds__(gpu::kBlockThreads) rope_kernel(const RopeArgs args) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, token = args.per_token.divide(thread);
  if (token >= args.tokens.count) return;
  const auto at = args.tokens.offsets(token);
  const auto place = args.chunks.offsets(thread - token * args.chunks.count);
  const int64_t index = place[0], group = place[1];

  const Rotation& r = args.rotation;
  const bool is_q = group < args.q_groups;
  const RopeTensor tensor = is_q ? r.q : r.k;
  const int64_t first_head = (is_q ? group : group - args.q_groups) * kGroupHeads;
  const int heads = static_cast<int>(min(tensor.heads - first_head, int64_t{kGroupHeads}));
  const Heads<T, kWidth> x(tensor.in, is_q ? at[kQIn] : at[kKIn], first_head);
  const Heads<T, kWidth> y(tensor.out, is_q ? at[kQOut] : at[kKOut], first_head);
  Chunk<T, kPairing, kWidth> chunk(heads, index, r.angles.pairs, r.channels);
  const AngleColumns columns(r.angles, sizeof(Table), at[kPosition], at[kSin], at[kCos], chunk.pair);
  chunk.prefetch(x);  // or it would wait for the guess at the position
  if (chunk.turns) columns.prefetch();

  gpu::await_earlier_kernels();
  chunk.load(x);  // under way while the position and then the tables arrive
  if (chunk.turns) {
    const int64_t position = columns.position();
    chunk.turn_all(r.angles.has_row(position) ? columns.row<Table>(position).template load<Acc<T>, kWidth>()
                                              : ChunkAngles<Acc<T>, kWidth>::unknown());
  }
  chunk.store(y);
}

template <class T, class Table>
int widest_pack(const RopeParams& params) {
  const Rotation& r = params.rotation;
  gpu::PackWidth<gpu::kFullWidth<T>> width;
  if (r.channels > INT32_MAX / 2) return 1;  // see Chunk::Index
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
  const Rotation& r = params.rotation;
  const bool copies = !r.q.in_place() || !r.k.in_place();
  const int64_t channels = copies ? r.channels : 2 * r.angles.pairs;
  if (channels == 0) return;

  RopeArgs args{r, ceil_div<int64_t>(r.q.heads, kGroupHeads)};
  const int64_t groups = args.q_groups + ceil_div<int64_t>(r.k.heads, kGroupHeads);
  gpu::visit_power_of_two<gpu::kFullWidth<T>>(widest_pack<T, Table>(params), [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const Layout<2> of_token{{{ceil_div<int64_t>(channels, 2 * kWidth), {1, 0}}, {groups, {0, 1}}}};
    ChunkIndexer::for_each_piece(of_token, 1, [&](const ChunkIndexer& chunks) {
      args.chunks = chunks;
      args.per_token = gpu::Divisor::of(chunks.count);
      TokenIndexer::for_each_piece(params.tokens, chunks.count, [&](const TokenIndexer& tokens) {
        args.tokens = tokens;
        gpu::launch_threads(rope_kernel<T, Table, kPairing, kWidth>, tokens.count * chunks.count, target,
                            args);
      });
    });
  });
}

}  // namespace

void run_kernel(const RopeParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype, params.table_dtype, [&](auto tag, auto table_tag) {
    using T = typename decltype(tag)::type;
    using Table = typename decltype(table_tag)::type;
    params.pairing == Pairing::kHalves ? rope<T, Table, Pairing::kHalves>(params, target)
                                       : rope<T, Table, Pairing::kInterleaved>(params, target);
  });
}

}  // namespace infini
