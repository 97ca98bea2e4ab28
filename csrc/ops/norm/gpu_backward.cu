// Unlike a row program, a team here walks over many rows, so that each thread can add up the weight's
// gradient for its own columns in registers.
#include "gpu/column_sums.h"
#include "gpu/rows.h"
#include "ops/norm/gpu_plan.h"
#include "ops/norm/gpu_walk.h"
#include "ops/norm/gpu_weight.h"
#include "ops/norm/params.h"

namespace infini {
namespace {

using Params = NormBackwardParams;

template <class T, class Sum>
struct Backward {
  using A = Acc<T>;
  using Rows = Params::Rows;
  using Elements = gpu::Elements<T, Sum, T, Sum, Sum>;
  using Sums = Array<A, 2>;  // as NormSlope takes them
  static constexpr bool kHasWindow = false;

  Norm<A> norm;
  NormWeight weight;
  bool has_grad_sum;
  Pass pass;
  bool prefetches;                         // the row after those that are being loaded
  uint32_t tiles;                          // of a row
  Sums* sums_of_tiles;                     // [rows, tiles]
  gpu::PartialSums<A> grad_weight;         // without data if it is not wanted
  uint32_t first_group;                    // this launch's first row of grad_weight
  Offsets<Rows::kOperands> bytes_in_step;  // from a team's row to its next
};

// With two packs, a thread has room for its next row too, and the column sum can start early: 512 x 112 and
// its 256 x 32 registers fill a multiprocessor.
template <class T, class Sum, class Held, int kWidth, int kPacks, bool kMayAdd>
__global__ void INFINI_KERNEL_BOUNDS(gpu::kRequiredBlock, kPacks == 2 ? 112 : 128)
    norm_backward_kernel(const gpu::RowArgs<Backward<T, Sum>> args) {
  using A = Acc<T>;
  using Sums = Array<A, 2>;
  constexpr bool kLoadsAhead = kPacks == 2;
  const auto& program = args.program;
  const bool has_grad_sum = kMayAdd && program.has_grad_sum;
  const uint32_t group = blockIdx.x / program.tiles, tile = blockIdx.x % program.tiles;
  const uint32_t rows_in_step = gridDim.x / program.tiles * blockDim.y;
  const int step = blockDim.x * kWidth;
  const int64_t column = int64_t{tile} * step * kPacks + threadIdx.x * kWidth;
  const int columns = gpu::Span<Backward<T, Sum>, int64_t>::narrowed(args.columns - column);

  const uint32_t first_row = group * blockDim.y;
  Walk<Backward<T, Sum>, kWidth, kPacks, kLoadsAhead> walk{args, column, columns, rows_in_step,
                                                           first_row + threadIdx.y};

  // The team spreads one request a thread evenly over its tile.
  const auto prefetch = [&](const auto& share, bool with_grad) {
    const int further = threadIdx.x * kWidth * (kPacks - 1);
    if (further >= share.visible_end) return;
    const auto request = [&](int k) {
      gpu::prefetch(share.first[k] +
                    further * share.column_strides[k] * Backward<T, Sum>::Elements::bytes(k));
    };
    request(Params::kSum);
    if (with_grad) request(Params::kGrad);
    if (has_grad_sum) request(Params::kGradSum);
  };
  Array<gpu::Pack<T, kWidth>, kPacks> loading_grad;
  Array<gpu::Pack<Sum, kWidth>, kPacks> loading_x;
  const auto load = [&](const auto& share) {
    loading_grad = share.template load<Params::kGrad>();
    loading_x = share.template load<Params::kSum>();
  };

  if (program.pass == Pass::kCluster) gpu::join_cluster();
  // The kernel ahead is usually still making grad, but the rest is older.
  const int early_rows = !kLoadsAhead ? 1 : has_grad_sum ? 2 : 3;
#pragma unroll
  for (int ahead = 0; ahead < 3; ++ahead) {
    if (ahead < early_rows) prefetch(walk.ahead(ahead), /*with_grad=*/false);
  }
  gpu::await_earlier_kernels();
  if (kLoadsAhead) load(walk.ahead(0));
  // Read again for each row, the weights would cost a twentieth of the time.
  auto weights = gpu::each_of<kPacks>([&](int p) {
    return p * step < columns ? load_weights<T, Held, kWidth>(program.weight, column + p * step)
                              : gpu::Pack<Held, kWidth>{};
  });
  // The second row is loaded only once the first has arrived.
  if (kLoadsAhead) prefetch(walk.ahead(1), /*with_grad=*/true);
  const auto find_gain = [&](int p, int i) { return program.norm.gain(weights[p][i]); };
  // The registers that grad_sum does not take can hold the gains.
  const auto gains = gpu::each_of<kPacks * kWidth>([&](int i) { return find_gain(i / kWidth, i % kWidth); });
  const auto gain = [&](int p, int i) { return kMayAdd ? find_gain(p, i) : gains[p * kWidth + i]; };

  Array<A, kWidth> grad_weight[kPacks]{};
  for (uint32_t first = first_row, turn = 0; first < args.rows.count;
       first += rows_in_step, ++turn, walk.advance()) {
    const auto share = walk.ahead(0);
    if (!kLoadsAhead) load(share);
    auto grad = loading_grad;
    auto x = loading_x;
    const auto grad_sum = has_grad_sum ? share.template load<Params::kGradSum>() : decltype(x){};
    if (kLoadsAhead) load(walk.ahead(1));
    if (program.prefetches) prefetch(walk.ahead(1 + kLoadsAhead), /*with_grad=*/true);

    Sums sums{};
    Sums* const of_tiles = program.sums_of_tiles + int64_t{walk.row} * program.tiles;
    if (program.pass == Pass::kSecond) {
      for (uint32_t t = threadIdx.x; t < program.tiles; t += blockDim.x) sums = gpu::Add{}(sums, of_tiles[t]);
    } else {
      share.for_each_visible([&](int p) {
        Sums of_pack{};
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          of_pack[0] += A(x[p][i]) * x[p][i];
          of_pack[1] += grad[p][i] * gain(p, i) * x[p][i];
        }
        sums = gpu::Add{}(sums, of_pack);
      });
    }
    const auto add_up = [](Sums own, gpu::OverLanes over_lanes) { return over_lanes(own, gpu::Add{}); };
    sums = gpu::over_team(sums, Sums{}, add_up, threadIdx.y, turn);
    if (program.pass == Pass::kCluster) {
      sums = gpu::over_cluster(sums, Sums{}, add_up, turn);
    } else if (program.pass == Pass::kFirst) {
      if (threadIdx.x == 0) of_tiles[tile] = sums;
      continue;
    }

#pragma unroll
    for (int p = 0; p < kPacks; ++p) weights[p].stay_packed(), grad[p].stay_packed(), x[p].stay_packed();
    const NormSlope<A> slope(program.norm, sums[0], sums[1]);
    share.for_each_visible([&](int p) {
      const auto grad_x = gpu::each_of<kWidth>([&](int i) {
        grad_weight[p][i] += slope.of_weight(grad[p][i], x[p][i]);
        const A of_norm = slope.of_x(grad[p][i], x[p][i], gain(p, i));
        return kMayAdd ? of_norm + grad_sum[p][i] : of_norm;
      });
      share.template store_pack<Params::kGradX>(p, grad_x);
      if constexpr (!std::is_same_v<T, Sum>) share.template store_pack<Params::kGradResidual>(p, grad_x);
    });
  }

