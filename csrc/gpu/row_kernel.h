// The kernel that runs a row program: a reduction over each row, then an output for each column that depends
// on its result. The kernel moves the data, and the program, a RowProgram, supplies the arithmetic:
//
//   using Rows, Elements;                 // the operands' struct from core/rows.h, and their types
//   using A;                              // the type of the arithmetic
//   static constexpr int kBytesKept;      // in registers, for each column
//   struct Summary;                       // of some columns
//   Summary empty();                      // of none
//   Summary merge(Summary, Summary);
//   Summary reduce(Summary, OverLanes);   // see gpu/reduce.h
//   void finish(Summary& of_row, Offsets row, bool leads);   // for write; `leads` in one thread of each row
//   template <class Share> struct Tile {  // see gpu/row_share.h
//     Tile(program, Share);               // starts the loads of a thread's share, and waits for none
//     Summary summarise(program, Share);  // keeps what write needs
//     void write(program, Share, Summary of_row);
//   };
#pragma once

#include "core/rows.h"
#include "gpu/indexer.h"
#include "gpu/reduce.h"
#include "gpu/row_share.h"

namespace infini::gpu {

// What a thread keeps of a row: 32 registers, which leaves room for a block of kLargestBlock.
inline constexpr int kBytesInRegisters = 128;

// The settings that a program may hide with its own.
struct RowProgram {
  static constexpr bool kHasWindow = false;              // if not, Rows::window is ignored
  static constexpr int kBlockLimit = kLargestBlock;      // or kRoomyBlock where that would spill
  static constexpr bool kIsLight = false;                // it has instructions to spare, even on short rows
  static constexpr int kSmallestTeam = 4;                // where a row has that many packs
  static constexpr int64_t kLongestInBlock = INT64_MAX;  // where clusters could take many such rows
  // These cost more kernels; see gpu/rows.h and gpu/row_shape.h.
  static constexpr int kLongestInPairs = 0;  // of odd rows; 0 for no kernels for short ones
  static constexpr bool kTakesSparePack = false;
  static constexpr int kPacksInCluster = 0;  // the most, if not as many as kBytesKept allows
  static constexpr bool kHasEdges = true;    // if not, its rows must be whole packs

  // A bit for each input that the kernel ahead seldom writes, and that is worth fetching before it has ended.
  static constexpr unsigned kOlderOperands = 0;
  // Likewise for each that a team prefetches for a later row. That keeps the memory busy while all the teams
  // of a multiprocessor reduce. A row must not see fewer columns than an earlier one.
  static constexpr unsigned kOperandsReadAhead = 0;

  // For what all rows read. Only the first row's team is asked, since many requests for one line are slow.
  template <class Share>
  __device__ __forceinline__ void prefetch_shared(const Share&) const {}
};

// For a program whose summary is one number, which is 0 for no columns.
template <class Number, class Combine>
struct ReducingProgram : RowProgram {
  using Summary = Number;

  __device__ __forceinline__ Number empty() const { return 0; }
  __device__ __forceinline__ Number merge(Number a, Number b) const { return Combine{}(a, b); }
  __device__ __forceinline__ Number reduce(Number own, OverLanes over_lanes) const {
    return over_lanes(own, Combine{});
  }
};

// A team of threads keeps one tile of a row in registers.
enum class Tiling {
  kOne,      // the tile is the whole row
  kCluster,  // each block of a cluster holds a tile
  kLoop,     // the team walks over the tiles, and reads all but the last a second time
};

template <class Program>
struct RowArgs {
  using Rows = typename Program::Rows;

  Program program;
  int64_t columns;
  int64_t window;
  Array<void*, Rows::kOperands> data;
  Offsets<Rows::kOperands> column_strides;
  Indexer<Rows::kOffsets> rows;
  typename Indexer<Rows::kOffsets>::Leap ahead;

