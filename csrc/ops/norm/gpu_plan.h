// How the GPU shares out the rows of an RMSNorm's backward.
#pragma once

#include <algorithm>
#include <numeric>

#include "gpu/row_shape.h"
#include "ops/norm/params.h"

namespace infini {

// How a team learns the sums over its row, where that has more tiles than its own.
enum class Pass {
  kWholeRow,
  kCluster,  // from the other blocks of its cluster
  kFirst,    // it only stores its tile's sums,
  kSecond,   // and reads those of all tiles in a second launch
};

// What a thread takes of a row.
struct Portion {
  int width;
  int packs;
  int edges;  // columns outside the packs

  int64_t threads_for(int64_t columns) const {
    return std::max<int64_t>(ceil_div<int64_t>(columns, width * packs + edges),
                             edges ? 2 * width / edges : 1);
  }
};

// A group has one block for each tile of a row.
struct Plan {
  Pass pass;
  int64_t tiles;
  int tile_columns;
  int team;
  int teams;  // in a block
  int64_t resident_groups;
  bool is_brief;  // its steps are so few that each counts
  bool prefetches;
};

// As many groups as run at once, with equal numbers of steps; more only to keep those few enough. A step is a
// multiple of `period` rows.
inline int64_t groups_for(int64_t rows, int64_t period, const Plan& plan) {
  const int64_t in_bundle = period / std::gcd<int64_t>(period, plan.teams);
  const int64_t steps = ceil_div(rows, in_bundle * plan.teams);
  const int64_t resident = std::max<int64_t>(1, plan.resident_groups / in_bundle);
  const int64_t waves = ceil_div(steps, resident * NormBackwardParams::kLongestRun);
  const int64_t bundles = ceil_div(steps, ceil_div(steps, waves * resident));
  return std::min(bundles * in_bundle, ceil_div<int64_t>(rows, plan.teams));
}

// A cluster lies within one part of the device, so clusters of more than two cannot fill every place, and
// small blocks leave more gaps. One that has to wait for a place makes the call half as long again.
inline int64_t usable_places(Pass pass, int64_t tiles, int blocks, const gpu::DeviceLimits& limits) {
  const int64_t places = limits.multiprocessors * blocks;
  return pass != Pass::kCluster || tiles == 2 ? places : blocks <= 2 ? places * 9 / 10 : places * 7 / 8;
}

// Registers leave a multiprocessor room for kRequiredBlock threads.
inline Plan plan_with(Pass pass, int64_t tiles, const NormBackwardParams& params, Portion own,
                      const gpu::DeviceLimits& limits) {
  const int64_t rows = params.rows.layout.count(), columns = params.rows.columns;
  const bool is_clustered = pass == Pass::kCluster;
  Plan plan{pass, tiles};
  plan.tile_columns = ceil_div(columns, tiles * gpu::kShuffleLanes) * gpu::kShuffleLanes;
  plan.team = gpu::team_for(ceil_div(own.threads_for(columns), tiles));
  plan.teams = !is_clustered && gpu::kBlockThreads % plan.team == 0 ? gpu::kBlockThreads / plan.team : 1;
  // Each block leaves a row of partial sums. Teams with edges can meet in a block of any size.
  if (own.edges && !is_clustered && plan.team == 96) plan.teams = gpu::kRequiredBlock / plan.team;

  const int blocks = gpu::kRequiredBlock / (plan.team * plan.teams);
  plan.resident_groups = std::max<int64_t>(1, usable_places(pass, tiles, blocks, limits) / tiles);
  plan.is_brief = rows * own.packs <= 32 * plan.resident_groups * plan.teams;

  // Prefetching helps where few loads are under way, and hinders where they fill the bus, above all for long.
  // Short rows that move by elements have no instructions to spare for it.
  const int enough = gpu::kRequiredBlock * (!plan.is_brief ? 12 : params.has_grad_sum ? 13 : 16) / 16;
  const int64_t busy = ceil_div(columns, tiles * own.width * own.packs);
  const bool waits_for_others = is_clustered && (tiles >= 8 || (plan.is_brief && !params.has_grad_sum));
  plan.prefetches = own.width == 1 ? plan.team > gpu::kShuffleLanes
                                   : blocks * plan.teams * busy < enough || waits_for_others;
  return plan;
}

// The most threads that can share a row and read it once.
inline int64_t threads_within_reach(const gpu::DeviceLimits& limits) {
  return std::max(gpu::kRequiredBlock, gpu::kBlockThreads * limits.cluster_blocks);
}

inline Plan plan_for(const NormBackwardParams& params, Portion own, const gpu::DeviceLimits& limits) {
  const auto with = [&](Pass pass, int64_t tiles) { return plan_with(pass, tiles, params, own, limits); };
  const int64_t threads = own.threads_for(params.rows.columns);
  if (threads > threads_within_reach(limits))
    return with(Pass::kFirst, ceil_div<int64_t>(threads, gpu::kRequiredBlock));
  if (threads <= gpu::kRequiredBlock * 3 / 4 || limits.cluster_blocks == 1) {
    const Plan whole = with(Pass::kWholeRow, 1);
    const bool leaves_half_empty = whole.team == gpu::kBlockThreads + gpu::kWaveLanes;
    if (!leaves_half_empty || !whole.is_brief || limits.cluster_blocks == 1) return whole;
  }

  // Blocks of kBlockThreads, in a number that leaves few of the device's places over.
  const int64_t blocks = ceil_div<int64_t>(threads, gpu::kBlockThreads);
  Plan best = with(Pass::kCluster, blocks <= 4 ? blocks : blocks <= 8 ? 8 : gpu::kLargestCluster);
  if (!best.is_brief) return best;

  // More and smaller blocks must save a tenth of the steps.
  const auto steps = [&, rows = params.rows.layout.count()](const Plan& plan) {
    return ceil_div(rows, groups_for(rows, own.edges ? own.width : 1, plan));
  };
  const int most_tiles = std::min<int64_t>({threads / 80, 8, limits.cluster_blocks});
  for (int tiles = best.tiles + 1; tiles <= most_tiles; ++tiles) {
    const Plan other = with(Pass::kCluster, tiles);
    if (10 * steps(other) <= 9 * steps(best)) best = other;
  }
  return best;
}

}  // namespace infini
