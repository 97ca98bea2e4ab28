// RMSNorm's forward over short rows without gaps between them. They move as one flat run of aligned packs,
// some of which hold the end of one row and the start of the next. A band is so many rows that it ends with a
// pack:
//
//   rows   |aaaaaaaaaabbbbbbbbbbccccccccccdddddddddd|
//   packs  |0      |1      |2      |3      |4       |
//
// A block takes a few bands, and a thread the same pack of each, so that they share its weights.
#pragma once

#include <numeric>

#include "gpu/rows.h"
#include "gpu/run_sums.h"
#include "ops/norm/gpu_forward.h"

namespace infini {

inline constexpr int kLargestFlatBlock = gpu::kRequiredBlock;

template <class Program>
inline constexpr int kBandsInBlock = Program::kHasResidual ? 2 : 4;

template <class Program>
struct FlatArgs {
  Program program;
  Array<void*, Program::Rows::kOperands> data;
  int64_t elements;
  gpu::Divisor columns;
  gpu::Runs rows;  // of a band
};

template <class Program>
__global__ void INFINI_KERNEL_BOUNDS(kLargestFlatBlock, 56) flat_norm_kernel(const FlatArgs<Program> args) {
  using Params = typename Program::Params;
  using T = typename Program::Elements::template Of<Params::kY>;
  using A = Acc<T>;
  constexpr int kWidth = Program::Elements::kWidth, kBands = kBandsInBlock<Program>;
  using Share = gpu::Share<Program, kWidth, kBands>;
  const Norm<A>& norm = args.program.norm;
  const NormWeight& weight = args.program.weight;

  const int columns = args.columns.value, band = args.rows.count * columns;
  const bool is_spare = threadIdx.x * kWidth >= band;
  const int own = is_spare ? 0 : threadIdx.x * kWidth;
  const int row = args.columns.divide(own), column = own - row * columns, left_in_row = columns - column;
  const auto is_in_row = [&](int i) { return i == 0 || i < left_in_row; };

  const int64_t first = int64_t{blockIdx.x} * (kBands * band) + own;
  const int left = is_spare ? 0 : min(args.elements - first, int64_t{kBands * band});
  Share share;
#pragma unroll
  for (int k = 0; k < Share::kOperands; ++k) {
    share.first[k] = static_cast<char*>(args.data[k]) + first * Program::Elements::bytes(k);
    share.column_strides[k] = 1;
  }
  share.step = band, share.visible_end = left & -kWidth;
  // The tensors may end within a pack. Calls visit(p, its elements) in the thread that has it.
  const auto for_broken_pack = [&](auto visit) {
    if (left % kWidth <= 0) return;
#pragma unroll
    for (int p = 0; p < kBands; ++p) {
      if (p * band == share.visible_end) visit(p, left % kWidth);
    }
  };

  if (blockIdx.x * blockDim.x < gpu::kEarlyThreads) share.prefetch_visible(Program::kOlderOperands);
  if (blockIdx.x == 0 && row == 0)
    weight.values.visit_present<T>([&](const auto* all) { gpu::prefetch(all + column); });

  gpu::await_earlier_kernels();
  SumColumns<Share, Program::kHasResidual> packs;
  packs.load(share);
  for_broken_pack([&](int p, int count) { packs.load_part(share, p, count); });
  const auto weights = weight.values.visit_present<T>([&](const auto* all) {
    const auto wrapped = [&](unsigned index) { return min(index, index - columns); };
    return gpu::each_of<kWidth>([&](int i) { return A(gpu::load_one(all + wrapped(column + i))); });
  });

  Array<A, kBands> in_row{}, in_next{};
#pragma unroll
  for (int p = 0; p < kBands; ++p) {
    packs.add(p);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const A x = packs.sum[p][i];
      if (is_in_row(i)) {
        in_row[p] += x * x;
      } else {
        in_next[p] += x * x;
      }
    }
    packs.sum[p].template stay_packed</*kOverBarrier=*/true>();
  }
  packs.write_sum(share);

