// Unlike a row program, a team here walks over many rows, so that each thread can add up the weight's
// gradient for its own columns in registers.
#include "gpu/column_sums.h"
#include "gpu/rows.h"
#include "ops/norm/gpu_columns.h"
#include "ops/norm/gpu_plan.h"
#include "ops/norm/gpu_walk.h"
#include "ops/norm/gpu_weight.h"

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
  bool prefetches;  // the row after those that are being loaded
  uint32_t tiles;   // of a row
  int tile_columns;
  Sums* sums_of_tiles;                     // [rows, tiles]
  gpu::PartialSums<A> grad_weight;         // without data if it is not wanted
  uint32_t first_group;                    // this launch's first row of grad_weight
  Offsets<Rows::kOperands> bytes_in_step;  // from a team's row to its next
};

// Unless it has four packs, a thread has room for its next row too. With 112 registers the column sum can
// start early: 512 x 112 and its 256 x 32 fill a multiprocessor.
template <class T, class Sum, class Held, int kWidth, int kPacks, int kEdges, bool kMayAdd>
__global__ void INFINI_KERNEL_BOUNDS(gpu::kRequiredBlock, kPacks == 2 && kEdges + kMayAdd <= 2 ? 112 : 128)
    norm_backward_kernel(const gpu::RowArgs<Backward<T, Sum>> args) {
  using A = Acc<T>;
  using Program = Backward<T, Sum>;
  using Sums = typename Program::Sums;
  constexpr bool kLoadsAhead = kPacks == 2 || kWidth == 1, kHasEdge = kEdges > 0;
  const Program& program = args.program;
  const bool has_grad_sum = kMayAdd && program.has_grad_sum;
  const uint32_t group = blockIdx.x / program.tiles, tile = blockIdx.x % program.tiles;
  const uint32_t rows_in_step = gridDim.x / program.tiles * blockDim.y;
  const uint32_t first_row = group * blockDim.y, own_row = first_row + threadIdx.y;

  const int64_t first_column = int64_t{tile} * program.tile_columns;
  const int columns =
      min(gpu::Span<Program, int64_t>::narrowed(args.columns - first_column), program.tile_columns);
  const int step = blockDim.x * kWidth;
  gpu::Body<int> body{0, columns};
  if constexpr (kHasEdge) {  // a team's rows are all aligned alike
    body = body.of<kWidth>(static_cast<const T*>(args.data[0]) + args.rows.offsets(own_row)[0] + first_column,
                           columns);
    body.cut_to(step * kPacks);
  }
  const int first_pack = body.begin + threadIdx.x * kWidth;
  const gpu::Place of_packs{first_column + first_pack, step, body.end - first_pack};
  const gpu::Place of_edge{first_column + body.edge_column(), body.edge_step(), columns - body.edge_column()};

  Walk<Program, kWidth, kPacks, kLoadsAhead> walk{args, of_packs, rows_in_step, own_row};
  Columns<gpu::Share<Program, kWidth, kPacks>, Held, kMayAdd> packs;
  Columns<gpu::Share<Program, 1, kHasEdge ? kEdges : 1>, A, kMayAdd> edge;
  // Calls visit(columns, their share of the row that lies `steps` ahead).
  const auto for_all = [&](int steps, auto visit) {
    visit(packs, walk.ahead(steps));
    if constexpr (kHasEdge) visit(edge, walk.template ahead<kEdges>(steps, of_edge));
  };
  const auto load = [](auto& own, const auto& share) { own.load(share); };

  // The team spreads one request a thread evenly over its tile.
  const auto prefetch = [&](int steps, bool with_grad) {
    const auto share = walk.ahead(steps);
    const int further = threadIdx.x * kWidth * (kPacks - 1);
    if (further >= share.visible_end) return;
    const auto request = [&](int k) {
      gpu::prefetch(share.first[k] + further * share.column_strides[k] * Program::Elements::bytes(k));
    };
    request(Params::kSum);
    if (with_grad) request(Params::kGrad);
    if (has_grad_sum) request(Params::kGradSum);
  };

  if (program.pass == Pass::kCluster) gpu::join_cluster();
  // The kernel ahead is usually still making grad, but the rest is older.
  const int early_rows = !kLoadsAhead ? 1 : has_grad_sum ? 3 : 4;
#pragma unroll
  for (int ahead = 0; ahead < 4; ++ahead) {
    if (ahead < early_rows) prefetch(ahead, /*with_grad=*/false);
  }
  gpu::await_earlier_kernels();
  if (kLoadsAhead) for_all(0, load);
  const auto keep_weights = [&](const auto* all) {
    packs.template keep_weights</*kIsAligned=*/(kWidth > 1 && !kHasEdge)>(all, program.weight.stride,
                                                                          of_packs);
    if (kHasEdge) edge.template keep_weights<false>(all, program.weight.stride, of_edge);
  };
  if constexpr (std::is_same_v<Held, A>) {
    program.weight.values.template visit_present<T>(keep_weights);
  } else {
    keep_weights(static_cast<const T*>(program.weight.values.data));
  }
  // The second row is loaded only once the first has arrived.
  if (kLoadsAhead) prefetch(1, /*with_grad=*/true);
  for_all(0, [&](auto& own, const auto&) { own.keep_gains(program.norm); });

  for (uint32_t first = first_row, turn = 0; first < args.rows.count;
       first += rows_in_step, ++turn, walk.advance()) {
    for_all(0, [&](auto& own, const auto& share) {
      if (!kLoadsAhead) own.load(share);
      own.begin(share, has_grad_sum);
    });
    if (kLoadsAhead) for_all(1, load);
    if (program.prefetches) prefetch(1 + kLoadsAhead, /*with_grad=*/true);

    Sums sums{};
    Sums* const of_tiles = program.sums_of_tiles + int64_t{walk.row} * program.tiles;
    if (program.pass == Pass::kSecond) {
      for (uint32_t t = threadIdx.x; t < program.tiles; t += blockDim.x) sums = gpu::Add{}(sums, of_tiles[t]);
    } else {
      for_all(0, [&](auto& own, const auto& share) { own.add_to(sums, program.norm, share); });
    }
    const auto add_up = [](Sums own, gpu::OverLanes over_lanes) { return over_lanes(own, gpu::Add{}); };
    sums = gpu::over_team(sums, Sums{}, add_up, threadIdx.y, turn);
    if (program.pass == Pass::kCluster) {
      sums = gpu::over_cluster(sums, Sums{}, add_up, turn);
    } else if (program.pass == Pass::kFirst) {
      if (threadIdx.x == 0) of_tiles[tile] = sums;
      continue;
    }

    const NormSlope<A> slope(program.norm, sums[0], sums[1]);
    for_all(0, [&](auto& own, const auto& share) { own.write(slope, program.norm, share); });
  }

  if (!program.grad_weight.data || program.pass == Pass::kFirst) return;
  const int64_t partial = program.first_group + group;
  if constexpr (kHasEdge) {
    const gpu::SumsByColumn<A, kWidth, kPacks * kWidth + kEdges> by_column{first_column, columns};
    by_column.put(packs.grad_weight, of_packs);
    by_column.put(edge.grad_weight, of_edge);
    by_column.add_up_into(program.grad_weight, partial);
  } else {
    gpu::add_into_first_team(packs.grad_weight);
    if (threadIdx.y > 0) return;
    const int stored = program.grad_weight.padded(first_column, columns);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (first_pack + p * step < stored)
        program.grad_weight.store(partial, of_packs.column_of(p), packs.grad_weight[p]);
    }
  }
}

