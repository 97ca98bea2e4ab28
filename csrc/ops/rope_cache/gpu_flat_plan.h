// Which heads a team of the flat kernel takes: a slice of one token's, in each of q, k and v.
#pragma once

#include <algorithm>
#include <optional>

#include "gpu/device.h"
#include "gpu/indexer.h"
#include "gpu/shared_memory.h"
#include "gpu/stretch.h"
#include "ops/rope_cache/gpu_args.h"

namespace infini {

struct FlatPlan {
  static constexpr int kMostThreads = 256, kMostTeams = 4, kMostChannels = 2 * kMostThreads;
  static constexpr int kParts = RopeCacheParams::kParts;

  gpu::Divisor slices;  // of a token
  int heads[kParts];    // of a slice; the last ones may have fewer
  int pitches[kParts];  // of heads in shared memory, where each is aligned as in its input
  int copy_at[kParts];  // in bytes of a team's shared memory, which starts with the norm's factors
  int team_bytes;
  int log_summers;        // of the lanes that add up one head's squares
  uint32_t tokens_ahead;  // how far teams prefetch
  uint32_t blocks;
  int lanes, teams;

  // None if the call does not suit the kernel.
  template <class T>
  static std::optional<FlatPlan> of(const RopeCacheParams& params, const gpu::DeviceLimits& limits) {
    // Heads share a thread's fixed instructions, but a brief call has to wait for its last thread.
    constexpr int kMostHeads = 4 * gpu::kFullWidth<T>;
    static_assert((kMostHeads + 2) * (kMostChannels + 16) * sizeof(T) <= gpu::kMostSharedBytes);
    const int in_slice = params.tokens * params.elements_in_token() > 1 << 19 ? kMostHeads : kMostHeads / 3;
    const auto& [q, k, v] = params.parts;
    const int64_t slices = ceil_div<int64_t>(q.count + k.count + v.count, in_slice);
    if (!suits(params, slices)) return std::nullopt;

    FlatPlan plan{gpu::Divisor::of(slices)};
    for (int p = 0; p < kParts; ++p) plan.heads[p] = ceil_div(params.parts[p].count, slices);
    const int summed = plan.heads[params.kQ] + plan.heads[params.kK];
    plan.reserve(summed * sizeof(Acc<T>));
    for (int p = 0; p < kParts; ++p) {
      const Projection& part = params.parts[p];
      plan.pitches[p] = part.channels + (part.gap() & (gpu::kFullWidth<T> - 1));
      const int furthest_end = gpu::kFullWidth<T> - 1 + plan.heads[p] * plan.pitches[p];
      plan.copy_at[p] = plan.reserve(furthest_end * sizeof(T));
    }

    // Only a norm changes the last of an odd number of channels.
    const int lanes_in_head = (q.channels + (q.is_normed() || k.is_normed())) / 2;
    const int fewest_crews = params.has_gaps() ? 2 : 1;
    plan.shape_block(std::max({lanes_in_head, summed, fewest_crews * gpu::Stretch<T>::kFewestLanes}));
    const int packs_in_head = q.channels / gpu::kFullWidth<T>;
    const int most_summers = std::min({plan.lanes / summed, packs_in_head, gpu::kShuffleLanes / kMostTeams});
    while (2 << plan.log_summers <= most_summers) ++plan.log_summers;
    plan.tokens_ahead = tokens_within<T>(limits.bytes_ahead, params);
    plan.blocks = ceil_div<int64_t>(params.tokens * slices, plan.teams);
    return plan;
  }

 private:
  static bool suits(const RopeCacheParams& params, int64_t slices) {
    const auto& [q, k, v] = params.parts;
    // At least the grid's threads, which ROCm limits.
    const double threads = static_cast<double>(params.tokens) * slices * kMostThreads;
    return q.channels > 0 && std::max(q.channels, v.channels) <= kMostChannels && threads <= INT32_MAX &&
           params.elements_in_token() <= INT32_MAX && can_be_narrowed(params) &&
           std::all_of(params.parts, params.parts + kParts, has_dense_heads);
  }

  static bool has_dense_heads(const Projection& part) {
    return part.heads.channel_stride == 1 && (!part.cache.heads.data || part.cache.heads.channel_stride == 1);
  }

  int reserve(int bytes) {
    const int start = team_bytes;
    team_bytes += ceil_div(bytes, gpu::kWidestAccess) * gpu::kWidestAccess;
    return start;
  }

  // Larger blocks would load and compute in step. Spare lanes make whole waves, for the shuffles.
  void shape_block(int busy_lanes) {
    teams = kMostTeams;
    while (teams > 1 && (teams * busy_lanes > 192 || teams * team_bytes > 16'000)) teams /= 2;
    lanes = ceil_div(teams * busy_lanes, gpu::kWaveLanes) * gpu::kWaveLanes / teams;
  }
};

}  // namespace infini
