// A thread's way over many rows, in the same columns of each. A group of blocks, one for each tile of a row,
// takes a row for each team, and all groups together make a step.
#pragma once

#include "gpu/row_kernel.h"

namespace infini::gpu {

template <class Program>
struct WalkArgs : RowArgs<Program> {
  uint32_t tiles;  // of a row
  int tile_columns;
  Offsets<Program::Rows::kOperands> bytes_in_step;  // from a team's row to its next
};

// With kEdges > 0, a team's rows must be dense and all aligned alike. With kEdges == 2, it has
// kTeamWithTwoEdges threads. Moving the addresses on takes fewer instructions than finding them anew, but
// more registers.
template <class Program, int kWidth, int kPacks, int kEdges, bool kKeepsAddresses>
struct Walk {
  using PackShare = Share<Program, kWidth, kPacks>;
  using EdgeShare = Share<Program, 1, kEdges ? kEdges : 1>;
  static constexpr bool kHasEdge = kEdges > 0, kIsShort = kEdges == 2;
  static_assert(!kHasEdge || kPacks == 2);

  const WalkArgs<Program>& args;
  const uint32_t tiles = kIsShort ? 1 : args.tiles;
  const uint32_t group = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  const uint32_t rows_in_step = gridDim.x / tiles * blockDim.y;
  const int64_t first_column = int64_t{tile} * args.tile_columns;
  const int columns = min(Span<Program, int64_t>::narrowed(args.columns - first_column), args.tile_columns);
  uint32_t turn = 0;
  uint32_t first_row = group * blockDim.y, row = first_row + threadIdx.y;
  Place of_packs, of_edge;
  PackShare kept;

  explicit __device__ __forceinline__ Walk(const WalkArgs<Program>& args) : args(args) {
    Body<int> body{0, columns};
    if constexpr (kHasEdge) {
      using First = typename Program::Elements::template Of<0>;
      const First* const start = static_cast<const First*>(args.data[0]) + args.rows.offsets(row)[0];
      body = body.of<kWidth>(start + first_column, columns);
      body.leave_to_edge<kWidth, kEdges>(columns);
    }
    const int first_pack = body.begin + threadIdx.x * kWidth;
    of_packs = {first_column + first_pack, static_cast<int>(blockDim.x) * kWidth, body.end - first_pack};
    of_edge = {first_column + body.edge_column(), body.edge_step(), columns - body.edge_column()};
    if constexpr (kKeepsAddresses) kept = share_of(row);
  }

  // For the whole block, whose teams may meet at a barrier.
  __device__ __forceinline__ bool goes_on() const { return first_row < args.rows.count; }

  __device__ __forceinline__ void advance() {
    if constexpr (kKeepsAddresses) {
      kept = ahead(1);
#pragma unroll
      for (char*& first : kept.first.items) forget_origin(first);  // or each use would keep a copy of its own
    }
    first_row += rows_in_step, row += rows_in_step, ++turn;
  }

  // Teams within a wave would drift apart, and the sector that two rows share would reach memory in halves.
  __device__ __forceinline__ void wait_for_other_teams() const {
    if (kHasEdge && blockDim.x <= kShuffleLanes) __syncthreads();
  }

  __device__ __forceinline__ bool has_row(int steps) const {
    return row + steps * rows_in_step < args.rows.count;
  }

  // Past the last row, it has no columns.
  __device__ __forceinline__ PackShare ahead(int steps) const {
    PackShare share = kKeepsAddresses ? kept : share_of(row + steps * rows_in_step);
    if constexpr (kKeepsAddresses) {
#pragma unroll
      for (int k = 0; k < PackShare::kOperands; ++k) share.first[k] += steps * args.bytes_in_step[k];
    }
    share.visible_end = has_row(steps) ? of_packs.columns : 0;
    return share;
  }

  __device__ __forceinline__ EdgeShare edge_ahead(int steps) const {
    const PackShare own = ahead(steps);
    EdgeShare share{own.first, own.column_strides, own.row, of_edge.column, of_edge.step};
    const int apart = static_cast<int>(of_edge.column - of_packs.column);
#pragma unroll
    for (int k = 0; k < PackShare::kOperands; ++k) share.first[k] += apart * Program::Elements::bytes(k);
    share.visible_end = has_row(steps) ? of_edge.columns : 0;
    return share;
  }

  // Calls visit(state, its share of the row that lies `steps` ahead) for the packs and for any edge.
  template <class OfPacks, class OfEdge, class Visit>
  __device__ __forceinline__ void for_both(OfPacks& packs, OfEdge& edge, int steps, Visit visit) const {
    visit(packs, ahead(steps));
    if constexpr (kHasEdge) visit(edge, edge_ahead(steps));
  }

  // The team spreads one request a thread evenly over its tile.
  __device__ __forceinline__ void prefetch(int steps, unsigned operands) const {
    const PackShare share = ahead(steps);
    const int column = threadIdx.x * (kWidth * kPacks + kEdges);
    if (column >= columns || !has_row(steps)) return;
    share.prefetch(column - static_cast<int>(of_packs.column - first_column), operands);
  }

 private:
  __device__ __forceinline__ PackShare share_of(uint32_t which) const {
    return args.template whole_row<int64_t, (kWidth > 1)>(which).template share_from<kWidth, kPacks>(
        of_packs.column);
  }
};

}  // namespace infini::gpu
