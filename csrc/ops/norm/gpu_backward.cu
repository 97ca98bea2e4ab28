// Chooses between the kernels of RMSNorm's backward.
#include "gpu/rows.h"
#include "ops/norm/gpu_backward.h"

namespace infini {
namespace {

using Params = NormBackwardParams;

template <class T, class Sum, class Held, int kWidth, int kEdges>
void launch_two_packs(const Params& params, GpuTarget target) {
  if constexpr (kWidth == 8) {  // so many elements leave few instructions to spare
    if (!params.has_grad_sum)
      return launch_backward<T, Sum, Held, kWidth, 2, kEdges, /*kMayAdd=*/false>(params, target);
  }
  launch_backward<T, Sum, Held, kWidth, 2, kEdges>(params, target);
}

template <class T, class Sum, int kWidth, int kEdges>
void launch_aligned(const Params& params, GpuTarget target) {
  using A = Acc<T>;
  using Held = std::conditional_t<kWidth <= gpu::kFullWidth<A>, A, T>;  // a full access for each pack
  const bool can_hold = params.weight_dtype == params.rows.dtype || std::is_same_v<Held, A>;
  if constexpr (kEdges == 0) {
    if (!can_hold) return launch_backward<T, Sum, A, kWidth, 2>(params, target);  // four packs would spill
    // Four packs are slower than two, but reading a row twice is slower still.
    if (params.rows.columns > 2 * kWidth * threads_within_reach(gpu::device_limits(target.device)))
      return launch_backward<T, Sum, Held, kWidth, 4>(params, target);
    launch_two_packs<T, Sum, Held, kWidth, 0>(params, target);
  } else {
    if constexpr (kEdges == 1) {
      if (params.has_grad_sum && can_hold) return launch_backward<T, Sum, Held, kWidth, 2, 1>(params, target);
    }
    launch_two_packs<T, Sum, A, kWidth, kEdges>(params, target);
  }
}

// Returns false, and does nothing, if the call does not suit it.
template <class T, class Sum, int kEdges, unsigned kAskew>
bool launch_askew(const Params& params, unsigned askew, GpuTarget target) {
  using Elements = typename NormBackwardProgram<T, Sum>::Elements;
  constexpr bool kMayAdd = kAskew >> Params::kGradSum & 1;
  if ((params.has_grad_sum && !kMayAdd) || (askew & ~kAskew)) return false;
  launch_backward<T, Sum, Acc<T>, Elements::kWidth, 2, kEdges, kMayAdd, kAskew>(params, target);
  return true;
}

// Each input that may be askew costs a few percent, so the smallest set is tried first. Only rms_norm's sum
// is the caller's tensor, and may be a slice.
template <class T, class Sum, int kEdges>
bool launch_any_askew(const Params& params, unsigned askew, GpuTarget target) {
  constexpr unsigned kSum = 1 << Params::kSum, kGrad = 1 << Params::kGrad, kGradSum = 1 << Params::kGradSum;
  if constexpr (std::is_same_v<T, Sum>) {
    if (launch_askew<T, Sum, kEdges, kSum>(params, askew, target) ||
        launch_askew<T, Sum, kEdges, kGrad>(params, askew, target) ||
        launch_askew<T, Sum, kEdges, kGrad | kSum>(params, askew, target))
      return true;
  }
  return launch_askew<T, Sum, kEdges, kGrad | kGradSum>(params, askew, target);
}

template <class T, class Sum, int kEdges>
void choose_loads(const Params& params, GpuTarget target) {
  using Elements = typename NormBackwardProgram<T, Sum>::Elements;
  const unsigned askew = gpu::askew_operands<Elements>(params.rows);
  if (askew == 0) return launch_aligned<T, Sum, Elements::kWidth, kEdges>(params, target);
  if constexpr (Elements::kWidth > 2) {  // float64's elements are wide enough
    if (launch_any_askew<T, Sum, kEdges>(params, askew, target)) return;
  }
  launch_backward<T, Sum, Acc<T>, 1, 8>(params, target);
}

template <class T, class Sum>
void backward(const Params& params, GpuTarget target) {
  using Elements = typename NormBackwardProgram<T, Sum>::Elements;
  gpu::PackWidth<Elements::kWidth> width;
  must_suit_weight<T>(width, params.weight);
  if (width.is_full() && !gpu::has_edges<Elements>(params.rows))
    return choose_loads<T, Sum, 0>(params, target);
  if constexpr (Elements::kWidth == 8) {
    if (params.rows.columns <= gpu::kLongestWithTwoEdges) return choose_loads<T, Sum, 2>(params, target);
  }
  choose_loads<T, Sum, 1>(params, target);
}

}  // namespace

void run_kernel(const NormBackwardParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    backward<T, typename decltype(sum_tag)::type>(params, target);
  });
}

}  // namespace infini
