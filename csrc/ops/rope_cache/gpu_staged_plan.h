// Which heads a team of the staged kernel takes: a group of one token's, in q or in both k and v.
#pragma once

#include <algorithm>

#include "gpu/device.h"
#include "gpu/indexer.h"
#include "gpu/pack.h"
#include "ops/rope_cache/gpu_args.h"

namespace infini {

// A thread's heads share its fixed instructions. Narrow packs leave registers for more.
template <class T, int kWidth>
inline constexpr int kStagedHeads = 4 * gpu::kFullWidth<T> / kWidth;

// A batch has a token for each team of a block, so it has a block for each group of a token: q's come first.
// A group's heads lie apart, so that neighbouring teams take neighbouring heads.
struct StagedPlan {
  static constexpr int kMostThreads = 192;

  struct Groups {
    gpu::Divisor count;
    int fewest_heads;

    static Groups of(int64_t heads, int most_in_group) {
      const int64_t count = std::max<int64_t>(ceil_div<int64_t>(heads, most_in_group), 1);
      return {gpu::Divisor::of(count), static_cast<int>(heads / count)};
    }
  };

  Groups groups[2];  // of q, and of k and v
  gpu::Divisor blocks_in_batch;
  uint32_t tokens_ahead;  // how far teams prefetch
  uint32_t blocks;
  int teams;

  static bool suits(const RopeCacheParams& params, int64_t lanes) {
    if (lanes > kMostThreads || !can_be_narrowed(params)) return false;
    // More than the grid's threads, which ROCm limits.
    const double heads = params.parts[params.kQ].count + params.parts[params.kK].count;
    return (heads / 2 + 2) * (params.tokens * lanes + kMostThreads) <= INT32_MAX;
  }

  template <class T, int kWidth>
  static StagedPlan of(const RopeCacheParams& params, int lanes, const gpu::DeviceLimits& limits) {
    constexpr int kHeads = kStagedHeads<T, kWidth>;
    StagedPlan plan{{Groups::of(params.parts[params.kQ].count, kHeads),
                     Groups::of(params.parts[params.kK].count, kHeads / 2)}};
    plan.blocks_in_batch = gpu::Divisor::of(plan.groups[0].count.value + plan.groups[1].count.value);
    plan.tokens_ahead = tokens_within<T>(limits.bytes_ahead, params);
    plan.teams = teams_for(lanes);
    plan.blocks = ceil_div<int64_t>(params.tokens, plan.teams) * plan.blocks_in_batch.value;
    return plan;
  }

 private:
  // As many as 128 threads hold, or one more if that fills the waves better.
  static int teams_for(int lanes) {
    const auto waves = [&](int teams) { return ceil_div(teams * lanes, gpu::kWaveLanes); };
    const int teams = std::max(128 / lanes, 1), more = teams + 1;
    return more * lanes <= kMostThreads && more * waves(teams) > teams * waves(more) ? more : teams;
  }
};

}  // namespace infini