  __shared__ gpu::Pack<A, kBands> handed_on[gpu::Runs::kMost];  // by each row's last pack
  if (left_in_row <= kWidth) handed_on[row] = gpu::Pack<A, kBands>::rounded(in_next);
  const auto first_pack_in = [&](int r) { return ceil_div<unsigned>(r * columns, kWidth); };
  const auto* const inverses =
      args.rows.template sum<kLargestFlatBlock>(in_row, first_pack_in, [&](int r, int p, A squares) {
        return norm.inverse_rms(r > 0 ? squares + handed_on[r - 1][p] : squares);
      });

  const auto of_row = inverses[row], of_next = inverses[row + (left_in_row < kWidth)];
  const auto y_of = [&](int p) {
    return gpu::Pack<T, kWidth>::rounded(gpu::each_of<kWidth>([&](int i) {
      return norm.normed(A(packs.sum[p][i]), is_in_row(i) ? of_row[p] : of_next[p], weights[i]);
    }));
  };
#pragma unroll
  for (int p = 0; p < kBands; ++p) {  // for_each_visible would keep its conditions from the loads, and spill
    if (left - p * band >= kWidth) y_of(p).store(share.template address<Params::kY>(p));
  }
  for_broken_pack([&](int p, int count) {
    y_of(p).store_first(share.template address<Params::kY>(p), count);
    if constexpr (Program::kHasResidual)
      packs.sum[p].store_first(share.template address<Params::kSum>(p), count);
  });
}

template <class Program>
bool is_flat(const Program& program, const typename Program::Rows& rows) {
  using Elements = typename Program::Elements;
  bool is_so = rows.layout.dims.size() == 1 && program.weight.stride == 1;
  for (int k = 0; is_so && k < Program::Rows::kOperands; ++k) {
    is_so = rows.column_strides[k] == 1 && rows.layout.dims[0].strides[k] == rows.columns &&
            gpu::place_of<Elements>(rows, k) % Elements::kWidth == 0;
  }
  return is_so;
}

inline int threads_for_band(int packs) { return ceil_div(packs, gpu::kWaveLanes) * gpu::kWaveLanes; }

// 0 if a block cannot hold a band, or if a pack would hold a whole row.
inline int rows_in_band(int64_t columns, int width, int most_threads) {
  if (columns <= width) return 0;
  const int period = width / std::gcd(columns, int64_t{width});
  const int most_rows = std::min<int64_t>(gpu::Runs::kMost, most_threads * width / columns);
  int best = 0, most_worth = 0;
  for (int rows = period; rows <= most_rows; rows += period) {
    // A multiprocessor's busy threads, less about 1% for each wave that its barriers wait for. The shared
    // memory of more than ten blocks would take the cache that their loads need.
    const int packs = rows * columns / width, threads = std::max(threads_for_band(packs), 96);
    const int worth = gpu::kLargestBlock / threads * packs * (4000 - threads);
    if (worth > most_worth) best = rows, most_worth = worth;
  }
  return best;
}

// Returns false, and does nothing, if the rows do not suit it.
template <class Program>
bool run_flat(const Program& program, const typename Program::Rows& rows, GpuTarget target) {
  constexpr int kWidth = Program::Elements::kWidth, kBands = kBandsInBlock<Program>;
  const int64_t count = rows.layout.count();
  // Only two of the largest blocks fit a multiprocessor, and their slow start shows in a brief call.
  const int most_threads = count * rows.columns > 1 << 25 ? kLargestFlatBlock : kLargestFlatBlock * 3 / 4;
  const int in_band = is_flat(program, rows) ? rows_in_band(rows.columns, kWidth, most_threads) : 0;
  if (in_band == 0) return false;
  const int columns = rows.columns, threads = threads_for_band(in_band * columns / kWidth);
  const int64_t blocks = ceil_div<int64_t>(count, in_band * kBands);
  if (blocks * threads > INT32_MAX) return false;  // too many for a grid on ROCm
  gpu::launch(flat_norm_kernel<Program>, blocks, threads, target,
              FlatArgs<Program>{program, rows.data, count * columns, gpu::Divisor::of(columns),
                                gpu::Runs::of(in_band, columns / kWidth, kBands)});
  return true;
}

}  // namespace infini
