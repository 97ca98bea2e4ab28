// How many threads, packs and blocks a row gets.
#pragma once

#include <algorithm>

#include "gpu/device.h"
#include "gpu/row_kernel.h"

namespace infini::gpu {

struct RowShape {
  Tiling tiling;
  int team;        // threads
  int packs;       // per thread
  int blocks = 1;  // per row
  bool wants_full_blocks = false;
};

// The packs that a program lets a thread hold.
struct PackCounts {
  int good;       // a power of two
  int most;       // likewise; more than `good` make a thread slower, and pay only for long rows
  int clustered;  // the most in a cluster
  int spare;      // more than `good`, for rows that just overflow a team; or the same
  int light;      // for very many rows that a block holds; 0 if the program is not light
};

template <class Program>
constexpr PackCounts pack_counts() {
  constexpr int kWidth = Program::Elements::kWidth,
                kMost = kBytesInRegisters / (kWidth * Program::kBytesKept);
  constexpr int kGood = std::min<int>(kMost, kBytesInRegisters / (kWidth * sizeof(typename Program::A)));
  return {kGood, kMost, std::max(kMost, Program::kPacksInCluster), kGood + Program::kTakesSparePack,
          Program::kIsLight ? 2 : 0};
}

struct RowSizes {
  int64_t count;
  int64_t packs;      // in each
  int edge_threads;   // one for each column that may lie outside the packs
  int smallest_team;  // that the program wants
  bool wants_cluster;

  int64_t threads(int packs_each) const { return ceil_div<int64_t>(packs, packs_each); }
};

// Many packs a thread keep the most bytes in flight for the fewest instructions. Threads get fewer only where
// a team's accesses would become too short, or where there are too few rows to occupy the device.
inline RowShape shape_for_block(RowSizes rows, int packs, PackCounts counts, const DeviceLimits& limits) {
  const int smallest_team = std::max(rows.edge_threads, rows.smallest_team);
  // Larger blocks of shorter threads stream 1% faster, which after several waves repays their slower start.
  if (counts.light && rows.edge_threads == 1) {
    const int64_t threads = rows.threads(counts.light);
    const bool fills_team = 4 * threads >= 3 * team_for(threads);
    if (threads >= smallest_team && threads <= kBlockThreads && fills_team &&
        rows.count * threads > 8 * limits.resident_threads)
      return {Tiling::kOne, team_for(threads), counts.light, 1, /*wants_full_blocks=*/true};
  }
  const auto wants_more_threads = [&](int packs_each) {
    const int64_t threads = rows.threads(packs_each);
    return team_for(threads) < smallest_team || rows.count * threads < limits.resident_threads / 4;
  };
  const auto shrinks_by_a_fifth = [&](int packs_each) {
    return 5 * team_for(rows.threads(packs_each)) <= 4 * team_for(rows.threads(packs));
  };
  if (shrinks_by_a_fifth(counts.spare) && !wants_more_threads(counts.spare)) packs = counts.spare;
  while (packs > 1 && wants_more_threads(packs) && rows.threads(packs / 2) <= kRequiredBlock) packs /= 2;
  return {Tiling::kOne, std::max(team_for(rows.threads(packs)), rows.edge_threads), packs};
}

// A multiprocessor with several small blocks loads for one while another reduces; with one large block it
// waits.
inline RowShape shape_for_cluster(int threads, int packs, const DeviceLimits& limits) {
  const int blocks = std::min(ceil_div(threads, kBlockThreads / 2), limits.cluster_blocks);
  return {Tiling::kCluster, team_for(ceil_div(threads, blocks)), packs, blocks};
}

// Long rows that all fit the device at once are spread over as many threads and multiprocessors as can be.
// Where there are more, threads take as many packs as they can.
inline RowShape shape_for(RowSizes rows, PackCounts counts, const DeviceLimits& limits) {
  const bool has_clusters = limits.cluster_blocks > 1;
  const int64_t cluster_threads = has_clusters ? limits.block_threads / 2 * limits.cluster_blocks : 0;
  const int one_block = !has_clusters ? kRequiredBlock : rows.wants_cluster ? 0 : limits.block_threads / 2;
  const int64_t good_threads = rows.threads(counts.good);
  if (good_threads <= one_block) return shape_for_block(rows, counts.good, counts, limits);
  if (good_threads <= cluster_threads) {
    const RowShape spread = shape_for_cluster(good_threads, counts.good, limits);
    // Registers allow half the resident threads, and the largest clusters cannot fill every place.
    const int room = limits.resident_threads / (spread.blocks == limits.cluster_blocks ? 4 : 2);
    if (rows.count * good_threads <= room) return spread;
  }
  // A third pack costs less than a cluster.
  if (counts.spare == 3 && rows.threads(counts.spare) <= one_block)
    return shape_for_block(rows, counts.spare, counts, limits);

  const int64_t threads = rows.threads(counts.most);
  if (threads > one_block && rows.threads(counts.clustered) <= cluster_threads)
    return shape_for_cluster(rows.threads(counts.clustered), counts.clustered, limits);
  if (threads <= limits.block_threads) return shape_for_block(rows, counts.most, counts, limits);
  return {Tiling::kLoop, limits.block_threads, counts.good / 2};  // the loop needs registers too
}

}  // namespace infini::gpu
