// The rules that an RMSNorm call must meet.
#include "ops/norm/call.h"

namespace infini {
namespace {

// The first argument has the rows' shape, and the others must be like it.
void check_row_shapes(const Checks& check, const Arguments& rows, const Argument& weight) {
  if (rows.front().tensor.dim() == 0)
    fail(check.op, Status::kBadTensorShape, rows.front().name, " must be [..., width], got []");
  for (size_t i = 1; i < rows.size(); ++i) check.same_shape(rows[i], rows.front());
  check_weight_shape(check, weight, rows.front());
}

}  // namespace

void check_norm_options(const Checks& check, NormOptions options) {
  check.finite("eps", options.eps);
  if (options.eps < 0) fail(check.op, Status::kBadParam, "eps must not be negative, got ", options.eps);
  check.finite("weight_offset", options.weight_offset);
}

void check_weight_shape(const Checks& check, const Argument& weight, const Argument& x) {
  if (same_sizes(weight.tensor.sym_sizes(), {x.tensor.sym_size(-1)})) return;
  fail(check.op, Status::kBadTensorShape, weight.name, " must be as long as the last dimension of ", x.name,
       ", [", x.tensor.sym_size(-1), "], got ", weight.tensor.sym_sizes());
}

OutputSpecs check_call(at::TensorList outs, const NormCall& call) {
  const Checks check{call.op};
  const Argument weight{"weight", call.weight};
  Arguments inputs{{"x", call.x}};
  if (call.residual) inputs.push_back({"residual", *call.residual});
  const Arguments named_outs =
      call.residual ? check.name_outs(outs, {"out", "sum_out"}) : check.name_outs(outs, {"out"});
  const Arguments rows = joined(inputs, named_outs);

  check_norm_options(check, call.options);
  check.same_device(joined(rows, {weight}));

  check.same_floating_dtype({inputs.front()});
  check.same_dtype_or_float32(inputs.back(), inputs.front());
  check.same_dtype_or_float32(weight, inputs.front());
  for (size_t i = 0; i < outs.size(); ++i) check.same_dtype(named_outs[i], inputs[i]);

  check_row_shapes(check, rows, weight);

  for (const Argument& out : named_outs) {
    check.writable(out, inputs);
    check.apart(out, weight);
  }
  if (outs.size() == 2) check.apart(named_outs[0], named_outs[1]);

  if (call.residual) return {call.x, *call.residual};
  return {call.x};
}

OutputSpecs check_call(at::TensorList, const NormBackwardCall& call) {
  const Checks check{call.op};
  const Argument grad{"grad", call.grad}, sum{"sum", call.sum}, weight{"weight", call.weight};
  Arguments rows{grad, sum};
  if (call.grad_sum) rows.push_back({"grad_sum", *call.grad_sum});

  check_norm_options(check, call.options);
  check.same_device(joined(rows, {weight}));
  check.same_floating_dtype({grad});
  if (!call.keeps_residual_apart) {
    check.same_dtype(sum, grad);
  } else if (call.sum.dtype() != at::kFloat || call.grad.dtype() == at::kFloat) {
    fail(call.op, Status::kBadTensorDtype, "sum must be float32 and grad must not, got ",
         dtype_name(call.sum), " and ", dtype_name(call.grad));
  }
  check.same_dtype(rows.back(), sum);
  check.same_dtype_or_float32(weight, grad);
  check_row_shapes(check, rows, weight);

  OutputSpec grad_weight(call.weight);
  if (!call.weight_learns) grad_weight.sizes = {0};
  if (call.keeps_residual_apart) return {call.grad, call.sum, grad_weight};
  return {call.grad, grad_weight};
}

}  // namespace infini
