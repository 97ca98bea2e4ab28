// Unlike a row program, a team here walks over many rows, so that each thread can add up the weight's
// gradient for its own columns in registers.
#include "gpu/column_sums.h"
#include "gpu/rows.h"
#include "ops/norm/gpu_plan.h"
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
  bool prefetches;                  // each next row
  uint32_t tiles;                   // of a row
  Sums* sums_of_tiles;              // [rows, tiles]
  gpu::PartialSums<A> grad_weight;  // without data if it is not wanted
};

template <class T, class Sum, int kWidth, int kPacks>
__global__ void __launch_bounds__(gpu::kRequiredBlock, 1)
    norm_backward_kernel(const gpu::RowArgs<Backward<T, Sum>> args) {
  using A = Acc<T>;
  using Sums = Array<A, 2>;
  const auto& program = args.program;
  const uint32_t group = blockIdx.x / program.tiles, tile = blockIdx.x % program.tiles;
  const uint32_t rows_in_step = gridDim.x / program.tiles * blockDim.y;
  const int step = blockDim.x * kWidth;
  const int64_t column = int64_t{tile} * step * kPacks + threadIdx.x * kWidth;

  const auto share_of = [&](uint32_t row) {
    return args.template whole_row<int64_t, (kWidth > 1)>(row).template share_from<kWidth, kPacks>(column);
  };

  const auto prefetch = [&](uint32_t row, bool with_grad) {
    const auto share = share_of(row);
    share.for_each_visible([&](int p) {
      gpu::prefetch(share.template address<Params::kSum>(p));
      if (with_grad) gpu::prefetch(share.template address<Params::kGrad>(p));
    });
  };

  prefetch(group * blockDim.y + threadIdx.y, /*with_grad=*/false);  // saved long ago, unlike the gradient
  gpu::await_earlier_kernels();
  // A full access for each pack. Read again for each row, they would cost a twentieth of the time.
  using Held = std::conditional_t<kWidth <= gpu::kFullWidth<A>, A, T>;
  auto weights = gpu::each_of<kPacks>([&](int p) {
    return column + p * step < args.columns ? load_weights<T, Held, kWidth>(program.weight, column + p * step)
                                            : gpu::Pack<Held, kWidth>{};
  });
  const auto gain = [&](int p, int i) { return program.norm.gain(weights[p][i]); };

  Array<A, kWidth> grad_weight[kPacks]{};
  for (uint32_t first = group * blockDim.y, turn = 0; first < args.rows.count;
       first += rows_in_step, ++turn) {
    if (program.pass == Pass::kCluster) gpu::Cluster::arrive();
    const uint32_t row = first + threadIdx.y;
    if (kWidth > 1 && program.prefetches) prefetch(row + rows_in_step, /*with_grad=*/true);
    const auto share = share_of(row);
    auto grad = share.template load<Params::kGrad>();
    auto x = share.template load<Params::kSum>();
    const auto grad_sum = program.has_grad_sum ? share.template load<Params::kGradSum>() : decltype(x){};

    Sums sums{};
    Sums* const of_tiles = program.sums_of_tiles + int64_t{row} * program.tiles;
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
      sums = add_up(gpu::exchange_in_cluster(sums), {gpu::Cluster::size()});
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
        return slope.of_x(grad[p][i], x[p][i], gain(p, i)) + grad_sum[p][i];
      });
      share.template store_pack<Params::kGradX>(p, grad_x);
      if constexpr (!std::is_same_v<T, Sum>) share.template store_pack<Params::kGradResidual>(p, grad_x);
    });
  }

  if (!program.grad_weight.data || program.pass == Pass::kFirst) return;
  gpu::add_into_first_team<gpu::kBlockThreads>(grad_weight);
  A* const partials = program.grad_weight.data + group * program.grad_weight.stride() + column;
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (threadIdx.y == 0 && column + p * step < args.columns)
      gpu::Pack<A, kWidth>::rounded(grad_weight[p]).store(partials + p * step);
  }
}

template <class T, class Sum, int kWidth, int kPacks>
void launch_backward(const Params& params, GpuTarget target) {
  using Program = Backward<T, Sum>;
  using A = Acc<T>;
  using Piece = gpu::Indexer<Params::Rows::kOffsets>;
  const auto& rows = params.rows;
  const Plan plan =
      plan_for(ceil_div<int64_t>(rows.columns, kWidth * kPacks), gpu::device_limits(target.device));
  const Pass pass = plan.pass;
  const int64_t tiles = plan.tiles;
  const int team = plan.team, teams = plan.teams;

  const auto groups_of = [&](const Piece& piece) {
    return groups_for(ceil_div<int64_t>(piece.count, teams), plan.resident_groups);
  };
  gpu::PartialSums<A> partials{nullptr, 0, rows.columns};
  Piece::for_each_piece(rows.layout, team * tiles,
                        [&](const Piece& piece) { partials.rows += groups_of(piece); });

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
    partials.data = static_cast<A*>(params.borrow(partials.rows * partials.stride() * sizeof(A)));
  program.grad_weight = partials;

  Piece::for_each_piece(rows.layout, team * tiles, [&](const Piece& piece) {
    const auto run = [&](Pass which) {
      program.pass = which;
      gpu::launch(
          norm_backward_kernel<T, Sum, kWidth, kPacks>, groups_of(piece) * tiles, dim3(team, teams), target,
          gpu::RowArgs<Program>{program, rows.columns, rows.window, rows.data, rows.column_strides, piece},
          which == Pass::kCluster ? tiles : 1);
    };
    run(pass);
    if (pass == Pass::kFirst) run(Pass::kSecond);
    if (partials.data) program.grad_weight.data += groups_of(piece) * partials.stride();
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
  gpu::PackWidth<Elements::kWidth> width;
  must_suit_weight<T>(width, params.weight);
  // Edges would give a thread other columns in each row.
  const bool in_packs =
      width.is_full() && gpu::moves_in_packs<Elements>(params.rows) && !gpu::has_edges<Elements>(params.rows);
  if (!in_packs) return launch_backward<T, Sum, 1, 16>(params, target);
  if (params.weight_dtype == params.rows.dtype)
    return launch_backward<T, Sum, Elements::kWidth, 4>(params, target);
  launch_backward<T, Sum, gpu::kFullWidth<Acc<T>>, 4>(params, target);
}

}  // namespace

void run_kernel(const NormBackwardParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    backward<T, typename decltype(sum_tag)::type>(params, target);
  });
}

}  // namespace infini
