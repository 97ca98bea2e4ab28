// Sums over rows, in a fixed order: first within each block, then over the blocks.
#pragma once

#include "gpu/launch.h"
#include "gpu/reduce.h"
#include "gpu/row_share.h"

namespace infini::gpu {

// Adds up the teams within reach of a shuffle, lane by lane. Each of them gets the sums.
template <class A, int kWidth, int kPacks>
__device__ __forceinline__ void add_near_teams(Array<A, kWidth> (&values)[kPacks]) {
#pragma unroll 1
  for (unsigned distance = blockDim.x; distance < kShuffleLanes; distance *= 2) {
#pragma unroll
    for (auto& pack : values) pack = Add{}(pack, of_partner(pack, distance));
  }
}

// Adds the values of the block's blockDim.y teams, lane by lane, into those of the first. Every thread of the
// block must make the call, and a block with several teams has up to kBlockThreads.
template <class A, int kWidth, int kPacks>
__device__ __forceinline__ void add_into_first_team(Array<A, kWidth> (&values)[kPacks]) {
  __shared__ Pack<A, kWidth> staged[kPacks][kBlockThreads - kShuffleLanes];
  add_near_teams(values);
  const unsigned apart = blockDim.x > kShuffleLanes ? blockDim.x : kShuffleLanes;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (thread >= apart) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) staged[p][thread - apart] = Pack<A, kWidth>::rounded(values[p]);
  }
  __syncthreads();
  for (unsigned sender = thread + apart; threadIdx.y == 0 && sender < blockDim.x * blockDim.y;
       sender += apart) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const auto sent = staged[p][sender - apart];
      values[p] = each_of<kWidth>([&](int i) { return values[p][i] + sent[i]; });
    }
  }
}

inline constexpr int kPacksInLine = kLineBytes / kWidestAccess;

// A row of sums from each block, cut into strips. A strip's rows lie together, and one block adds them up.
// They are read once, and need never reach memory. In strips of 8, a row's packs go to
//
//   strip 0: 0 1 2 ... 7     strip 1: 8 9 10 ... 15    or, if it `alternates`,
//   strip 0: 0 2 4 ... 14    strip 1: 1 3 5 ... 15
//
// That is for threads with two packs side by side, whose stores would each fill only half of every sector.
template <class A>
struct PartialSums {
  static constexpr int kWidth = kFullWidth<A>;
  static constexpr int kBatch = 4;  // a thread's loads that are under way together
  using Packed = Pack<A, kWidth>;

  Packed* data;
  int64_t rows;
  int64_t columns;
  int64_t padded_columns;  // in whole strips: reading a line that was written in part would wait for memory
  bool alternates;
  int log_across;  // a strip is a power of two of packs wide

  // A strip is one line of the cache wide. It is narrower where its block would need several batches of
  // loads, and wider, up to a shuffle's reach, where too many blocks would have to wait for a place.
  static PartialSums of(int64_t rows, int64_t columns, int stored_together, const DeviceLimits& limits) {
    PartialSums sums{nullptr, rows, columns, 0, /*alternates=*/stored_together > kWidth, /*log_across=*/1};
    while (sums.across() < kPacksInLine && 2 * sums.strip_packs() <= kBatch * kBlockThreads)
      ++sums.log_across;
    if (sums.across() == 2 && sums.strips() > limits.multiprocessors) ++sums.log_across;
    while (sums.across() < kShuffleLanes && sums.strips() > limits.multiprocessors * 15 / 8)
      ++sums.log_across;
    sums.padded_columns = sums.strips() * sums.across() * kWidth;
    return sums;
  }

  INFINI_INLINE int across() const { return 1 << log_across; }
  INFINI_INLINE int64_t strip_packs() const { return rows << log_across; }
  // In whole lines, so that a block discards none of another's.
  INFINI_INLINE int64_t strip_stride() const { return (strip_packs() + kPacksInLine - 1) & -kPacksInLine; }
  int64_t strips() const { return ceil_div<int64_t>(columns, across() * kWidth << alternates) << alternates; }
  int64_t bytes() const { return strips() * strip_stride() * sizeof(Packed); }

  // How many columns a tile stores at most. The last one fills up its strip, as far as it has threads.
  __device__ __forceinline__ int padded(int64_t first_column, int tile_columns) const {
    const bool is_last = tile_columns > 0 && first_column + tile_columns == columns;
    return is_last ? padded_columns - first_column : tile_columns;
  }

  template <int kCount>
  __device__ __forceinline__ void store(int64_t row, int64_t column, const Array<A, kCount>& sums) const {
    constexpr int kEach = kCount < kWidth ? kCount : kWidth, kStores = kCount / kEach;
    static_assert(kStores <= 2);
    const uint64_t place = static_cast<uint64_t>(column) / (kStores * kWidth);
#pragma unroll
    for (int r = 0; r < kStores; ++r) {
      Packed* const strip = data + ((place >> log_across) * kStores + r) * strip_stride();
      A* const pack = reinterpret_cast<A*>(strip + (row << log_across) + (place & (across() - 1)));
      const auto values = each_of<kEach>([&](int i) { return sums[r * kEach + i]; });
      Pack<A, kEach>::rounded(values).store(pack + (kEach < kWidth ? column & (kWidth - 1) : 0));
    }
  }

  __device__ __forceinline__ int64_t first_column(uint32_t strip, uint32_t pack) const {
    const int64_t place = (int64_t{strip >> alternates} << log_across) + pack;
    return (alternates ? 2 * place + strip % 2 : place) * kWidth;
  }
};

