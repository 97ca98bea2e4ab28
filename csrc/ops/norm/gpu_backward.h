// RMSNorm's backward. A team walks over many rows (see gpu/walk.h), so that each thread can add up the
// weight's gradient for its own columns in registers.
#pragma once

#include "gpu/column_sums.h"
#include "gpu/launch.h"
#include "ops/norm/gpu_columns.h"
#include "ops/norm/gpu_plan.h"
#include "ops/norm/gpu_weight.h"

namespace infini {

template <class T, class Sum>
struct NormBackwardProgram {
  using A = Acc<T>;
  using Rows = NormBackwardParams::Rows;
  using Elements = gpu::Elements<T, Sum, T, Sum, Sum>;
  using Sums = Array<A, 2>;  // as NormSlope takes them
  static constexpr bool kHasWindow = false;

  Norm<A> norm;
  NormWeight weight;
  bool has_grad_sum;
  Pass pass;
  bool prefetches;  // the row after those that are being loaded
  int early_rows;
  Sums* sums_of_tiles;              // [rows, tiles]
  gpu::PartialSums<A> grad_weight;  // without data if it is not wanted
  uint32_t first_group;             // this launch's first row of grad_weight
};

// With 112 the column sum can start early: 512 x 112 and its 256 x 32 fill a multiprocessor. The others
// would spill.
template <class Held, int kWidth, int kPacks, int kEdges, bool kMayAdd>
inline constexpr int kRegisters =
    kPacks == 2 && (!kMayAdd || kEdges == 0 || (kEdges == 1 && sizeof(Held) * kWidth <= gpu::kWidestAccess))
        ? 112
        : 128;

// Unless it has four packs, a thread has room for its next row too.
template <class T, class Sum, class Held, int kWidth, int kPacks, int kEdges, bool kMayAdd, unsigned kAskew>
__global__ void INFINI_KERNEL_BOUNDS(gpu::kRequiredBlock, (kRegisters<Held, kWidth, kPacks, kEdges, kMayAdd>))
    norm_backward_kernel(const gpu::WalkArgs<NormBackwardProgram<T, Sum>> args) {
  using A = Acc<T>;
  using Params = NormBackwardParams;
  using Program = NormBackwardProgram<T, Sum>;
  using Sums = typename Program::Sums;
  constexpr bool kLoadsAhead = kPacks == 2 || kWidth == 1;
  using Walk = gpu::Walk<Program, kWidth, kPacks, kEdges, /*kKeepsAddresses=*/kLoadsAhead>;
  const Program& program = args.program;
  const bool has_grad_sum = kMayAdd && program.has_grad_sum;
  const Pass pass = Walk::kIsShort ? Pass::kWholeRow : program.pass;
  if constexpr (Walk::kIsShort) gpu::assume_team(gpu::kTeamWithTwoEdges);

  Walk walk(args);
  Columns<typename Walk::PackShare, Held, kMayAdd, Walk::kIsShort, kAskew> packs;
  Columns<typename Walk::EdgeShare, A, kMayAdd, Walk::kIsShort> edge;
  const auto for_all = [&](int steps, auto visit) { walk.for_both(packs, edge, steps, visit); };
  const auto load = [](auto& own, const auto& share) { own.load(share); };

  if (pass == Pass::kCluster) gpu::join_cluster();
  // The kernel ahead is usually still making grad, but the rest is older. The first blocks to start would
  // take the bus from its last ones, and ask for less.
  const unsigned older = 1 << Params::kSum | has_grad_sum << Params::kGradSum, newer = 1 << Params::kGrad;
  const int lateness = (4 * blockIdx.x >= gridDim.x) + (4 * blockIdx.x >= 3 * gridDim.x);
  const int early_rows = kLoadsAhead ? program.early_rows + lateness : 1;
#pragma unroll 1
  for (int ahead = 0; ahead < early_rows; ++ahead) walk.prefetch(ahead, older);
  prefetch_weights<T>(program.weight, walk);
  gpu::await_earlier_kernels();
  if (kLoadsAhead) for_all(0, load);
  const auto weights = load_kept_weights<T, Held>(program.weight, walk);
  packs.keep(weights.of_packs, program.norm), edge.keep(weights.of_edge, program.norm);

  for (; walk.goes_on(); walk.advance()) {
    if (!kLoadsAhead) for_all(0, load);
    for_all(0, [&](auto& own, const auto& share) { own.begin(share, has_grad_sum); });
    if (kLoadsAhead) for_all(1, load);
    constexpr int kNext = 1 + kLoadsAhead;
    if (program.prefetches) walk.prefetch(kNext, walk.turn + kNext < early_rows ? newer : older | newer);

    Sums sums{};
    Sums* const of_tiles = program.sums_of_tiles + int64_t{walk.row} * walk.tiles;
    if (pass == Pass::kSecond) {
      for (uint32_t t = threadIdx.x; t < walk.tiles; t += blockDim.x) sums = gpu::Add{}(sums, of_tiles[t]);
    } else {
      for_all(0, [&](auto& own, const auto& share) { own.add_to(sums, program.norm, share); });
    }
    sums = Walk::kIsShort ? gpu::over_neighbours<gpu::kTeamWithTwoEdges>(sums, gpu::Add{})
                          : gpu::sum_of_row(sums, pass == Pass::kCluster, walk.turn);
    if (pass == Pass::kFirst) {
      if (threadIdx.x == 0) of_tiles[walk.tile] = sums;
      continue;
    }

    walk.wait_for_other_teams();
    const NormSlope<A> slope(program.norm, sums[0], sums[1]);
    for_all(0, [&](auto& own, const auto& share) { own.write(slope, program.norm, share); });
    for_all(0, [&](auto& own, const auto& share) { own.write_held(share); });
  }

  if (!program.grad_weight.data || pass == Pass::kFirst) return;
  const int64_t partial = program.first_group + walk.group;
  if constexpr (Walk::kHasEdge) {
    const gpu::SumsByColumn<A, kWidth, kPacks * kWidth + kEdges> by_column{walk.first_column, walk.columns};
    by_column.put(packs.grad_weight, walk.of_packs);
    by_column.put(edge.grad_weight, walk.of_edge);
    by_column.add_up_into(program.grad_weight, partial);
  } else {
    gpu::add_into_first_team(packs.grad_weight);
    if (threadIdx.y > 0) return;
    const int stored = program.grad_weight.padded(walk.first_column, walk.columns);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (static_cast<int>(threadIdx.x) * kWidth + p * walk.of_packs.step < stored)
        program.grad_weight.store(partial, walk.of_packs.column_of(p), packs.grad_weight[p]);
    }
  }
}

