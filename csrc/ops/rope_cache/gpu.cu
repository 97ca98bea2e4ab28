// A team of lanes takes a group of one token's heads, of q, k or v, and each lane a chunk of them (see
// ops/rope/gpu_chunk.h). Heads that are too wide for that, or in an odd layout, move by elements, in a loop.
#include "core/float8.h"
#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "gpu/reduce.h"
#include "ops/norm/gpu_weight.h"
#include "ops/rope/gpu_chunk.h"
#include "ops/rope_cache/params.h"

namespace infini {
namespace {

using Params = RopeCacheParams;
using TeamIndexer = gpu::Indexer<2, 2>;  // gives a group and a token

template <class T>
struct RopeCacheArgs {
  Params params;
  Norm<Acc<T>> norm;
  int64_t first_group[Params::kParts];
  TeamIndexer teams;
};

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
};

template <class T, Pairing kPairing, int kWidth>
__device__ __forceinline__ void store_in_cache(const Chunk<T, kPairing, kWidth>& chunk,
                                               const PagedCache& cache, int64_t offset, int64_t first_head,
                                               float scale) {
  if (!cache.is_float8) return chunk.store({cache.heads, offset, first_head});
  const Heads<gpu::Float8, kWidth> to(cache.heads, offset, first_head);
  const DivisionBy<Acc<T>> divide(scale);
  chunk.for_each_pack([&](int h, int half) {
    const auto scaled = gpu::each_of<kWidth>([&](int i) { return divide(chunk.packs[h][half][i]); });
    gpu::Pack<gpu::Float8, kWidth>::rounded(scaled).store(to.at(h, chunk.channel[half]));
  });
}

// Its blocks are small; the bound keeps its registers few enough to fill a multiprocessor with loads.
template <class T, Pairing kPairing, int kWidth>
__global__ void __launch_bounds__(gpu::kRoomyBlock, 1) rope_cache_kernel(const RopeCacheArgs<T> args) {
  constexpr bool kLoops = kWidth == 1;
  using A = Acc<T>;
  using OwnChunk = Chunk<T, kPairing, kWidth>;
  using Turn = ChunkAngles<A, kWidth>;
  const Params& params = args.params;

  // Padding, and a team past the last, get no heads rather than leaving, since their lanes take part in
  // shuffles.
  const uint32_t team = blockIdx.x * blockDim.y + threadIdx.y;
  const auto at = args.teams.offsets(min(team, args.teams.count - 1));
  const int64_t group = at[0], token = at[1];
  const int which = (group >= args.first_group[Params::kK]) + (group >= args.first_group[Params::kV]);
  const Projection& part = params.parts[which];
  const int64_t first_head = (group - args.first_group[which]) * kGroupHeads,
                pairs = which == Params::kV ? 0 : params.angles.pairs;
  const int heads = static_cast<int>(min(part.count - first_head, int64_t{kGroupHeads}));
  const Heads<T, kWidth> own(part.heads, token * part.token_stride, first_head);

  const bool has_wide_tables = params.table_dtype == DType::kFloat32;
  const auto columns_of = [&](const OwnChunk& chunk) {
    return AngleColumns(params.angles, has_wide_tables ? sizeof(float) : sizeof(T),
                        token * params.position_stride, token * params.sin_stride, token * params.cos_stride,
                        chunk.pair);
  };

  // Every load but the slot's has to wait for another, so they are all asked for ahead.
  if (const OwnChunk first(heads, threadIdx.x, pairs, part.channels); first.channel[0] < part.channels) {
    first.prefetch(own);
    gpu::prefetch(params.slots.address(token * params.slots_stride));
    if (first.turns) columns_of(first).prefetch();
  }
  gpu::await_earlier_kernels();
  const int64_t slot = params.slots[token * params.slots_stride];
  const int64_t position = params.angles.position_at(token * params.position_stride);
  const int64_t chunks =
      team < args.teams.count && slot >= 0 ? ceil_div<int64_t>(part.channels, 2 * kWidth) : 0;
  const float scale = part.cache.scale ? *part.cache.scale : 1;

  const auto load_chunk = [&](int64_t index) {
    OwnChunk chunk(index < chunks ? heads : 0, index, pairs, part.channels);
    chunk.load(own);
    return chunk;
  };
  const auto load_turn = [&](const OwnChunk& chunk) {
    if (chunk.heads == 0 || !chunk.turns || slot >= params.capacity || !params.angles.has_row(position))
      return Turn::unknown();
    const AngleColumns columns = columns_of(chunk);
    return has_wide_tables ? columns.load<float, A, kWidth>(position) : columns.load<T, A, kWidth>(position);
  };
  OwnChunk chunk = load_chunk(threadIdx.x);
  Turn turn = load_turn(chunk);

  Array<A, kGroupHeads> squares{};
  if (params.parts[Params::kQ].is_normed() || params.parts[Params::kK].is_normed()) {
    const auto add_squares = [&](const OwnChunk& of) {
      Array<A, kGroupHeads> of_chunk{};
      of.for_each_pack([&](int h, int half) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) of_chunk[h] += of.packs[h][half][i] * of.packs[h][half][i];
      });
      squares = gpu::Add{}(squares, of_chunk);
    };
    add_squares(chunk);
#pragma unroll 1
    for (int64_t index = threadIdx.x + blockDim.x; kLoops && index < chunks; index += blockDim.x)
      add_squares(load_chunk(index));
    squares = gpu::OverLanes{blockDim.x}(squares, gpu::Add{});
  }

