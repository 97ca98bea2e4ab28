// rope_and_cache_ for adjacent heads that allow no wide packs, mostly because their size is odd. A team
// copies a stretch of heads to shared memory in packs that ignore where a head ends, works on its elements
// there, and copies it out again.
#pragma once

#include "gpu/reduce.h"
#include "ops/rope_cache/gpu_cache.h"
#include "ops/rope_cache/gpu_flat_heads.h"
#include "ops/rope_cache/gpu_flat_plan.h"
#include "ops/rope_cache/gpu_sides.h"

namespace infini {

template <class T>
struct FlatCacheArgs {
  RopeCacheParams params;
  Norm<Acc<T>> norm;
  FlatPlan plan;
};

// The cache is aligned in its own way, so its packs are gathered from the elements of `first`.
template <class T>
__device__ __forceinline__ void copy_to_cache(const T* first, int count, const PagedCache& cache,
                                              int64_t offset, float scale) {
  constexpr int kWidth = gpu::kFullWidth<T>;
  const auto copy = [&](auto* all, auto pack_from) {
    const auto to = gpu::Stretch<std::decay_t<decltype(*all)>, kWidth>::of(all + offset, count);
    const T* const from = first - to.begin;
    to.for_packs(
        [&](int i) { pack_from(from + i, std::integral_constant<int, kWidth>{}).store(to.origin + i); });
    to.for_edge([&](int i) { pack_from(from + i, std::integral_constant<int, 1>{}).store(to.origin + i); });
  };
  if (!cache.is_float8) {
    return copy(static_cast<T*>(cache.heads.data), [](const T* from, auto width) {
      return gpu::Pack<T, decltype(width)::value>::load_unaligned(from, true);
    });
  }
  const DivisionBy<Acc<T>> divide(scale);
  copy(static_cast<gpu::Float8*>(cache.heads.data), [&](const T* from, auto width) {
    return divide.template to_float8s<decltype(width)::value>([&](int i) { return gpu::load_one(from + i); });
  });
}

// Padding, and a team past the last, only keep to the block's barriers and shuffles.
template <class T>
__global__ void INFINI_KERNEL_BOUNDS(FlatPlan::kMostThreads, 64)
    flat_rope_cache_kernel(const FlatCacheArgs<T> args) {
  constexpr int kQ = RopeCacheParams::kQ, kK = RopeCacheParams::kK, kParts = RopeCacheParams::kParts;
  using A = Acc<T>;
  using Packed = gpu::Pack<T, gpu::kFullWidth<T>>;
  using One = gpu::Pack<T, 1>;
  using Sides = TokenSides<T, uint32_t>;
  const RopeCacheParams params = narrowed(args.params);
  const FlatPlan& plan = args.plan;
  const int lane = threadIdx.x, channels = params.parts[kQ].channels, pairs = params.angles.pairs;

  const uint32_t team = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t token = plan.slices.divide(team), slice = team - token * plan.slices.value;
  const bool exists = token < params.tokens;
  const auto skipped = [&](int p) {
    return slice * plan.heads[p] * static_cast<uint32_t>(params.parts[p].channels);
  };
  const auto own = gpu::each_of<kParts>([&](int p) {
    const Projection& part = params.parts[p];
    const int heads = max(0, min(plan.heads[p], static_cast<int>(part.count - slice * plan.heads[p])));
    return gpu::Stretch<T>::of(static_cast<T*>(part.heads.data) + token * part.token_stride + skipped(p),
                               heads * part.channels);
  });
  uint32_t team_at = threadIdx.y * plan.team_bytes;
  gpu::forget_origin(team_at);
  char* const of_team = gpu::shared_memory<char>() + team_at;
  const auto copy_of = [&](int p) { return reinterpret_cast<T*>(of_team + plan.copy_at[p]); };
  A* const inverses = reinterpret_cast<A*>(of_team);  // q's heads, then k's

  const auto prefetch = [&](uint32_t later) {
#pragma unroll
    for (int p = 0; p < kParts; ++p) own[p].prefetch(later * params.parts[p].token_stride);
    constexpr int kRequests = 8;
    if (slice == 0 && lane < kRequests) Sides{params, token + later}.prefetch(lane * pairs / kRequests);
  };
  const ChannelPair pair(lane, pairs, channels, params.pairing);
  const int weighted[] = {min(pair.low, pair.high), pair.high};
  if (exists && blockIdx.x * blockDim.x * blockDim.y < gpu::kEarlyThreads) {
    prefetch(0);
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      if (team == 0) prefetch_scale_and_weights<T>(params.parts[p], weighted);
    }
  }