template <class T, class Sum, class Held, int kWidth, int kPacks, int kEdges = 0, bool kMayAdd = true,
          unsigned kAskew = 0>
void launch_backward(const NormBackwardParams& params, GpuTarget target) {
  using Program = NormBackwardProgram<T, Sum>;
  using A = Acc<T>;
  const auto& rows = params.rows;
  const gpu::DeviceLimits limits = gpu::device_limits(target.device);
  const Plan plan = plan_for(params, {kWidth, kPacks, kEdges}, limits);
  Program program{Norm<A>::of(params.options, rows.columns),
                  params.weight,
                  params.has_grad_sum,
                  plan.pass,
                  plan.prefetches,
                  plan.early_rows};

  int64_t all_groups = 0;
  gpu::for_each_walk<kWidth>(program, rows, plan, [&](const auto&, int64_t groups) { all_groups += groups; });
  auto& partials = program.grad_weight = gpu::PartialSums<A>::of(all_groups, rows.columns, kWidth, limits);
  if (params.grad_weight)
    partials.data = static_cast<typename gpu::PartialSums<A>::Packed*>(params.borrow(partials.bytes()));
  if (plan.pass == Pass::kFirst) {
    program.sums_of_tiles =
        static_cast<Array<A, 2>*>(params.borrow(rows.layout.count() * plan.tiles * 2 * sizeof(A)));
  }

  gpu::for_each_walk<kWidth>(program, rows, plan, [&](gpu::WalkArgs<Program> args, int64_t groups) {
    const auto run = [&](Pass pass) {
      args.program.pass = pass;
      gpu::launch(norm_backward_kernel<T, Sum, Held, kWidth, kPacks, kEdges, kMayAdd, kAskew>,
                  groups * plan.tiles, dim3(plan.team, plan.teams), target, args,
                  pass == Pass::kCluster ? plan.tiles : 1);
    };
    run(plan.pass);
    if (plan.pass == Pass::kFirst) run(Pass::kSecond);
    program.first_group += groups;
  });

  if (!partials.data) return;
  visit_same_or_float<T>(params.weight_dtype, [&](auto tag) {
    auto* const grad_weight = static_cast<typename decltype(tag)::type*>(params.grad_weight);
    gpu::sum_columns(partials, grad_weight, target);
  });
}

}  // namespace infini
