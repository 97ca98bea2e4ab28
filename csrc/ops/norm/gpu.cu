// Chooses between the kernels of RMSNorm's forward.
#include "ops/norm/gpu_flat.h"

namespace infini {
namespace {

template <class T, class Sum, bool kAdds>
void forward(const NormParams<kAdds>& params, GpuTarget target) {
  using Aligned = RmsNorm<T, Sum, kAdds, Alignment::kWholePacks>;
  using Elements = typename Aligned::Elements;
  const auto& rows = params.rows;
  const Aligned program{{}, Norm<Acc<T>>::of(params.options, rows.columns), params.weight};
  const bool has_edges = gpu::has_edges<Elements>(rows);

  // Short rows that share sectors would write them in halves. The flat kernel's barriers slow a small call.
  const int64_t row_bytes = rows.columns * sizeof(T);
  const bool splits_sectors =
      row_bytes % gpu::kSectorBytes != 0 && row_bytes < 512 && rows.layout.count() > 1 << 15;
  if ((has_edges || splits_sectors) && run_flat(program, rows, target)) return;
  if (has_edges && gpu::moves_in_packs<Elements>(rows)) {
    const RmsNorm<T, Sum, kAdds, Alignment::kEdges> with_edges{{}, program.norm, params.weight};
    return gpu::run_rows_in_packs(with_edges, rows, target);
  }
  if constexpr (Elements::kWidth > 2) {  // float64's elements are wide enough
    const RmsNorm<T, Sum, kAdds, Alignment::kAskew> askew{{}, program.norm, params.weight};
    if (gpu::has_askew_inputs<Elements>(rows, params.kX)) return gpu::run_rows_in_packs(askew, rows, target);
  }
  gpu::run_rows(program, rows, target);
}

}  // namespace

template <bool kAdds>
void run_kernel(const NormParams<kAdds>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    forward<T, std::conditional_t<kAdds, typename decltype(sum_tag)::type, T>>(params, target);
  });
}

template void run_kernel(const NormParams<false>&, GpuTarget);
template void run_kernel(const NormParams<true>&, GpuTarget);

}  // namespace infini
