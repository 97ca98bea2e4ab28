// From a valid softmax call to its kernel.
#include "binding/device.h"
#include "binding/rows.h"
#include "ops/softmax/call.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

template <class Rows>
Rows visible_rows(const Operands<Rows::kOperands>& operands, const SoftmaxOptions& options) {
  const Tensor& out = *operands.tensors[0];
  Rows rows = rows_of<Rows>(dtype_of(out), operands, /*outputs=*/1);
  rows.window = std::min(rows.columns, options.window.value_or(rows.columns));
  if (options.is_causal) {
    rows.layout.origin[Rows::kVisibleEnd] -= out.size(-2) - 1;
    rows.layout.dims[0].strides[Rows::kVisibleEnd] = 1;
  }
  return rows;
}

template <bool kHasOptions>
void run_forward(at::TensorList outs, const SoftmaxCall& call) {
  const Tensor& y = outs[0];
  using Params = SoftmaxParams<kHasOptions>;
  Params params{visible_rows<typename Params::Rows>({{&y, &call.x}}, call.options), call.scaling()};
  auto& layout = params.rows.layout;
  if constexpr (kHasOptions) {
    if (const auto& mask = call.mask) {
      params.mask = side_of(*mask, y);
      params.mask_column_stride = mask->dim() == 0 ? 0 : step_of(*mask, -1);
      add_side(layout, Params::kMask, *mask, mask->dim() - 1);
    }
    if (call.sinks) {
      params.sinks = side_of(*call.sinks, y);
      layout.dims[1].strides[Params::kSink] = call.sinks->stride(0);
    }
    if (call.gives_sink_shares) {
      params.sink_shares = outs[1].mutable_data_ptr();
      add_side(layout, Params::kSinkShare, outs[1], outs[1].dim());
    }
  }
  layout.simplify();
  if constexpr (kHasOptions) {
    // Rows that share a row of the mask run side by side, so that it comes from the cache.
    std::stable_partition(layout.dims.begin(), layout.dims.end(),
                          [](const auto& dim) { return dim.strides[Params::kMask] == 0; });
  }
  run_on(call.op, y.device(), params);
}

template <bool kHasOptions, bool kIsCapped, class... Capped>
void run_backward(at::TensorList outs, const SoftmaxBackwardCall& call, const Capped&... x) {
  using Params = SoftmaxBackwardParams<kHasOptions, kIsCapped>;
  Params params{visible_rows<typename Params::Rows>({{&outs[0], &call.grad, &call.y, &x...}}, call.options),
                call.options.scaling_of(call.y)};
  if constexpr (kHasOptions) {
    params.means = outs[1].mutable_data_ptr();
    add_side(params.rows.layout, Params::kMean, outs[1], outs[1].dim());
  }
  params.rows.layout.simplify();
  run_on(call.op, call.y.device(), params);
}

// Rows without columns still have their number in a second output.
void clear_row_outputs(at::TensorList outs) {
  if (outs.size() == 2) outs[1].zero_();
}

}  // namespace

void run_call(at::TensorList outs, const SoftmaxCall& call) {
  if (call.x.numel() == 0) return clear_row_outputs(outs);
  call.is_plain() ? run_forward<false>(outs, call) : run_forward<true>(outs, call);
}

void run_call(at::TensorList outs, const SoftmaxBackwardCall& call) {
  if (call.y.numel() == 0) return clear_row_outputs(outs);
  if (call.is_plain) {
    run_backward<false, false>(outs, call);
  } else if (call.options.softcap) {
    run_backward<true, true>(outs, call, *call.x);
  } else {
    run_backward<true, false>(outs, call);
  }
}

}  // namespace infini