template <class T, class Sum, class Held, int kWidth, int kPacks, int kEdges = 0, bool kMayAdd = true>
void launch_backward(const Params& params, GpuTarget target) {
  using Program = Backward<T, Sum>;
  using A = Acc<T>;
  using Piece = gpu::Indexer<Params::Rows::kOffsets>;
  const auto& rows = params.rows;
  const auto layout = rows.layout.with_longest_outermost(Piece::kRankLimit);
  const gpu::DeviceLimits limits = gpu::device_limits(target.device);
  const Plan plan = plan_for(params, {kWidth, kPacks, kEdges}, limits);
  const Pass pass = plan.pass;
  const int64_t tiles = plan.tiles;
  const int team = plan.team, teams = plan.teams;

  const auto rows_in_slice = [](const Piece& piece) {
    return piece.count / piece.sizes[piece.rank - 1].value;
  };
  // A step covers whole slices of the outermost dimension, so that a team walks along that alone, by a fixed
  // stride; and so many that its rows are aligned alike.
  const auto groups_of = [&](const Piece& piece) {
    const int slices = kWidth / std::gcd(kWidth, piece.strides[piece.rank - 1][0]);
    return groups_for(piece.count, slices * rows_in_slice(piece), plan);
  };
  int64_t groups = 0;
  Piece::for_each_piece(layout, team * tiles, [&](const Piece& piece) { groups += groups_of(piece); });
  auto partials = gpu::PartialSums<A>::of(groups, rows.columns, kWidth, limits);

  Program program{Norm<A>::of(params.options, rows.columns),
                  params.weight,
                  params.has_grad_sum,
                  pass,
                  plan.prefetches,
                  static_cast<uint32_t>(tiles),
                  plan.tile_columns};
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
          norm_backward_kernel<T, Sum, Held, kWidth, kPacks, kEdges, kMayAdd>, groups_of(piece) * tiles,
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

template <class T, class Sum, class Held, int kWidth, int kEdges>
void launch_two_packs(const Params& params, GpuTarget target) {
  if constexpr (kWidth == 8) {  // so many elements leave few instructions to spare
    if (!params.has_grad_sum)
      return launch_backward<T, Sum, Held, kWidth, 2, kEdges, /*kMayAdd=*/false>(params, target);
  }
  launch_backward<T, Sum, Held, kWidth, 2, kEdges>(params, target);
}

template <class T, class Sum>
void backward(const Params& params, GpuTarget target) {
  using Elements = typename Backward<T, Sum>::Elements;
  using A = Acc<T>;
  constexpr int kWidth = Elements::kWidth;
  const int64_t columns = params.rows.columns;
  if (!gpu::moves_in_packs<Elements>(params.rows)) return launch_backward<T, Sum, A, 1, 8>(params, target);

  gpu::PackWidth<kWidth> width;
  must_suit_weight<T>(width, params.weight);
  if (!width.is_full() || gpu::has_edges<Elements>(params.rows)) {
    if constexpr (kWidth == 8) {
      if (columns <= gpu::kLongestWithTwoEdges) return launch_two_packs<T, Sum, A, kWidth, 2>(params, target);
    }
    return launch_two_packs<T, Sum, A, kWidth, 1>(params, target);
  }

  using Held = std::conditional_t<kWidth <= gpu::kFullWidth<A>, A, T>;       // a full access for each pack
  if (params.weight_dtype != params.rows.dtype && !std::is_same_v<Held, A>)  // four packs of it would spill
    return launch_backward<T, Sum, A, kWidth, 2>(params, target);
  // Four packs are slower than two, but reading a row twice is slower still.
  if (columns > 2 * kWidth * threads_within_reach(gpu::device_limits(target.device)))
    return launch_backward<T, Sum, Held, kWidth, 4>(params, target);
  launch_two_packs<T, Sum, Held, kWidth, 0>(params, target);
}

}  // namespace

void run_kernel(const NormBackwardParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    backward<T, typename decltype(sum_tag)::type>(params, target);
  });
}

}  // namespace infini
