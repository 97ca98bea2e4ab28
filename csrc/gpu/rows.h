// Runs a row program (see gpu/row_kernel.h) with the kernel that its operands allow.
#pragma once

#include <algorithm>

#include "gpu/launch.h"
#include "gpu/row_shape.h"

namespace infini::gpu {

template <class Program>
int64_t rows_ahead(int64_t columns, GpuTarget target) {
  int64_t bytes = 0;
  for (int k = 0; k < Program::Rows::kOperands; ++k)
    bytes += (Program::kOperandsReadAhead >> k & 1) * columns * Program::Elements::bytes(k);
  return bytes ? device_limits(target.device).bytes_ahead / bytes : 0;
}

template <int kWidth, int kPacks, Tiling kTiling, int kEdges = 1, class Program, class Rows>
void launch_rows(const Program& program, const Rows& rows, RowShape shape, GpuTarget target) {
  constexpr int kSmallestBlock = kPacks == 1 ? 128 : 64;  // smaller ones would end faster than they can start
  constexpr int kOwnEdges = Program::kHasEdges ? kEdges : 0;
  static_assert(kSmallestBlock % kWaveLanes == 0 && Program::kBlockLimit % kWaveLanes == 0);
  const int block = shape.wants_full_blocks ? kBlockThreads : kSmallestBlock;
  const uint32_t teams = shape.team > kShuffleLanes ? 1 : block / shape.team;
  Indexer<Rows::kOffsets>::for_each_piece(rows.layout, shape.team * shape.blocks, [&](const auto& piece) {
    launch(row_kernel<Program, kWidth, kPacks, kTiling, kOwnEdges>,
           ceil_div(piece.count, teams) * shape.blocks, dim3(shape.team, teams), target,
           RowArgs<Program>{program, rows.columns, rows.window, rows.data, rows.column_strides, piece,
                            piece.leap_within(rows_ahead<Program>(rows.columns, target))},
           shape.blocks);
  });
}

// An operand's address, counted in its elements.
template <class Elements, class Rows>
int64_t place_of(const Rows& rows, int operand) {
  return reinterpret_cast<intptr_t>(rows.data[operand]) / Elements::bytes(operand);
}

// A bit for each operand whose rows start at another distance from a pack boundary than the first's. All bits
// if any operand's rows are not dense.
template <class Elements, class Rows>
unsigned askew_operands(const Rows& rows) {
  unsigned operands = 0;
  for (int k = 0; k < Rows::kOperands; ++k) {
    if (rows.column_strides[k] != 1) return ~0u;
    PackWidth<Elements::kWidth> width;
    width.must_divide(place_of<Elements>(rows, k) - place_of<Elements>(rows, 0));
    for (const auto& dim : rows.layout.dims) width.must_divide(dim.strides[k] - dim.strides[0]);
    operands |= !width.is_full() << k;
  }
  return operands;
}

template <class Elements, class Rows>
bool moves_in_packs(const Rows& rows) {
  return askew_operands<Elements>(rows) == 0;
}

// Whether some operands are askew, but none before `first`.
template <class Elements, class Rows>
bool has_askew_inputs(const Rows& rows, int first) {
  const unsigned operands = askew_operands<Elements>(rows);
  return operands != 0 && operands % (1u << first) == 0;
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
DeviceLimits limits_for(GpuTarget target) {
  DeviceLimits limits = device_limits(target.device);
  limits.block_threads = std::min(limits.block_threads, Program::kBlockLimit);
  return limits;
}

// Rows must be dense. Their packs are aligned in the first operand, and any that is aligned otherwise is the
// program's to load.
template <class Program>
void run_rows_in_packs(const Program& program, const typename Program::Rows& rows, GpuTarget target) {
  using Elements = typename Program::Elements;
  constexpr int kWidth = Elements::kWidth;
  constexpr PackCounts kCounts = pack_counts<Program>();
  const DeviceLimits limits = limits_for<Program>(target);
  const bool wants_cluster =
      rows.columns > Program::kLongestInBlock && rows.layout.count() > limits.multiprocessors;
  const RowSizes sizes{rows.layout.count(), rows.columns / kWidth, has_edges<Elements>(rows) ? 2 * kWidth : 1,
                       Program::kSmallestTeam, wants_cluster};
  if constexpr (kWidth == 8 && Program::kLongestInPairs > 0) {
    // The edges of wide packs would take more threads than these rows have packs.
    constexpr int kPairs = 8, kLongestForFour = 36;
    if (sizes.edge_threads > 1 && rows.columns <= Program::kLongestInPairs) {
      const RowShape shape{Tiling::kOne, rows.columns <= kLongestForFour ? 4 : 8, kPairs};
      return launch_rows<2, kPairs, Tiling::kOne>(program, rows, shape, target);
    }
    constexpr RowShape kShape{Tiling::kOne, kTeamWithTwoEdges, 2};
    if (sizes.edge_threads > 1 && rows.columns <= kLongestWithTwoEdges)
      return launch_rows<kWidth, 2, Tiling::kOne, /*kEdges=*/2>(program, rows, kShape, target);
  }

  const RowShape shape = shape_for(sizes, kCounts, limits);
  if (shape.tiling == Tiling::kLoop)
    return launch_rows<kWidth, kCounts.good / 2, Tiling::kLoop>(program, rows, shape, target);
  if constexpr (kHasClusters) {
    if (shape.tiling == Tiling::kCluster) {
      return shape.packs == kCounts.good
                 ? launch_rows<kWidth, kCounts.good, Tiling::kCluster>(program, rows, shape, target)
                 : launch_rows<kWidth, kCounts.clustered, Tiling::kCluster>(program, rows, shape, target);
    }
  }
  if (shape.packs == kCounts.spare)
    return launch_rows<kWidth, kCounts.spare, Tiling::kOne>(program, rows, shape, target);
  visit_power_of_two<kCounts.most>(shape.packs, [&](auto kPacks) {
    launch_rows<kWidth, decltype(kPacks)::value, Tiling::kOne>(program, rows, shape, target);
  });
}

template <class Program>
void run_rows(const Program& program, const typename Program::Rows& rows, GpuTarget target,
              bool sides_allow_packs = true) {
  if (sides_allow_packs && moves_in_packs<typename Program::Elements>(rows))
    return run_rows_in_packs(program, rows, target);
  constexpr int kElements = 8;
  const int team = team_for(std::min<int64_t>(ceil_div<int64_t>(rows.columns, kElements),
                                              limits_for<Program>(target).block_threads));
  launch_rows<1, kElements, Tiling::kLoop>(program, rows, {Tiling::kLoop, team, kElements}, target);
}

}  // namespace infini::gpu