  // A team past the last row gets no columns rather than leaving, since its lanes take part in shuffles.
  template <class Index, bool kIsDense>
  __device__ __forceinline__ Span<Program, Index> whole_row(uint32_t row) const {
    Span<Program, Index> whole;
    whole.row = rows.offsets(row);
#pragma unroll
    for (int k = 0; k < Rows::kOperands; ++k) {
      whole.starts[k] = static_cast<char*>(data[k]) + whole.row[k] * Program::Elements::bytes(k);
      whole.column_strides[k] = kIsDense ? 1 : column_strides[k];
    }
    whole.end = row < rows.count ? static_cast<Index>(columns) : 0;
    whole.visible_end = static_cast<Index>(whole.row[Rows::kVisibleEnd]);
    whole.visible_begin = whole.visible_end - static_cast<Index>(window);
    whole.has_window = Program::kHasWindow && window < columns;
    return whole;
  }
};

// With kWidth > 1 the operands are dense. A row's Body, by the first one's alignment, then moves in packs,
// and a thread takes up to kEdges columns of its edge. With none, rows must be whole packs.
template <class Program, int kWidth, int kPacks, Tiling kTiling, int kEdges>
__global__ void __launch_bounds__(Program::kBlockLimit, 1) row_kernel(const RowArgs<Program> args) {
  constexpr bool kLoops = kTiling == Tiling::kLoop, kClustered = kTiling == Tiling::kCluster;
  using Index = std::conditional_t<kLoops, int64_t, int>;
  const Program& program = args.program;
  if constexpr (kClustered) join_cluster();
  if constexpr (kEdges == 2) assume_team(kTeamWithTwoEdges);

  const uint32_t row = kClustered ? blockIdx.x / Cluster::size() : blockIdx.x * blockDim.y + threadIdx.y;
  const bool has_row = row < args.rows.count;
  const auto whole = args.template whole_row<Index, (kWidth > 1)>(row);

  const int lane = threadIdx.x;
  using First = typename Program::Elements::template Of<0>;
  Body<Index> aligned{0, whole.end};
  if constexpr (kEdges > 0)
    aligned = aligned.template of<kWidth>(reinterpret_cast<const First*>(whole.starts[0]), whole.end);
  if constexpr (kEdges > 1) aligned.template leave_to_edge<kWidth, kEdges>(whole.end);
  const Index body_begin = aligned.begin, edge_column = aligned.edge_column();
  auto body = whole;
  body.end = aligned.end;
  Index held = kClustered ? Cluster::rank() : 0;
  const bool has_edge = kEdges > 0 && kWidth > 1 && held == 0 && edge_column < whole.end;

  const Index first_column = body_begin + lane * kWidth, tile_columns = blockDim.x * kWidth * kPacks;
  const auto share_of_tile = [&](Index t) {
    return body.template share_from<kWidth, kPacks>(first_column + t * tile_columns);
  };
  const auto share_of_edge = [&] {
    auto share = whole.template share_from<1, kEdges ? kEdges : 1>(edge_column);
    if constexpr (kEdges > 1) share.step = aligned.edge_step();
    return share;
  };

  using Tile = typename Program::template Tile<Share<Program, kWidth, kPacks>>;
  using EdgeTile = typename Program::template Tile<decltype(share_of_edge())>;
  const auto summarise = [&](auto& tile, const auto& share) {
    share.clear_beside_window();
    return tile.summarise(program, share);
  };
  const auto first_share = share_of_tile(held);
  if (Program::kOlderOperands && blockIdx.x * blockDim.x * blockDim.y < kEarlyThreads)
    first_share.prefetch_visible(Program::kOlderOperands);
  if (row == 0) program.prefetch_shared(first_share);
  await_earlier_kernels();
  Tile tile(program, first_share);
  EdgeTile edge;
  if (has_edge) edge = EdgeTile(program, share_of_edge());

  auto summary = summarise(tile, first_share);
  if (has_edge) summary = program.merge(summary, summarise(edge, share_of_edge()));
  // Any sooner, it would hold up the team's own loads.
  if (Program::kOperandsReadAhead && !kLoops && row < args.ahead.end)
    first_share.prefetch_visible(Program::kOperandsReadAhead, args.ahead.offsets);
  if constexpr (kLoops) {
    // Merging in two levels keeps the rounding error of a very long row down.
    constexpr int kTilesInRun = 16;
    auto of_run = summary;
    for (bool more = body_begin + tile_columns < body.end; more;) {
      tile = Tile(program, share_of_tile(++held));
      const auto of_tile = summarise(tile, share_of_tile(held));
      more = body_begin + (held + 1) * tile_columns < body.end;
      of_run = held % kTilesInRun == 1 ? of_tile : program.merge(of_run, of_tile);
      if (held % kTilesInRun == 0 || !more) summary = program.merge(summary, of_run);
    }
  }

  const auto reduce = [&](auto own, OverLanes over_lanes) { return program.reduce(own, over_lanes); };
  summary = over_team(summary, program.empty(), reduce);
  if constexpr (kClustered) summary = over_cluster(summary, program.empty(), reduce);
  if (has_row) program.finish(summary, whole.row, lane == 0 && (!kClustered || held == 0));

  if (has_edge) edge.write(program, share_of_edge(), summary);
  tile.write(program, share_of_tile(held), summary);
  if constexpr (kLoops) {
    // Backwards, because the later tiles are the likelier to be in L2 still.
    while (held-- > 0) {
      const auto share = share_of_tile(held);
      tile = Tile(program, share);
      tile.summarise(program, share);
      tile.write(program, share, summary);
    }
  }
}

}  // namespace infini::gpu
