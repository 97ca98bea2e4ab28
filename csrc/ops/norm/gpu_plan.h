// How the GPU shares out the rows of an RMSNorm's backward.
#pragma once

#include <algorithm>

#include "gpu/walk_plan.h"
#include "ops/norm/params.h"

namespace infini {

// How a team learns the sums over its row, where that has more tiles than its own.
enum class Pass {
  kWholeRow,
  kCluster,  // from the other blocks of its cluster
  kFirst,    // it only stores its tile's sums,
  kSecond,   // and reads those of all tiles in a second launch
};

struct Plan : gpu::WalkPlan {
  Pass pass;
  bool is_brief;  // its steps are so few that each counts
  bool prefetches;
  int early_rows;  // the fewest that a team prefetches before the kernel ahead has ended
};

// Registers leave a multiprocessor room for kRequiredBlock threads.
inline Plan plan_with(Pass pass, int64_t tiles, const NormBackwardParams& params, gpu::Portion own,
                      const gpu::DeviceLimits& limits) {
  const int64_t rows = params.rows.layout.count(), columns = params.rows.columns;
  const bool is_clustered = pass == Pass::kCluster;
  Plan plan{gpu::WalkPlan::of(columns, tiles, own), pass};
  plan.most_steps = NormBackwardParams::kLongestRun;
  plan.teams = is_clustered ? 1 : std::max(1, gpu::kBlockThreads / plan.team);
  if (own.edges == 2 && !params.has_grad_sum) plan.teams /= 2;  // they wait for each other in every step
  // The groups then end at different times, and few are left to hold up the column sum.
  plan.takes_all_places = is_clustered || plan.team < 192;

  const int blocks = gpu::kRequiredBlock / (plan.team * plan.teams);
  plan.fill_device(blocks, is_clustered, limits);
  plan.is_brief = rows * own.packs <= 32 * plan.resident_groups * plan.teams;

  // Prefetching helps where few loads are under way, and hinders where they fill the bus, above all for long.
  // Short rows that move by elements have no instructions to spare for it.
  const int enough = gpu::kRequiredBlock * (!plan.is_brief ? 12 : params.has_grad_sum ? 13 : 16) / 16;
  const int64_t busy = ceil_div(columns, tiles * own.width * own.packs);
  const bool waits_for_others = is_clustered && (tiles >= 8 || (plan.is_brief && !params.has_grad_sum));
  plan.prefetches = own.width == 1 ? plan.team > gpu::kShuffleLanes
                                   : blocks * plan.teams * busy < enough || waits_for_others;
  const bool has_short_steps = plan.team <= 64 && 4 * busy <= 3 * plan.team;
  plan.early_rows = params.has_grad_sum ? 2 : 3 + has_short_steps * own.edges;
  return plan;
}

// The most threads that can share a row and read it once.
inline int64_t threads_within_reach(const gpu::DeviceLimits& limits) {
  return std::max(gpu::kRequiredBlock, gpu::kBlockThreads * limits.cluster_blocks);
}

inline Plan plan_for(const NormBackwardParams& params, gpu::Portion own, const gpu::DeviceLimits& limits) {
  const auto with = [&](Pass pass, int64_t tiles) { return plan_with(pass, tiles, params, own, limits); };
  const int64_t threads = own.threads_for(params.rows.columns);
  if (threads > threads_within_reach(limits))
    return with(Pass::kFirst, ceil_div<int64_t>(threads, gpu::kRequiredBlock));
  if (threads <= gpu::kRequiredBlock * 3 / 4 || limits.cluster_blocks == 1) {
    const Plan whole = with(Pass::kWholeRow, 1);
    // A larger block has its multiprocessor to itself, and nothing runs while it waits.
    const bool is_slow = whole.team > gpu::kBlockThreads;
    if (!is_slow || !whole.is_brief || limits.cluster_blocks == 1) return whole;
  }

  // Blocks of kBlockThreads, in a number that leaves few of the device's places over.
  const int64_t blocks = ceil_div<int64_t>(threads, gpu::kBlockThreads);
  Plan best = with(Pass::kCluster, blocks <= 4 ? blocks : blocks <= 8 ? 8 : gpu::kLargestCluster);
  if (!best.is_brief && !own.edges) return best;

  // More and smaller blocks may save steps, but each makes a step about 3% longer.
  const auto cost = [&, rows = params.rows.layout.count()](const Plan& plan) {
    return ceil_div(rows, plan.groups_for(rows, own.edges ? own.width : 1)) * (32 + plan.tiles);
  };
  const int most_tiles = std::min<int64_t>({threads / 80, 8, limits.cluster_blocks});
  for (int tiles = best.tiles + 1; tiles <= most_tiles; ++tiles) {
    const Plan other = with(Pass::kCluster, tiles);
    if (cost(other) < cost(best)) best = other;
  }
  return best;
}

}  // namespace infini
