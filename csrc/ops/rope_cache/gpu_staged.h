// rope_and_cache_ for heads that do not suit chunks, mostly because their pairs do not fill whole packs.
// Lanes load and store packs as they lie in memory, and the two members of a pair meet in shared memory.
#pragma once

#include "ops/norm/gpu_weight.h"
#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_sides.h"
#include "ops/rope_cache/gpu_stage.h"
#include "ops/rope_cache/gpu_staged_plan.h"

namespace infini {

template <class T>
using StagedArgs = CacheArgs<T, StagedPlan>;

// The pairs that a lane turns lie a team apart.
__device__ __forceinline__ unsigned pair_of_lane(int p) { return threadIdx.x + p * blockDim.x; }

// All threads of the block must call it. The norm's factor commutes with the rotation and is applied last, so
// that its sum needs no barrier of its own.
template <class T, int kWidth, int kHeads, class A>
__device__ __forceinline__ void norm_and_turn(HeadPacks<T, kWidth, kHeads, 1>& own, const StagedArgs<T>& args,
                                              bool is_normed, const gpu::Pack<A, kWidth>& weights,
                                              const Array<ChunkAngles<A, 1>, kWidth / 2>& turns) {
  const Stage<A, kWidth, kHeads> stage(threadIdx.y);
  const auto put_all = [&](auto value) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      stage.of_lane(threadIdx.x, i).put(gpu::each_of<kHeads>([&](int h) {
        return value(own.packs[h][0][i], i);
      }));
  };
  if (is_normed) {
    stage.squares(threadIdx.x).put(own.squares());
    put_all([&](A x, int i) { return x * args.norm.gain(weights[i]); });
  } else {
    put_all([](A x, int) { return x; });
  }
  __syncthreads();

  if (is_normed) stage.add_up_squares([&](A squares) { return args.norm.inverse_rms(squares); });
  const bool is_interleaved = args.params.pairing == Pairing::kInterleaved;
  const unsigned pairs = args.params.angles.pairs;
#pragma unroll
  for (int p = 0; p < kWidth / 2; ++p) {
    if (pair_of_lane(p) >= pairs) continue;
    const unsigned low = pair_of_lane(p) << is_interleaved;
    const auto first = stage.of_channel(low), second = stage.of_channel(low + (is_interleaved ? 1 : pairs));
    auto a = first.get(), b = second.get();
#pragma unroll
    for (int h = 0; h < kHeads; ++h) rotate(a[h], b[h], turns[p].sin[0], turns[p].cos[0]);
    first.put(a), second.put(b);
  }
  __syncthreads();

  auto results = gpu::each_of<kWidth>([&](int i) { return stage.of_lane(threadIdx.x, i).get(); });
  if (is_normed) {
    const auto inverses = stage.totals().get();
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      results[i] = gpu::each_of<kHeads>([&](int h) { return results[i][h] * inverses[h]; });
  }
#pragma unroll
  for (int h = 0; h < kHeads; ++h) own.set(h, [&](int, int i) { return results[i][h]; });
}