#pragma unroll 1
  for (int64_t index = threadIdx.x; index < chunks; index += blockDim.x) {
    if (index != threadIdx.x) chunk = load_chunk(index), turn = load_turn(chunk);
    if (part.is_normed()) {
      const gpu::Pack<A, kWidth> weights[] = {
          load_weights<T, kWidth>(part.weight, chunk.channel[0]),
          load_weights<T, kWidth>(part.weight, chunk.has_second_pack ? chunk.channel[1] : 0)};
#pragma unroll
      for (int h = 0; h < kGroupHeads; ++h) {
        const A inverse_rms = args.norm.inverse_rms(squares[h]);
        const auto normed = [&](int half, int i) {
          return args.norm.normed(chunk.packs[h][half][i], inverse_rms, weights[half][i]);
        };
        chunk.turns ? chunk.turn(h, turn, normed) : chunk.set(h, normed);
      }
    } else if (chunk.turns) {
      chunk.turn_all(turn);
    }
    if (chunk.turns || part.is_normed()) chunk.store(own);
    if (part.cache.heads.data && slot < params.capacity)
      store_in_cache(chunk, part.cache, params.offset_of(part.cache, token, slot), first_head, scale);
    if (!kLoops) break;
  }
}

template <class T>
bool moves_in_packs(const Params& params) {
  gpu::PackWidth<gpu::kFullWidth<T>> width;
  visit_same_or_float<T>(params.table_dtype, [&](auto tag) {
    must_suit_angles<typename decltype(tag)::type>(width, params.angles);
  });
  width.must_divide(params.sin_stride);
  width.must_divide(params.cos_stride);
  for (const Projection& part : params.parts) {
    must_suit_heads<T>(width, part.heads);
    for (int64_t count : {part.token_stride, part.channels, part.cache.page_stride, part.cache.slot_stride,
                          part.cache.token_stride})
      width.must_divide(count);
    if (part.is_normed()) must_suit_weight<T>(width, part.weight);
    if (!part.cache.heads.data) continue;
    part.cache.is_float8 ? must_suit_heads<gpu::Float8>(width, part.cache.heads)
                         : must_suit_heads<T>(width, part.cache.heads);
  }
  return width.is_full();
}

template <class T, Pairing kPairing>
void rope_and_cache(const Params& params, GpuTarget target) {
  RopeCacheArgs<T> args{params, Norm<Acc<T>>::of(params.norm, params.parts[Params::kQ].channels)};
  int64_t groups = 0, channels = 0;
  for (int which = 0; which < Params::kParts; ++which) {
    args.first_group[which] = groups;
    groups += ceil_div<int64_t>(params.parts[which].count, kGroupHeads);
    channels = std::max<int64_t>(channels, params.parts[which].channels);
  }

  constexpr int kThreads = 64;
  const bool in_packs = channels <= 2 * gpu::kFullWidth<T> * gpu::kShuffleLanes && moves_in_packs<T>(params);
  const int64_t chunks = ceil_div<int64_t>(channels, in_packs ? 2 * gpu::kFullWidth<T> : 2);
  const uint32_t lanes = gpu::team_for(std::min<int64_t>(chunks, gpu::kShuffleLanes)),
                 teams = kThreads / lanes;
  const auto kernel =
      in_packs ? rope_cache_kernel<T, kPairing, gpu::kFullWidth<T>> : rope_cache_kernel<T, kPairing, 1>;
  TeamIndexer::for_each_piece(
      {{{groups, {1, 0}}, {params.tokens, {0, 1}}}}, lanes, [&](const TeamIndexer& piece) {
        args.teams = piece;
        gpu::launch(kernel, ceil_div(piece.count, teams), dim3(lanes, teams), target, args);
      });
}

}  // namespace

void run_kernel(const RopeCacheParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    params.pairing == Pairing::kHalves ? rope_and_cache<T, Pairing::kHalves>(params, target)
                                       : rope_and_cache<T, Pairing::kInterleaved>(params, target);
  });
}

}  // namespace infini