// For teams that deal the columns of a tile out differently, up to kEach to a thread. Their sums meet in
// shared memory, and leave it in aligned packs of kWidth. Every thread of the block must make the calls.
template <class A, int kWidth, int kEach>
struct SumsByColumn {
  int64_t first_column;
  int columns;

  template <int kCount, int kPacks>
  __device__ __forceinline__ void put(const Array<A, kCount> (&sums)[kPacks], Place place) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (!place.has(p)) return;
      // Packs lie a team's width apart, so that one address for each element serves them all.
      const unsigned first = place.column_of(kCount > 1 ? 0 : p) - first_column;
      const unsigned further = threadIdx.y * packs() + (kCount > 1 ? p * blockDim.x : 0);
#pragma unroll
      for (int i = 0; i < kCount; ++i) slot_of(first + i)[further] = sums[p][i];
    }
  }

  // What it stores past the last column is never used.
  __device__ __forceinline__ void add_up_into(const PartialSums<A>& partials, int64_t row) const {
    const unsigned stored = partials.padded(first_column, columns) / kWidth;
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    __syncthreads();
    // Many teams have too few packs to keep the block busy, and go column by column first.
    const bool has_many_teams = blockDim.y > 4;
    if (has_many_teams) {
#pragma unroll 1
      for (unsigned column = thread; column < columns; column += threads)
        *slot_of(column) = over_teams<1, 8>(slot_of(column), blockDim.y)[0];
      __syncthreads();
    }
#pragma unroll 1
    for (unsigned pack = thread; pack < stored; pack += threads) {
      const A* const first = slot_of(0) + min(pack, packs() - 1);
      const auto sums = over_teams<kWidth, 1>(first, has_many_teams ? 1 : blockDim.y);
      partials.store(row, first_column + pack * kWidth, sums);
    }
  }

 private:
  __device__ __forceinline__ unsigned packs() const { return ceil_div<unsigned>(columns, kWidth); }

  // As [element][pack], and padded, so that neighbouring threads use different banks. A team's packs lie
  // together.
  static constexpr int kPitch = kRequiredBlock * kEach / kWidth + kShuffleLanes / kWidth;

  // Called in a lambda that hipcc does not inline, it would count against every kernel's shared memory.
  static __device__ __forceinline__ A* slot_of(unsigned column) {
    __shared__ A sums[kWidth * kPitch];
    return sums + column % kWidth * kPitch + column / kWidth;
  }

  // For kCount columns of a pack, from the first team's slot.
  template <int kCount, int kTogether>
  __device__ __forceinline__ Array<A, kCount> over_teams(const A* first, unsigned teams) const {
    Array<A, kCount> sums{};
#pragma unroll kTogether
    for (unsigned team = 0; team < teams; ++team)
      sums = each_of<kCount>([&](int i) { return sums[i] + first[team * packs() + i * kPitch]; });
    return sums;
  }
};

template <class A, class T>
struct ColumnSumArgs {
  PartialSums<A> partials;
  T* sums;
};

// With so few registers, it can start beside a kernel that leaves an eighth of a multiprocessor's free. Its
// blocks then crowd into any that is idle, and would share the little that one can read.
template <class A, class T>
__global__ void INFINI_KERNEL_BOUNDS(kBlockThreads, 32) column_sum_kernel(const ColumnSumArgs<A, T> args) {
  constexpr int kWidth = kFullWidth<A>, kBatch = PartialSums<A>::kBatch;
  using Packed = Pack<A, kWidth>;
  const PartialSums<A>& partials = args.partials;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  const Packed* const strip = partials.data + blockIdx.x * partials.strip_stride();
  const int packs = static_cast<int>(partials.strip_packs());
  const int64_t column = partials.first_column(blockIdx.x, threadIdx.x);

  let_next_kernel_start();  // the one ahead is part of the same call, and has waited for all before it
  await_earlier_kernels();
  Array<A, kWidth> sums[1]{};
#pragma unroll 1
  for (int first = thread; column < partials.columns && first < packs; first += kBatch * kBlockThreads) {
    const Packed* const own = strip + first;
    const auto batch = each_of<kBatch>(
        [&](int b) { return first + b * kBlockThreads < packs ? own[b * kBlockThreads] : Packed{}; });
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      A of_batch = batch[kBatch - 1][i];  // the last first, so that no sum waits between the loads
#pragma unroll
      for (int b = kBatch - 2; b >= 0; --b) of_batch += batch[b][i];
      sums[0][i] += of_batch;
    }
  }

  __shared__ Packed staged[kBlockThreads];
  add_near_teams(sums);
  staged[thread] = Packed::rounded(sums[0]);
  sync_uncrowded();

  // The last threads discard the strip, while the first finish a column each.
#pragma unroll 1
  for (int line = kBlockThreads - 1 - thread; line * kPacksInLine < packs; line += kBlockThreads)
    discard_line(strip + line * kPacksInLine);
  const unsigned pack = thread / kWidth, element = thread % kWidth;
  const int64_t own_column = partials.first_column(blockIdx.x, pack) + element;
  if (own_column < partials.columns && pack < blockDim.x) {
    Array<A, 1> sum{};
#pragma unroll
    for (int sender = 0; sender < kBlockThreads; sender += kShuffleLanes)
      sum[0] += staged[sender + pack][element];
    Pack<T, 1>::rounded(sum).store(args.sums + own_column);
  }
}

template <class A, class T>
void sum_columns(PartialSums<A> partials, T* sums, GpuTarget target) {
  launch(column_sum_kernel<A, T>, partials.strips(),
         dim3(partials.across(), kBlockThreads / partials.across()), target,
         ColumnSumArgs<A, T>{partials, sums});
}

}  // namespace infini::gpu
