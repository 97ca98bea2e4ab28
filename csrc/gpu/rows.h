// Chooses the launch shape for a row program (see gpu/row_kernel.h), and runs it.
#pragma once

#include <algorithm>

#include "gpu/launch.h"
#include "gpu/row_kernel.h"

namespace infini::gpu {

// The most packs that a thread holds: 32 registers' worth, which leaves room for a block of kLargestBlock.
template <class Program>
inline constexpr int kMaxRowPacks = 32 * 4 / (Program::Elements::kWidth * Program::kBytesKept);

struct RowShape {
  int team;        // threads
  int packs;       // per thread
  int blocks = 1;  // per row
};

// Many packs a thread keep the most bytes in flight for the fewest instructions. Threads get fewer only where
// a team's accesses would become too short, or where there are too few rows to occupy the device.
inline RowShape shape_for_block(int64_t rows, int row_packs, int max_packs, const DeviceLimits& limits) {
  constexpr int kSmallestGoodTeam = 4;
  int packs = max_packs;
  for (; packs > 1; packs /= 2) {
    const int threads = ceil_div(row_packs, packs);
    const bool wants_more = threads < kSmallestGoodTeam || rows * threads < limits.resident_threads / 4;
    if (!wants_more || ceil_div(row_packs, packs / 2) > kRequiredBlock) break;
  }
  return {team_for(ceil_div(row_packs, packs)), packs};
}

// A multiprocessor with several small blocks loads for one while another reduces; with one large block it
// waits.
inline RowShape shape_for_cluster(int threads, int packs, const DeviceLimits& limits) {
  int blocks = 2;
  while (blocks < limits.cluster_blocks && threads > blocks * kBlockThreads) blocks *= 2;
  return {team_for(ceil_div(threads, blocks)), packs, blocks};
}

template <int kWidth, int kPacks, Tiling kTiling, class Program, class Rows>
void launch_rows(const Program& program, const Rows& rows, RowShape shape, GpuTarget target) {
  constexpr int kSmallestBlock = 64;
  static_assert(kSmallestBlock % kWaveLanes == 0 && Program::kBlockLimit % kWaveLanes == 0);
  const uint32_t teams = shape.team > kShuffleLanes ? 1 : kSmallestBlock / shape.team;
  Indexer<Rows::kOffsets>::for_each_piece(rows.layout, shape.team * shape.blocks, [&](const auto& piece) {
    launch(row_kernel<Program, kWidth, kPacks, kTiling>, ceil_div(piece.count, teams) * shape.blocks,
           dim3(shape.team, teams), target,
           RowArgs<Program>{program, rows.columns, rows.window, rows.data, rows.column_strides, piece},
           shape.blocks);
  });
}

// An operand's address, counted in its elements.
template <class Elements, class Rows>
int64_t place_of(const Rows& rows, int operand) {
  return reinterpret_cast<intptr_t>(rows.data[operand]) / Elements::bytes(operand);
}

// Whether each row is dense, and starts at the same distance from a pack boundary in all operands.
template <class Elements, class Rows>
bool moves_in_packs(const Rows& rows) {
  PackWidth<Elements::kWidth> width;
  for (int k = 0; k < Rows::kOperands; ++k) {
    width.must_be_dense(rows.column_strides[k]);
    width.must_divide(place_of<Elements>(rows, k) - place_of<Elements>(rows, 0));
    for (const auto& dim : rows.layout.dims) width.must_divide(dim.strides[k] - dim.strides[0]);
  }
  return width.is_full();
}

template <class Elements, class Rows>
bool has_edges(const Rows& rows) {
  PackWidth<Elements::kWidth> width;
  width.must_divide(place_of<Elements>(rows, 0));
  width.must_divide(rows.columns);
  for (const auto& dim : rows.layout.dims) width.must_divide(dim.strides[0]);
  return !width.is_full();
}

template <class Program>
void run_rows(const Program& program, const typename Program::Rows& rows, GpuTarget target) {
  using Elements = typename Program::Elements;
  constexpr int kWidth = Elements::kWidth, kMaxPacks = kMaxRowPacks<Program>;
  DeviceLimits limits = device_limits(target.device);
  limits.block_threads = std::min(limits.block_threads, Program::kBlockLimit);

  if (!moves_in_packs<Elements>(rows)) {
    constexpr int kElements = 8;
    const int team =
        team_for(std::min<int64_t>(ceil_div<int64_t>(rows.columns, kElements), limits.block_threads));
    return launch_rows<1, kElements, Tiling::kLoop>(program, rows, {team, kElements}, target);
  }

  const int64_t row_packs = rows.columns / kWidth, threads = ceil_div<int64_t>(row_packs, kMaxPacks);
  if constexpr (kHasClusters) {
    if (threads > kRequiredBlock && threads <= kRequiredBlock * limits.cluster_blocks) {
      const RowShape shape = shape_for_cluster(threads, kMaxPacks, limits);
      return launch_rows<kWidth, kMaxPacks, Tiling::kCluster>(program, rows, shape, target);
    }
  }
  if (threads > limits.block_threads) {
    constexpr int kPacks = kMaxPacks / 2;  // the loop needs registers too
    return launch_rows<kWidth, kPacks, Tiling::kLoop>(program, rows, {limits.block_threads, kPacks}, target);
  }

  RowShape shape = shape_for_block(rows.layout.count(), row_packs, kMaxPacks, limits);
  if (has_edges<Elements>(rows))
    shape.team = std::max(shape.team, 2 * kWidth);  // a thread for each edge column
  visit_power_of_two<kMaxPacks>(shape.packs, [&](auto kPacks) {
    launch_rows<kWidth, decltype(kPacks)::value, Tiling::kOne>(program, rows, shape, target);
  });
}

}  // namespace infini::gpu
