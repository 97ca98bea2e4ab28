// Causal softmax: schemas, validation, and the way to the kernels.
#include "ops/softmax/op.h"

#include "binding/checks.h"
#include "binding/define.h"
#include "binding/device.h"
#include "binding/tensors.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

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

// The first argument has the scores' shape, and the others must be like it.
void check_rows(const Checks& check, const Arguments& arguments, double scale) {
  if (!std::isfinite(scale)) fail(check.op, Status::kBadParam, "scale must be finite, got ", scale);
  check.same_device(arguments);
  check.same_floating_dtype(arguments);
  const auto& [name, scores] = arguments.front();
  if (scores.dim() < 2 || !holds(scores.sym_size(-2).sym_le(scores.sym_size(-1)))) {
    fail(check.op, Status::kBadTensorShape, name, " must be [..., seq, total] with seq <= total, got ",
         scores.sym_sizes());
  }
  for (const Argument& argument : arguments) check.same_shape(argument, arguments.front());
}

}  // namespace

OutputSpecs CausalSoftmaxOp::check(at::TensorList outs, const Tensor& x, double scale) {
  const Checks check{kName};
  const Arguments inputs{{"x", x}}, named_outs = name_outs(outs, {"out"});
  check_rows(check, joined(inputs, named_outs), scale);
  for (const Argument& out : named_outs) check.writable(out, inputs);
  return {x};
}

void CausalSoftmaxOp::run(at::TensorList outs, const Tensor& x, double scale) {
  if (x.numel() == 0) return;
  run_on(kName, x.device(), SoftmaxParams{causal_rows<2>({{&outs[0], &x}}), scale});
}

OutputSpecs CausalSoftmaxBackwardOp::check(at::TensorList, const Tensor& grad, const Tensor& y,
                                           double scale) {
  check_rows({kName}, {{"y", y}, {"grad", grad}}, scale);
  return {y};
}

void CausalSoftmaxBackwardOp::run(at::TensorList outs, const Tensor& grad, const Tensor& y, double scale) {
  if (y.numel() == 0) return;
  run_on(kName, y.device(), SoftmaxBackwardParams{causal_rows<3>({{&outs[0], &grad, &y}}), scale});
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_operator<CausalSoftmaxOp>(library, "Tensor x, float scale=1.0", {"out"});
  define_operator<CausalSoftmaxBackwardOp>(library, "Tensor grad, Tensor y, float scale");
}

}  // namespace infini
