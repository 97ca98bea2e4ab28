// Sums over rows, in a fixed order: first within each block, then over the blocks.
#pragma once

#include "gpu/launch.h"
#include "gpu/pack.h"

namespace infini::gpu {

// Adds the values of the block's blockDim.y teams, lane by lane, into those of the first. Every thread of the
// block must make the call, and a block with several teams has at most kThreads.
template <int kThreads, class A, int kWidth, int kPacks>
__device__ __forceinline__ void add_into_first_team(Array<A, kWidth> (&values)[kPacks]) {
  __shared__ Pack<A, kWidth> staged[kPacks][kThreads / 2];
  for (unsigned teams = blockDim.y; teams > 1; teams -= teams / 2) {
    const unsigned receivers = teams / 2, first_sender = teams - receivers;
    if (threadIdx.y >= first_sender && threadIdx.y < teams) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p)
        staged[p][(threadIdx.y - first_sender) * blockDim.x + threadIdx.x] =
            Pack<A, kWidth>::rounded(values[p]);
    }
    __syncthreads();
    if (threadIdx.y < receivers) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const auto sent = staged[p][threadIdx.y * blockDim.x + threadIdx.x];
        values[p] = each_of<kWidth>([&](int i) { return values[p][i] + sent[i]; });
      }
    }
    __syncthreads();
  }
}

template <class A>
inline constexpr int kPerLine = kLineBytes / sizeof(A);

// A row for each block's sums, in whole lines of the cache. They are read once, and need never reach memory.
template <class A>
struct PartialSums {
  A* data;
  int64_t rows;
  int64_t columns;

  INFINI_INLINE int64_t stride() const { return ceil_div<uint64_t>(columns, kPerLine<A>) * kPerLine<A>; }
};

template <class A, class T>
struct ColumnSumArgs {
  PartialSums<A> partials;
  T* sums;
};

// A block takes one line of each row.
template <class A, class T>
__global__ void __launch_bounds__(kBlockThreads) column_sum_kernel(const ColumnSumArgs<A, T> args) {
  constexpr int kWidth = kFullWidth<A>, kBatch = 12;  // loads that are under way together
  const int64_t rows = args.partials.rows, columns = args.partials.columns;
  const int64_t column = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kWidth,
                stride = args.partials.stride();

  await_earlier_kernels();
  Array<A, kWidth> sums[1]{};
  for (int64_t first = threadIdx.y; column < columns && first < rows; first += kBatch * blockDim.y) {
    const auto batch = each_of<kBatch>([&](int b) {
      const int64_t row = first + b * blockDim.y;
      return row < rows ? Pack<A, kWidth>::load(args.partials.data + row * stride + column)
                        : Pack<A, kWidth>{};
    });
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      A of_batch = 0;
#pragma unroll
      for (int b = 0; b < kBatch; ++b) of_batch += batch[b][i];
      sums[0][i] += of_batch;
    }
  }
  add_into_first_team<kBlockThreads>(sums);
  const A* const lines = args.partials.data + int64_t{blockIdx.x} * kPerLine<A>;
  for (int64_t row = threadIdx.y * blockDim.x + threadIdx.x; row < rows; row += kBlockThreads)
    discard_line(lines + row * stride);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (threadIdx.y == 0 && column + i < columns)
      Pack<T, 1>::rounded(Array<A, 1>{sums[0][i]}).store(args.sums + column + i);
  }
}

template <class A, class T>
void sum_columns(PartialSums<A> partials, T* sums, GpuTarget target) {
  constexpr int kPacks = kLineBytes / kWidestAccess;
  launch(column_sum_kernel<A, T>, ceil_div<int64_t>(partials.columns, kPerLine<A>),
         dim3(kPacks, kBlockThreads / kPacks), target, ColumnSumArgs<A, T>{partials, sums});
}

}  // namespace infini::gpu
