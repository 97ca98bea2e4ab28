// From a valid softmax call to its kernel.
#include "binding/device.h"
#include "binding/tensors.h"
#include "ops/softmax/call.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

// Its layout is not yet simplified, and has no strides for the sides.
template <class Rows>
Rows rows_of(const Operands<Rows::kOperands>& operands, const SoftmaxOptions& options) {
  const Tensor& out = *operands.tensors[0];
  const int64_t seq = out.size(-2), total = out.size(-1);
  Rows rows{dtype_of(out),    total, std::min(total, options.window.value_or(total)),
            operands.data(1), {},    operands.template layout<Rows::kOffsets>(out.dim() - 1)};
  for (int k = 0; k < Rows::kOperands; ++k) rows.column_strides[k] = operands.tensors[k]->stride(-1);
  rows.layout.origin[Rows::kVisibleEnd] = options.is_causal ? total - seq + 1 : total;
  rows.layout.dims[0].strides[Rows::kVisibleEnd] = options.is_causal;
  return rows;
}

// The first `rank` dimensions of `side` are, or broadcast to, the innermost ones of the rows.
template <int kOffsets>
void add_side(Layout<kOffsets>& layout, int offset, const Tensor& side, int64_t rank) {
  for (int64_t d = 0; d < rank; ++d) layout.dims[d].strides[offset] = step_of(side, rank - 1 - d);
}

template <bool kHasOptions>
void run_forward(at::TensorList outs, const SoftmaxCall& call) {
  const Tensor& y = outs[0];
  using Params = SoftmaxParams<kHasOptions>;
  Params params{rows_of<typename Params::Rows>({{&y, &call.x}}, call.options), call.scaling()};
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
  Params params{rows_of<typename Params::Rows>({{&outs[0], &call.grad, &call.y, &x...}}, call.options),
                {call.options.scale, call.options.softcap.value_or(0)}};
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

void run_softmax(at::TensorList outs, const SoftmaxCall& call) {
  if (call.x.numel() == 0) return clear_row_outputs(outs);
  call.is_plain() ? run_forward<false>(outs, call) : run_forward<true>(outs, call);
}

void run_softmax(at::TensorList outs, const SoftmaxBackwardCall& call) {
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
