// rope_and_cache_ where each lane of a team takes a chunk of its heads (see ops/rope/gpu_chunk.h). Chunks of
// single elements serve any layout and, in a loop, any size of head.
#pragma once

#include "gpu/reduce.h"
#include "ops/rope_cache/gpu_args.h"
#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_deal.h"
#include "ops/rope_cache/gpu_sides.h"

namespace infini {

template <class T>
using ChunkedArgs = CacheArgs<T, HeadDeal>;

// With a branch on the type for each pack, as in load_weights, a small call takes 0.1 us longer.
template <class T, Pairing kPairing, int kWidth>
__device__ __forceinline__ auto load_weights_of(const Projection& part,
                                                const Chunk<T, kPairing, kWidth>& chunk) {
  return part.weight.values.visit_present<T>([&](const auto* all) {
    using Packed = gpu::Pack<std::decay_t<decltype(*all)>, kWidth>;
    const auto packs = gpu::each_of<2>([&](int half) {
      const auto channel = chunk.has_second_pack ? chunk.channel[half] : chunk.channel[0];
      return Packed::load(all + (kWidth > 1 ? channel : channel * part.weight.stride));
    });
    return gpu::each_of<2>([&](int half) { return gpu::Pack<Acc<T>, kWidth>::of(packs[half]); });
  });
}

// Its blocks are small; the bound keeps its registers few enough to fill a multiprocessor with loads.
template <class T, Pairing kPairing, int kWidth>
__global__ void __launch_bounds__(gpu::kRoomyBlock, 1) rope_cache_kernel(const ChunkedArgs<T> args) {
  constexpr bool kLoops = kWidth == 1;
  using A = Acc<T>;
  using OwnChunk = Chunk<T, kPairing, kWidth>;
  using Turn = ChunkAngles<A, kWidth>;
  using Sides = TokenSides<T, int64_t>;
  const RopeCacheParams& params = args.params;

  // Padding, and a team past the last, get no heads rather than leaving, since their lanes take part in the
  // reduction.
  const HeadDeal::Place place = args.plan.own();
  const Projection& part = params.parts[place.part];
  const bool is_v = place.part == RopeCacheParams::kV;
  const bool exists = place.token < params.tokens && place.first_head < part.count;
  const int64_t token = exists ? place.token : 0, pairs = is_v ? 0 : params.angles.pairs;
  const int heads = exists ? static_cast<int>(min(part.count - place.first_head, int64_t{kGroupHeads})) : 0;
  const Heads<T, kWidth> own(part.heads, token * part.token_stride, place.first_head);
  const OwnChunk first(heads, threadIdx.x, pairs, part.channels);
  const bool is_within_head = first.channel[0] < part.channels;
  if (is_within_head) first.prefetch(own);
  // A team of v has no angles of its own, and asks for those of a token whose blocks have yet to start.
  const int64_t wanted = is_v ? token + args.plan.early_tokens : token;
  if (wanted < params.tokens && (is_v || token < args.plan.early_tokens))
    Sides{params, wanted}.prefetch(first.pair);
  if (place.token == 0 && place.first_head == 0) prefetch_scale_and_weights<T>(part, first.channel);

  gpu::await_earlier_kernels();
  Sides sides{params, token};
  sides.load();
  const float scale = scale_of(part.cache);
  Array<gpu::Pack<A, kWidth>, 2> weights{};
  if (part.is_normed() && is_within_head) weights = load_weights_of(part, first);
  const int64_t chunks = exists && !sides.is_padding() ? ceil_div<int64_t>(part.channels, 2 * kWidth) : 0;

  const auto load_chunk = [&](int64_t index) {
    OwnChunk chunk(index < chunks ? heads : 0, index, pairs, part.channels);
    chunk.load(own);
    return chunk;
  };
  const auto load_turn = [&](const OwnChunk& chunk) {
    if (chunk.heads == 0 || !chunk.turns || !sides.has_angles()) return Turn::unknown();
    return sides.with_angles(chunk.pair, [](auto row) { return row.template load<A, kWidth>(); });
  };
  OwnChunk chunk = load_chunk(threadIdx.x);
  Turn turn = load_turn(chunk);

  Array<A, kGroupHeads> squares{};
  if (part.is_normed()) {
    squares = chunk.squares();
#pragma unroll 1
    for (int64_t index = threadIdx.x + blockDim.x; kLoops && index < chunks; index += blockDim.x)
      squares = gpu::Add{}(squares, load_chunk(index).squares());
    squares = gpu::sum_of_small_team<HeadDeal::kThreads>(squares);
  }

#pragma unroll 1
  for (int64_t index = threadIdx.x; index < chunks; index += blockDim.x) {
    if (index != threadIdx.x) chunk = load_chunk(index), turn = load_turn(chunk);
    if (part.is_normed()) {
      if (index != threadIdx.x) weights = load_weights_of(part, chunk);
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
    if (part.cache.heads.data && sides.has_slot())
      store_in_cache(chunk, part.cache, scale, part.cache.offset_of(token, sides.paged_slot()),
                     place.first_head);
    if (!kLoops) break;
  }
}

}  // namespace infini
