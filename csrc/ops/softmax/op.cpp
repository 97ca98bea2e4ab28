// causal_softmax: schema and validation.
#include "binding/checks.h"
#include "binding/define.h"
#include "binding/device.h"
#include "binding/tensors.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

constexpr const char* kCausalSoftmax = "causal_softmax";

// Row i sees total - seq + i + 1 columns.
template <int N>
Rows<N> causal_rows(const Operands<N>& operands) {
  const at::Tensor& out = *operands.tensors[0];
  const int64_t seq = out.size(-2), total = out.size(-1);
  Rows<N> rows{dtype_of(out), total, operands.data(1), {}, operands.template layout<N + 1>(out.dim() - 1)};
  for (int k = 0; k < N; ++k) rows.column_strides[k] = operands.tensors[k]->stride(-1);
  rows.layout.origin[Rows<N>::kVisible] = total - seq + 1;
  rows.layout.dims[0].strides[Rows<N>::kVisible] = 1;
  rows.layout.simplify();
  return rows;
}

Outputs check_causal_softmax(at::TensorList outs, const at::Tensor& scores, double scale) {
  const Checks check{kCausalSoftmax};
  const Argument x{"x", scores};
  Arguments all{x};
  if (!outs.empty()) all.push_back({"out", outs[0]});

  if (!std::isfinite(scale)) fail(check.op, Status::kBadParam, "scale must be finite, got ", scale);
  check.same_device(all);
  check.floating(x);
  for (const Argument& argument : all) check.same_dtype(argument, x);
  if (scores.dim() < 2 || !holds(scores.sym_size(-2).sym_le(scores.sym_size(-1)))) {
    fail(check.op, Status::kBadTensorShape, "x must be [..., seq, total] with seq <= total, got ",
         scores.sym_sizes());
  }
  if (outs.empty()) return {new_output(scores)};

  check.same_shape(all.back(), x);
  check.no_self_overlap(all.back());
  check.apart_or_in_place(all.back(), x);
  return {};
}

void run_causal_softmax(at::TensorList outs, const at::Tensor& x, double scale) {
  if (x.numel() == 0) return;
  run_on(kCausalSoftmax, x.device(), SoftmaxParams{causal_rows<2>({{&outs[0], &x}}), scale});
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_operator<1, check_causal_softmax, run_causal_softmax>(
      library, {kCausalSoftmax, {"out"}, "Tensor x, float scale=1.0"});
}

}  // namespace
}  // namespace infini