// A team of k also takes the same heads of v. Padding, and a team past the last, get no heads rather than
// leaving, since the block has barriers.
template <class T, int kWidth, int kPart, int kHeads>
__device__ __forceinline__ void run_team(const StagedArgs<T>& args, uint32_t batch, uint32_t block) {
  constexpr bool kIsK = kPart == RopeCacheParams::kK;
  using A = Acc<T>;
  using Packs = HeadPacks<T, kWidth, kHeads, 1>;
  using Sides = TokenSides<T, uint32_t>;
  const RopeCacheParams params = narrowed(args.params);
  const Projection &part = params.parts[kPart], &v = params.parts[params.kV];

  const auto [groups, fewest_heads] = args.plan.groups[kPart];
  const uint32_t team = block * blockDim.y + threadIdx.y, later = groups.divide(team);
  const uint32_t group = team - later * groups.value, token = batch * blockDim.y + later;
  const uint32_t channel = threadIdx.x * kWidth, pairs = params.angles.pairs;
  const bool exists = token < params.tokens;
  const bool changes = channel < (part.is_normed() ? part.channels : 2 * pairs);
  const int heads = exists ? fewest_heads + (group + fewest_heads * groups.value < part.count) : 0;
  Packs own{(kIsK ? channel < part.channels : changes) ? heads : 0, {static_cast<int>(channel)}};
  Packs of_v{kIsK && channel < v.channels ? heads : 0, {static_cast<int>(channel)}};
  const auto heads_in = [group, step = groups.value](const Projection& part, uint32_t token) {
    return Heads<T, kWidth>(part.heads, token * part.token_stride, group, step);
  };
  const auto prefetch_heads = [&](uint32_t token) {
    own.prefetch(heads_in(part, token)), of_v.prefetch(heads_in(v, token));
  };

  if (exists && token < args.plan.tokens_ahead * 5 / 8) {  // more would hold up the kernel ahead
    prefetch_heads(token);
    if (team == 0 && batch == 0) {
      prefetch_scale_and_weights<T>(part, own.channel);
      if (kIsK) prefetch_scale_and_weights<T>(v, of_v.channel);
    }
    Sides{params, token}.prefetch(channel);
  }
  const uint32_t ahead = token + args.plan.tokens_ahead;
  if (kIsK && group == 0 && ahead < params.tokens) Sides{params, ahead}.prefetch(channel);

  gpu::await_earlier_kernels();
  Sides sides{params, exists ? token : 0};
  sides.load();
  const float k_scale = kIsK ? scale_of(part.cache) : 1, v_scale = kIsK ? scale_of(v.cache) : 1;
  gpu::Pack<A, kWidth> weights{};
  if (part.is_normed() && changes) weights = load_weights<T, kWidth>(part.weight, channel);
  if (sides.is_padding()) own.heads = of_v.heads = 0;
  own.load(heads_in(part, token)), of_v.load(heads_in(v, token));

  const bool caches = kIsK && sides.has_slot();
  const PagedSlot slot = caches ? sides.paged_slot() : PagedSlot{};
  auto turns = gpu::each_of<kWidth / 2>([](int) { return ChunkAngles<A, 1>::unknown(); });
  if (pairs > 0 && sides.has_angles()) {
    turns = sides.with_angles(0, [&](auto row) {
      gpu::forget_origin(row.sin), gpu::forget_origin(row.cos);  // or each load would work them out anew
      return gpu::each_of<kWidth / 2>([&](int p) {  // under a branch, each load would wait for the last
        return row.template load<A, 1>(min(pair_of_lane(p), pairs - 1));
      });
    });
  }

  if (ahead < params.tokens) prefetch_heads(ahead);  // any sooner, it would hold up the team's own loads

  const auto cache = [&, step = groups.value](const Packs& packs, const PagedCache& to, float scale) {
    if (caches && packs.heads > 0) store_in_cache(packs, to, scale, to.offset_of(token, slot), group, step);
  };
  cache(of_v, v.cache, v_scale);
  norm_and_turn(own, args, part.is_normed(), weights, turns);
  if (changes) own.store(heads_in(part, token));
  cache(own, part.cache, k_scale);
}

// Seven usual blocks fit a multiprocessor. More would spill, and their shared memory would take the cache
// that loads need.
template <class T, int kWidth>
__global__ void INFINI_KERNEL_BOUNDS(896, 72) staged_rope_cache_kernel(const StagedArgs<T> args) {
  constexpr int kHeads = kStagedHeads<T, kWidth>, kQ = RopeCacheParams::kQ, kK = RopeCacheParams::kK;
  const StagedPlan& plan = args.plan;
  const uint32_t batch = plan.blocks_in_batch.divide(blockIdx.x);
  const uint32_t block = blockIdx.x - batch * plan.blocks_in_batch.value, of_q = plan.groups[kQ].count.value;
  if (block < of_q) return run_team<T, kWidth, kQ, kHeads>(args, batch, block);
  if (args.params.parts[kK].count == 1) return run_team<T, kWidth, kK, 1>(args, batch, block - of_q);
  run_team<T, kWidth, kK, kHeads / 2>(args, batch, block - of_q);
}

}  // namespace infini