  gpu::await_earlier_kernels();
  Sides sides{params, exists ? token : 0};
  sides.load();
  const auto scales =
      gpu::each_of<kParts>([&](int p) { return p == kQ ? 1 : scale_of(params.parts[p].cache); });
  A weights[2][2];
#pragma unroll
  for (int p = kQ; p <= kK; ++p) {
    const NormWeight& weight = params.parts[p].weight;
    weight.values.visit_floats<T>([&](const auto* all) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        weights[p][i] = gpu::load_one(all + static_cast<uint32_t>(weighted[i]) * weight.stride);
    });
  }

  const bool works = exists && !sides.is_padding();
  auto turn = ChunkAngles<A, 1>::unknown();
  if (works) {
    One edges[kParts];
#pragma unroll
    for (int p = 0; p < kParts; ++p) {
      own[p].for_packs([&](int i) {
        gpu::start_copy(reinterpret_cast<const Packed*>(own[p].origin + i),
                        reinterpret_cast<Packed*>(copy_of(p) + i));
      });
      own[p].for_edge([&](int i) { edges[p] = One::load(own[p].origin + i); });
    }
    if (pair.turns && sides.has_angles())
      turn = sides.with_angles(lane, [](auto row) { return row.template load<A, 1>(); });
    if (token + plan.tokens_ahead < params.tokens) prefetch(plan.tokens_ahead);
#pragma unroll
    for (int p = 0; p < kParts; ++p) own[p].for_edge([&](int i) { edges[p].store(copy_of(p) + i); });
  }
  gpu::await_copies();
  __syncthreads();

  if (params.parts[kQ].is_normed() || params.parts[kK].is_normed()) {
    const int summers = 1 << plan.log_summers, summer = lane & (summers - 1), head = lane >> plan.log_summers;
    const bool is_k = head >= plan.heads[kQ];
    const int begin =
        is_k ? own[kK].begin + (head - plan.heads[kQ]) * channels : own[kQ].begin + head * channels;
    const bool has_head = works && begin < (is_k ? own[kK].end : own[kQ].end);
    A squares = has_head ? squares_in(is_k ? copy_of(kK) : copy_of(kQ), begin, channels, summer, summers) : 0;
    squares = gpu::OverLanes{static_cast<unsigned>(summers)}(squares, gpu::Add{});
    if (has_head && summer == 0) inverses[head] = args.norm.inverse_rms(squares);
    __syncthreads();
  }

#pragma unroll
  for (int p = kQ; p <= kK; ++p) {
    const auto update = [&](auto change) {
      pair.update(copy_of(p) + own[p].begin, own[p].end - own[p].begin, channels, change);
    };
    if (!works) continue;
    if (!params.parts[p].is_normed()) {
      if (pair.turns) update([&](int, A& a, A& b) { rotate(a, b, turn.sin[0], turn.cos[0]); });
    } else if (pair.low < channels) {
      update([&](int head, A& a, A& b) {
        const A inverse = inverses[p * plan.heads[kQ] + head];
        a = args.norm.normed(a, inverse, weights[p][0]), b = args.norm.normed(b, inverse, weights[p][1]);
        if (pair.turns) rotate(a, b, turn.sin[0], turn.cos[0]);
      });
    }
  }
  __syncthreads();
  if (!works) return;

#pragma unroll
  for (int p = kQ; p <= kK; ++p) {
    own[p].for_packs([&](int i) { Packed::load(copy_of(p) + i).store(own[p].origin + i); });
    own[p].for_edge([&](int i) { One::load(copy_of(p) + i).store(own[p].origin + i); });
  }
  if (!sides.has_slot()) return;
  const PagedSlot slot = sides.paged_slot();
#pragma unroll
  for (int p = kK; p < kParts; ++p) {
    const PagedCache& cache = params.parts[p].cache;
    copy_to_cache(copy_of(p) + own[p].begin, own[p].end - own[p].begin, cache,
                  cache.offset_of(token, slot) + skipped(p), scales[p]);
  }
}

}  // namespace infini
