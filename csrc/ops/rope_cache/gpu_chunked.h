// rope_and_cache_ where each lane of a team takes a chunk of its heads (see ops/rope/gpu_chunk.h). Chunks of
// single elements serve any layout and, in a loop, any size of head.
#pragma once

#include "ops/rope_cache/gpu_job.h"

namespace infini {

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
__global__ void __launch_bounds__(gpu::kRoomyBlock, 1) rope_cache_kernel(const RopeCacheArgs<T> args) {
  constexpr bool kLoops = kWidth == 1;
  using A = Acc<T>;
  using OwnChunk = Chunk<T, kPairing, kWidth>;
  using Turn = ChunkAngles<A, kWidth>;

  HeadJob<T> job{args.params, args.deal};
  const Projection& part = job.part;
  const int64_t first_head = job.place.group * kGroupHeads, pairs = job.is_v ? 0 : args.params.angles.pairs;
  const int heads = job.exists ? static_cast<int>(min(part.count - first_head, int64_t{kGroupHeads})) : 0;
  const Heads<T, kWidth> own(part.heads, job.token * part.token_stride, first_head);
  const OwnChunk first(heads, threadIdx.x, pairs, part.channels);
  const bool is_within_head = first.channel[0] < part.channels;
  if (is_within_head) first.prefetch(own);
  job.prefetch_sides(first, first.pair);

  gpu::await_earlier_kernels();
  job.load_sides();
  Array<gpu::Pack<A, kWidth>, 2> weights{};
  if (part.is_normed() && is_within_head) weights = load_weights_of(part, first);
  const int64_t chunks = job.exists && job.slot >= 0 ? ceil_div<int64_t>(part.channels, 2 * kWidth) : 0;

  const auto load_chunk = [&](int64_t index) {
    OwnChunk chunk(index < chunks ? heads : 0, index, pairs, part.channels);
    chunk.load(own);
    return chunk;
  };
  const auto load_turn = [&](const OwnChunk& chunk) {
    if (chunk.heads == 0 || !chunk.turns || !job.has_angles()) return Turn::unknown();
    const AngleColumns columns = job.columns_of(job.token, chunk.pair);
    return job.visit_tables(
        [&](auto table) { return columns.load<decltype(table), A, kWidth>(job.position); });
  };
  OwnChunk chunk = load_chunk(threadIdx.x);
  Turn turn = load_turn(chunk);

  Array<A, kGroupHeads> squares{};
  if (part.is_normed()) {
    squares = squares_of(chunk);
#pragma unroll 1
    for (int64_t index = threadIdx.x + blockDim.x; kLoops && index < chunks; index += blockDim.x)
      squares = gpu::Add{}(squares, squares_of(load_chunk(index)));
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
    job.cache(chunk, first_head);
    if (!kLoops) break;
  }
}

}  // namespace infini
