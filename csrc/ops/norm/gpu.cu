// Over rows with edges a team walks, so that it finds its packs and puts their weights together only once.
// The row kernel takes all others, and those that are very short or long, or aligned unlike their outputs.
#include "gpu/rows.h"
#include "gpu/walk_plan.h"
#include "ops/norm/gpu_forward.h"

namespace infini {
namespace {

constexpr int kPacks = 2;

template <class T, class Sum, bool kAdds, int kEdges>
__global__ void __launch_bounds__((RmsNorm<T, Sum, kAdds>::kBlockLimit), 1)
    walking_norm_kernel(const gpu::WalkArgs<RmsNorm<T, Sum, kAdds>> args) {
  using Program = RmsNorm<T, Sum, kAdds>;
  using A = Acc<T>;
  constexpr int kWidth = Program::Elements::kWidth;
  using Walk = gpu::Walk<Program, kWidth, kPacks, kEdges>;
  const Program& program = args.program;
  if constexpr (kAdds && Walk::kIsShort) gpu::assume_team(gpu::kTeamWithTwoEdges);  // alone, it would spill

  Walk walk(args);
  SumColumns<typename Walk::PackShare, kAdds> packs;
  SumColumns<typename Walk::EdgeShare, kAdds> edge;
  const auto load = [](auto& own, const auto& share) { own.load(share); };

  if (walk.tiles > 1) gpu::join_cluster();
  walk.prefetch(0, Program::kOlderOperands), walk.prefetch(1, Program::kOlderOperands);
  prefetch_weights<T>(program.weight, walk);
  gpu::await_earlier_kernels();
  walk.for_both(packs, edge, 0, load);
  const auto weights = load_kept_weights<T, A>(program.weight, walk);

  for (; walk.goes_on(); walk.advance()) {
    A squares = packs.add_up() + edge.add_up();
    walk.for_both(packs, edge, 1, load);
    walk.for_both(packs, edge, 0, [](auto& own, const auto& share) { own.write_sum(share); });

    squares = gpu::sum_of_row(squares, walk.tiles > 1, walk.turn);
    if (kAdds) walk.wait_for_other_teams();
    packs.write_y(program.norm, walk.ahead(0), squares, [&](int p) { return weights.of_packs[p]; });
    edge.write_y(program.norm, walk.edge_ahead(0), squares, [&](int p) { return weights.of_edge[p]; });
  }
}

// Returns false, and does nothing, if the rows are too long.
template <int kEdges, class T, class Sum, bool kAdds, class Rows>
bool walk_rows(const RmsNorm<T, Sum, kAdds>& program, const Rows& rows, GpuTarget target) {
  using Program = RmsNorm<T, Sum, kAdds>;
  constexpr gpu::Portion kOwn{Program::Elements::kWidth, kPacks, kEdges};
  const gpu::DeviceLimits limits = gpu::limits_for<Program>(target);
  // A multiprocessor that holds two blocks loads for one while the other waits for its cluster.
  const auto largest_team = [&](int tiles) {
    return limits.cluster_blocks == 1 ? limits.block_threads
           : tiles <= 2               ? gpu::kRequiredBlock
                                      : limits.block_threads / 2;
  };
  int tiles = 1;
  while (kOwn.threads_for(rows.columns) > tiles * largest_team(tiles)) {
    if ((tiles *= 2) > std::min<int>(limits.cluster_blocks, 8)) return false;
  }

  auto plan = gpu::WalkPlan::of(rows.columns, tiles, kOwn);
  plan.teams = std::max<int>(1, gpu::kBlockThreads / 2 / plan.team);
  plan.takes_all_places = true;
  plan.fill_device(Program::kBlockLimit / (plan.team * plan.teams), tiles > 1, limits);
  // Teams that walk far drift apart in memory. But a second wave costs a brief call more, and so it does
  // clusters.
  const bool is_brief = rows.layout.count() <= 7 * plan.resident_groups * plan.teams;
  plan.most_steps = is_brief || tiles > 1 ? 256 : 4;
  gpu::for_each_walk<kOwn.width>(program, rows, plan, [&](const auto& args, int64_t groups) {
    gpu::launch(walking_norm_kernel<T, Sum, kAdds, kEdges>, groups * tiles, dim3(plan.team, plan.teams),
                target, args, tiles);
  });
  return true;
}

template <class Program>
void forward(const Program& program, const typename Program::Rows& rows, GpuTarget target) {
  using Elements = typename Program::Elements;
  if (rows.columns > Program::kLongestInPairs && gpu::has_edges<Elements>(rows) &&
      gpu::moves_in_packs<Elements>(rows)) {
    if constexpr (Elements::kWidth == 8) {
      if (rows.columns <= gpu::kLongestWithTwoEdges && walk_rows<2>(program, rows, target)) return;
    }
    if (walk_rows<1>(program, rows, target)) return;
  }
  gpu::run_rows(program, rows, target);
}

}  // namespace

template <bool kAdds>
void run_kernel(const NormParams<kAdds>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    using Sum = std::conditional_t<kAdds, typename decltype(sum_tag)::type, T>;
    const RmsNorm<T, Sum, kAdds> program{
        {}, Norm<Acc<T>>::of(params.options, params.rows.columns), params.weight};
    forward(program, params.rows, target);
  });
}

template void run_kernel(const NormParams<false>&, GpuTarget);
template void run_kernel(const NormParams<true>&, GpuTarget);

}  // namespace infini