  if (!program.grad_weight.data || program.pass == Pass::kFirst) return;
  gpu::add_into_first_team(grad_weight);
  if (threadIdx.y > 0) return;
#pragma unroll
  for (int p = 0; p < kPacks; ++p)
    program.grad_weight.store(program.first_group + group, column + p * step, grad_weight[p]);
}

template <class T, class Sum, class Held, int kWidth, int kPacks, bool kMayAdd = true>
void launch_backward(const Params& params, GpuTarget target) {
  using Program = Backward<T, Sum>;
  using A = Acc<T>;
  using Piece = gpu::Indexer<Params::Rows::kOffsets>;
  const auto& rows = params.rows;
  const auto layout = rows.layout.with_longest_outermost(Piece::kRankLimit);
  const gpu::DeviceLimits limits = gpu::device_limits(target.device);
  const Plan plan = plan_for(rows.layout.count(), rows.columns, kWidth, kPacks, limits);
  const Pass pass = plan.pass;
  const int64_t tiles = plan.tiles;
  const int team = plan.team, teams = plan.teams;

  const auto rows_in_slice = [](const Piece& piece) {
    return piece.count / piece.sizes[piece.rank - 1].value;
  };
  const auto groups_of = [&](const Piece& piece) {
    return groups_for(piece.count, rows_in_slice(piece), plan);
  };
  int64_t groups = 0;
  Piece::for_each_piece(layout, team * tiles, [&](const Piece& piece) { groups += groups_of(piece); });
  auto partials = gpu::PartialSums<A>::of(groups, rows.columns, kWidth, limits);

  Program program{Norm<A>::of(params.options, rows.columns),
                  params.weight,
                  params.has_grad_sum,
                  pass,
                  plan.prefetches,
                  static_cast<uint32_t>(tiles)};
  if (pass == Pass::kFirst) {
    program.sums_of_tiles =
        static_cast<Array<A, 2>*>(params.borrow(rows.layout.count() * tiles * 2 * sizeof(A)));
  }
  if (params.grad_weight)
    partials.data = static_cast<decltype(partials.data)>(params.borrow(partials.bytes()));
  program.grad_weight = partials;

  Piece::for_each_piece(layout, team * tiles, [&](const Piece& piece) {
    const int64_t slices_in_step = groups_of(piece) * teams / rows_in_slice(piece);
    for (int k = 0; k < Params::Rows::kOperands; ++k)
      program.bytes_in_step[k] =
          slices_in_step * piece.strides[piece.rank - 1][k] * Program::Elements::bytes(k);
    const auto run = [&](Pass which) {
      program.pass = which;
      gpu::launch(
          norm_backward_kernel<T, Sum, Held, kWidth, kPacks, kMayAdd>, groups_of(piece) * tiles,
          dim3(team, teams), target,
          gpu::RowArgs<Program>{program, rows.columns, rows.window, rows.data, rows.column_strides, piece},
          which == Pass::kCluster ? tiles : 1);
    };
    run(pass);
    if (pass == Pass::kFirst) run(Pass::kSecond);
    program.first_group += groups_of(piece);
  });

  if (!partials.data) return;
  visit_same_or_float<T>(params.weight_dtype, [&](auto tag) {
    auto* const grad_weight = static_cast<typename decltype(tag)::type*>(params.grad_weight);
    gpu::sum_columns(partials, grad_weight, target);
  });
}

template <class T, class Sum>
void backward(const Params& params, GpuTarget target) {
  using Elements = typename Backward<T, Sum>::Elements;
  using A = Acc<T>;
  constexpr int kWidth = Elements::kWidth;
  gpu::PackWidth<kWidth> width;
  must_suit_weight<T>(width, params.weight);
  // Edges would give a thread other columns in each row.
  const bool in_packs =
      width.is_full() && gpu::moves_in_packs<Elements>(params.rows) && !gpu::has_edges<Elements>(params.rows);
  if (!in_packs) return launch_backward<T, Sum, A, 1, 16>(params, target);

  using Held = std::conditional_t<kWidth <= gpu::kFullWidth<A>, A, T>;       // a full access for each pack
  if (params.weight_dtype != params.rows.dtype && !std::is_same_v<Held, A>)  // four packs of it would spill
    return launch_backward<T, Sum, A, kWidth, 2>(params, target);
  // Four packs are slower than two, but reading a row twice is slower still.
  if (params.rows.columns > 2 * kWidth * threads_within_reach(gpu::device_limits(target.device)))
    return launch_backward<T, Sum, Held, kWidth, 4>(params, target);
  if constexpr (kWidth == 8) {  // so many elements leave few instructions to spare
    if (!params.has_grad_sum)
      return launch_backward<T, Sum, Held, kWidth, 2, /*kMayAdd=*/false>(params, target);
  }
  launch_backward<T, Sum, Held, kWidth, 2>(params, target);
}

}  // namespace

void run_kernel(const NormBackwardParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    backward<T, typename decltype(sum_tag)::type>(params, target);
  });
}

}  // namespace infini
