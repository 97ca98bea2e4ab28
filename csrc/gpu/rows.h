// Runs a row program: a reduction over each row, then an output for each column that depends on its result.
//
// A team of threads keeps a row in registers, so that it is read once. A row too long for that is walked in
// tiles, and all but the last are read a second time. A program supplies the arithmetic:
//
//   static constexpr int kInputs;
//   struct Summary;                       // of some columns
//   Summary merge(Summary, Summary);
//   Summary reduce(Summary);              // over the team
//   template <class T, int kWidth, int kPacks> struct Tile {
//     Tile(program, Share);               // loads a thread's share, and keeps what write needs
//     Summary summary;
//     void write(program, Share, Summary of_row);
//   };
#pragma once

#include <algorithm>

#include "core/rows.h"
#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "gpu/pack.h"
#include "gpu/reduce.h"

namespace infini::gpu {

// One thread's part of a tile: kPacks packs of every operand, `step` columns apart.
template <class T, int kWidth, int kPacks, int kOperands>
struct Share {
  using Values = Array<Acc<T>, kWidth>;

  Array<T*, kOperands> first;
  Offsets<kOperands> column_strides;
  int step;
  int columns;  // from `first` on; a whole number of packs
  int visible;  // likewise, but any number

  // How many of pack p's elements are visible; may lie outside [0, kWidth].
  __device__ __forceinline__ int visible_in(int p) const { return visible - p * step; }

  // Packs without a visible element are not read, and come back as zeros.
  __device__ __forceinline__ Array<Pack<T, kWidth>, kPacks> load(int input) const {
    Array<Pack<T, kWidth>, kPacks> packs{};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (visible_in(p) > 0) packs[p] = Pack<T, kWidth>::load(address(1 + input, p));
    }
    return packs;
  }

  // Returns element(i) for each visible element of pack p, and `filler` for the others.
  template <class Element>
  __device__ __forceinline__ Values gather(int p, Acc<T> filler, Element element) const {
    Values values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = element(i);
    if (visible_in(p) < kWidth) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = i < visible_in(p) ? values[i] : filler;
    }
    return values;
  }

  // Writes result(p, i) to the visible columns and 0 to the others.
  template <class Result>
  __device__ __forceinline__ void store(Result result) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (p * step >= columns) break;
      Pack<T, kWidth> pack{};
      if (visible_in(p) > 0) pack = pack.rounded(gather(p, 0, [&](int i) { return result(p, i); }));
      pack.store(address(0, p));
    }
  }

  __device__ __forceinline__ T* address(int operand, int p) const {
    return first[operand] + p * step * column_strides[operand];
  }
};

// A run of columns in one row. Index is int unless rows are long.
template <class T, int kOperands, class Index>
struct Span {
  Array<T*, kOperands> row;
  Offsets<kOperands> column_strides;
  Index end;
  Index visible_end;

  template <int kWidth, int kPacks>
  __device__ __forceinline__ Share<T, kWidth, kPacks, kOperands> share_from(Index column) const {
    Share<T, kWidth, kPacks, kOperands> share{row, column_strides, static_cast<int>(blockDim.x) * kWidth};
#pragma unroll
    for (int k = 0; k < kOperands; ++k) share.first[k] += column * column_strides[k];
    share.columns = narrowed(end - column);
    share.visible = narrowed(min(visible_end, end) - column);
    return share;
  }

  static __device__ __forceinline__ int narrowed(int count) { return count; }
  static __device__ __forceinline__ int narrowed(int64_t count) {
    return static_cast<int>(max(int64_t{0}, min(count, int64_t{1} << 30)));
  }
};

template <class Program>
struct RowArgs {
  static constexpr int kOperands = 1 + Program::kInputs;

  Program program;
  int64_t columns;
  Array<void*, kOperands> data;
  Offsets<kOperands> column_strides;
  Indexer<kOperands + 1> rows;
};

// With kWidth > 1 the operands are dense and aligned alike. A row's aligned body then moves in packs, and the
// few columns before and after it, the edge, go to one thread each.
template <class Program, class T, int kWidth, int kPacks, bool kLong>
__global__ void __launch_bounds__(kLargestBlock, 1) row_kernel(const RowArgs<Program> args) {
  constexpr int kOperands = RowArgs<Program>::kOperands;
  using Index = std::conditional_t<kLong, int64_t, int>;
  const Program& program = args.program;

  // A team past the last row gets no columns rather than leaving, since its lanes take part in shuffles.
  const uint32_t row = blockIdx.x * blockDim.y + threadIdx.y;
  const auto at = args.rows.offsets(row);
  Span<T, kOperands, Index> whole;
#pragma unroll
  for (int k = 0; k < kOperands; ++k) {
    whole.row[k] = static_cast<T*>(args.data[k]) + at[k];
    whole.column_strides[k] = kWidth > 1 ? 1 : args.column_strides[k];
  }
  whole.end = row < args.rows.count ? static_cast<Index>(args.columns) : 0;
  whole.visible_end = static_cast<Index>(at[Rows<kOperands>::kVisible]);

  const int lane = threadIdx.x;
  const Index to_alignment = (0 - reinterpret_cast<uintptr_t>(whole.row[0])) / sizeof(T) % kWidth;
  const Index body_begin = min(to_alignment, whole.end);
  auto body = whole;
  body.end = body_begin + ((whole.end - body_begin) & -kWidth);
  const Index edge_column = lane < body_begin ? lane : body.end + lane - body_begin;
  const bool has_edge = kWidth > 1 && edge_column < whole.end;

  const Index first_column = body_begin + lane * kWidth, tile_columns = blockDim.x * kWidth * kPacks;
  const auto share_of_tile = [&](Index t) {
    return body.template share_from<kWidth, kPacks>(first_column + t * tile_columns);
  };
  const auto share_of_edge = [&] { return whole.template share_from<1, 1>(edge_column); };

  using Tile = typename Program::template Tile<T, kWidth, kPacks>;
  using EdgeTile = typename Program::template Tile<T, 1, 1>;
  EdgeTile edge;
  Tile tile(program, share_of_tile(0));
  auto summary = tile.summary;
  Index held = 0;
  if constexpr (kLong) {
    while (body_begin + (held + 1) * tile_columns < body.end) {
      tile = Tile(program, share_of_tile(++held));
      summary = program.merge(summary, tile.summary);
    }
  }
  if (has_edge) {
    edge = EdgeTile(program, share_of_edge());
    summary = program.merge(summary, edge.summary);
  }

  summary = program.reduce(summary);

  if (has_edge) edge.write(program, share_of_edge(), summary);
  tile.write(program, share_of_tile(held), summary);
  if constexpr (kLong) {
    // Backwards, because the later tiles are the likelier to be in L2 still.
    while (held-- > 0) Tile(program, share_of_tile(held)).write(program, share_of_tile(held), summary);
  }
}

