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

// A group has one block for each tile of a row.
struct Plan {
  Pass pass;
  int64_t tiles;
  int team;
  int teams;  // in a block
  int64_t resident_groups;
  bool prefetches;
};

// Blocks of kBlockThreads, in a number that leaves few of the device's places over.
inline int64_t blocks_in_cluster(int64_t threads) {
  const int64_t blocks = ceil_div<int64_t>(threads, gpu::kBlockThreads);
  return blocks <= 4 ? blocks : blocks <= 8 ? 8 : gpu::kLargestCluster;
}

// The most threads that can share a row and read it once.
inline int64_t threads_within_reach(const gpu::DeviceLimits& limits) {
  return std::max(gpu::kRequiredBlock, gpu::kBlockThreads * limits.cluster_blocks);
}

// A thread has `packs` of `width` elements. Registers leave a multiprocessor room for kRequiredBlock threads.
inline Plan plan_for(int64_t rows, int64_t columns, int width, int packs, const gpu::DeviceLimits& limits) {
  const int64_t threads = ceil_div<int64_t>(columns, width * packs);
  Plan plan{Pass::kWholeRow, ceil_div<int64_t>(threads, gpu::kRequiredBlock)};
  if (threads > threads_within_reach(limits)) {
    plan.pass = Pass::kFirst;
  } else if (threads > gpu::kRequiredBlock * 3 / 4 && limits.cluster_blocks > 1) {
    plan = {Pass::kCluster, blocks_in_cluster(threads)};
  }
  const bool is_clustered = plan.pass == Pass::kCluster;
  const int64_t busy = ceil_div(threads, plan.tiles);
  plan.team = gpu::team_for(busy);
  plan.teams = !is_clustered && gpu::kBlockThreads % plan.team == 0 ? gpu::kBlockThreads / plan.team : 1;

  const int blocks = gpu::kRequiredBlock / (plan.team * plan.teams);
  const int tenths = is_clustered && plan.tiles > blocks ? 9 : 10;  // such clusters cannot fill every place
  plan.resident_groups = std::max<int64_t>(1, limits.multiprocessors * blocks * tenths / 10 / plan.tiles);
  // Prefetching helps where few loads are under way, and hinders where they fill the bus, above all for long.
  // Short rows that move by elements have no instructions to spare for it.
  const bool is_brief = rows * packs <= 32 * plan.resident_groups * plan.teams;
  const int enough = is_brief ? gpu::kRequiredBlock : gpu::kRequiredBlock * 3 / 4;
  const bool is_sparse = blocks * plan.teams * busy < enough || (is_clustered && plan.tiles > 4);
  plan.prefetches = width == 1 ? plan.team > gpu::kShuffleLanes : is_sparse;
  return plan;
}

// As many groups as run at once, with equal numbers of steps; more only to keep those few enough. A step
// covers whole slices of the outermost dimension, so that a team walks along that alone, by a fixed stride.
inline int64_t groups_for(int64_t rows, int64_t rows_in_slice, const Plan& plan) {
  const int64_t in_bundle = rows_in_slice / std::gcd<int64_t>(rows_in_slice, plan.teams);
  const int64_t steps = ceil_div(rows, in_bundle * plan.teams);
  const int64_t resident = std::max<int64_t>(1, plan.resident_groups / in_bundle);
  const int64_t waves = ceil_div(steps, resident * NormBackwardParams::kLongestRun);
  const int64_t bundles = ceil_div(steps, ceil_div(steps, waves * resident));
  return std::min(bundles * in_bundle, ceil_div<int64_t>(rows, plan.teams));
}

}  // namespace infini
