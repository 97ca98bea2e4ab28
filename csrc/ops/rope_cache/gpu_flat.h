// rope_and_cache_ for heads that allow no wide packs, mostly because their size is odd. A team copies them to
// shared memory in packs that ignore where adjacent heads meet, works on their elements there, and copies
// them out again.
#pragma once

#include "gpu/reduce.h"
#include "ops/rope_cache/gpu_flat_heads.h"
#include "ops/rope_cache/gpu_flat_team.h"
#include "ops/rope_cache/gpu_sides.h"

namespace infini {

template <class T>
using FlatCacheArgs = CacheArgs<T, FlatPlan>;

// A few lanes add up each head. All threads of the block must call it.
template <class T, bool kHasGaps>
__device__ __forceinline__ void find_inverses(const FlatTeam<T, kHasGaps>& team, bool works, int channels,
                                              const FlatCacheArgs<T>& args) {
  constexpr int kQ = RopeCacheParams::kQ, kK = RopeCacheParams::kK;
  const int summers = 1 << args.plan.log_summers, summer = threadIdx.x & (summers - 1);
  const int head = threadIdx.x >> args.plan.log_summers, head_in_k = head - args.plan.heads[kQ];
  const bool is_k = head_in_k >= 0;
  const int begin =
      is_k ? team.own[kK].begin + head_in_k * team.pitch(kK) : team.own[kQ].begin + head * team.pitch(kQ);
  const bool has_head = works && begin < (is_k ? team.own[kK].end : team.own[kQ].end);
  Acc<T> squares = 0;
  if (has_head)
    squares = squares_in(is_k ? team.copy_of(kK) : team.copy_of(kQ), begin, channels, summer, summers);
  squares = gpu::OverLanes{static_cast<unsigned>(summers)}(squares, gpu::Add{});
  if (has_head && summer == 0) team.inverses()[head] = args.norm.inverse_rms(squares);
  __syncthreads();
}

// Padding, and a team past the last, only keep to the block's barriers and shuffles.
template <class T, bool kHasGaps>
__global__ void INFINI_KERNEL_BOUNDS(FlatPlan::kMostThreads, 64)
    flat_rope_cache_kernel(const FlatCacheArgs<T> args) {
  constexpr int kQ = RopeCacheParams::kQ, kK = RopeCacheParams::kK, kV = RopeCacheParams::kV;
  using A = Acc<T>;
  using Sides = TokenSides<T, uint32_t>;
  const RopeCacheParams params = narrowed(args.params);
  const FlatTeam<T, kHasGaps> team(params, args.plan);
  const int lane = threadIdx.x, channels = params.parts[kQ].channels, pairs = params.angles.pairs;
  const ChannelPair pair(lane, pairs, channels, params.pairing);
  const uint32_t ahead = args.plan.tokens_ahead;
  const bool exists = team.token < params.tokens, reads_ahead = team.token + ahead < params.tokens;

  const auto prefetch_sides = [&](uint32_t token) {
    constexpr int kRequests = 8;
    if (team.slice == 0 && lane < kRequests) Sides{params, token}.prefetch(lane * pairs / kRequests);
  };
  if (exists && team.token < ahead) {  // no other team reads ahead to these
    team.prefetch(0), prefetch_sides(team.token);
#pragma unroll
    for (int p = kQ; p <= kV; ++p) {
      if (team.index == 0)
        prefetch_scale_and_weights<T>(params.parts[p], Array<int, 2>{pair.low, pair.high}.items);
    }
  }

  gpu::await_earlier_kernels();
  Sides sides{params, exists ? team.token : 0};
  sides.load();
  const float k_scale = scale_of(params.parts[kK].cache), v_scale = scale_of(params.parts[kV].cache);
  const auto weights = gpu::each_of<2>([&](int p) { return pair.weights<T>(params.parts[p].weight); });
  if (reads_ahead)
    prefetch_sides(team.token + ahead);  // here it waits for its position beside the team's own

  const bool works = exists && !sides.is_padding();
  auto angles = ChunkAngles<A, 1>::unknown();
  if (works) {
    team.copy_in([&] {
      if (pair.turns && sides.has_angles())
        angles = sides.with_angles(lane, [](auto row) { return row.template load<A, 1>(); });
      if (reads_ahead) team.prefetch(ahead);
    });
  }
  __syncthreads();

  if (params.parts[kQ].is_normed() || params.parts[kK].is_normed())
    find_inverses(team, works, channels, args);
#pragma unroll
  for (int p = kQ; p <= kK; ++p) {
    if (!works) continue;
    const SharedHeads<T> heads = team.copied_heads(p);
    if (params.parts[p].is_normed()) {
      const Array<A, 2> gains{args.norm.gain(weights[p][0]), args.norm.gain(weights[p][1])};
      pair.norm_and_turn(heads, team.inverses() + p * args.plan.heads[kQ], gains, angles);
    } else {
      pair.turn(heads, angles);
    }
  }
  __syncthreads();

  if (!works) return;
  team.copy_back(kQ), team.copy_back(kK);
  if (!sides.has_slot()) return;
  const PagedSlot slot = sides.paged_slot();
  team.cache(kK, slot, k_scale), team.cache(kV, slot, v_scale);
}

}  // namespace infini