// The most packs that a thread holds: 32 registers' worth, which leaves room for a block of kLargestBlock.
template <class T>
inline constexpr int kMaxRowPacks = 32 * sizeof(float) / (kFullWidth<T> * sizeof(Acc<T>));

struct TeamShape {
  int threads;
  int packs;  // per thread
};

inline int team_size_for(int64_t threads) {
  if (threads > kShuffleLanes) return ceil_div<int64_t>(threads, kShuffleLanes) * kShuffleLanes;
  int team = 1;
  while (team < threads) team *= 2;
  return team;
}

// Many packs a thread keep the most bytes in flight for the fewest shuffles. Threads get fewer only where a
// team would span less than a cache line, or where there are too few rows to occupy the device.
inline TeamShape choose_team(int64_t rows, int row_packs, int max_packs, const DeviceLimits& limits) {
  constexpr int kCacheLinePacks = 128 / kWidestAccess;
  int packs = max_packs;
  for (; packs > 1; packs /= 2) {
    const int threads = ceil_div(row_packs, packs);
    const bool wants_more = threads < kCacheLinePacks || rows * threads < limits.resident_threads / 4;
    if (!wants_more || ceil_div(row_packs, packs / 2) > limits.block_threads / 2) break;
  }
  return {team_size_for(ceil_div(row_packs, packs)), packs};
}

template <class T, int kWidth, int kPacks, bool kLong, class Program, int kOperands>
void launch_rows(const Program& program, const Rows<kOperands>& rows, int team, GpuTarget target) {
  const uint32_t teams = team > kShuffleLanes ? 1 : kBlockThreads / 2 / team;
  Indexer<kOperands + 1>::for_each_piece(rows.layout, team, [&](const Indexer<kOperands + 1>& piece) {
    launch(row_kernel<Program, T, kWidth, kPacks, kLong>, ceil_div(piece.count, teams), dim3(team, teams),
           target, RowArgs<Program>{program, rows.columns, rows.data, rows.column_strides, piece});
  });
}

template <class T, class Program, int kOperands>
void run_rows(const Program& program, const Rows<kOperands>& rows, GpuTarget target) {
  constexpr int kWidth = kFullWidth<T>, kMaxPacks = kMaxRowPacks<T>;
  const DeviceLimits limits = device_limits(target.device);

  const auto* output = static_cast<const T*>(rows.data[0]);
  PackWidth<T> shared_width, edgeless_width;
  edgeless_width.must_align(output);
  edgeless_width.must_divide(rows.columns);
  for (const auto& dim : rows.layout.dims) edgeless_width.must_divide(dim.strides[0]);
  for (int k = 0; k < kOperands; ++k) {
    shared_width.must_be_dense(rows.column_strides[k]);
    shared_width.must_divide(static_cast<const T*>(rows.data[k]) - output);
    for (const auto& dim : rows.layout.dims) shared_width.must_divide(dim.strides[k] - dim.strides[0]);
  }

  if (shared_width.value() < kWidth) {
    constexpr int kElements = 8;
    const int64_t threads =
        std::min<int64_t>(ceil_div<int64_t>(rows.columns, kElements), limits.block_threads);
    return launch_rows<T, 1, kElements, true>(program, rows, team_size_for(threads), target);
  }
  const int64_t row_packs = rows.columns / kWidth;
  if (row_packs > limits.block_threads * kMaxPacks) {
    return launch_rows<T, kWidth, kMaxPacks / 2, true>(program, rows, limits.block_threads, target);
  }
  TeamShape team = choose_team(rows.layout.count(), static_cast<int>(row_packs), kMaxPacks, limits);
  if (edgeless_width.value() < kWidth)
    team.threads = std::max(team.threads, 2 * kWidth);  // one per edge column
  visit_power_of_two<kMaxPacks>(team.packs, [&](auto kPacks) {
    launch_rows<T, kWidth, decltype(kPacks)::value, false>(program, rows, team.threads, target);
  });
}

}  // namespace infini::gpu
