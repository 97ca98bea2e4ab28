// The rules that a softmax call must meet.
#include "binding/checks.h"
#include "ops/softmax/call.h"

namespace infini {
namespace {

void check_options(const Checks& check, const SoftmaxOptions& options) {
  check.finite("scale", options.scale);
  if (options.window) {
    check.positive("window", *options.window);
    if (!options.is_causal) fail(check.op, Status::kBadParam, "window must be None without a diagonal");
  }
  if (options.softcap) {
    check.positive("softcap", *options.softcap);
    check.finite("softcap", *options.softcap);
  }
}

// The first argument has the scores' shape, and the others must be like it.
void check_score_shapes(const Checks& check, const Arguments& arguments, bool is_causal) {
  const auto& [name, scores] = arguments.front();
  if (scores.dim() < 2 || (is_causal && !holds(scores.sym_size(-2).sym_le(scores.sym_size(-1))))) {
    fail(check.op, Status::kBadTensorShape, name, " must be [..., seq, total]",
         is_causal ? " with seq <= total" : "", ", got ", scores.sym_sizes());
  }
  for (const Argument& argument : arguments) check.same_shape(argument, arguments.front());
}

void check_mask_dtype(const char* op, const Tensor& mask, const Tensor& x) {
  if (mask.dtype() == at::kBool || mask.dtype() == at::kFloat || mask.dtype() == x.dtype()) return;
  fail(op, Status::kBadTensorDtype, "mask must be bool, float32 or have the dtype of x, ", dtype_name(x),
       ", got ", dtype_name(mask));
}

void check_mask_shape(const char* op, const Tensor& mask, const Tensor& x) {
  // Broadcasting would take the batch of a [batch, seq, total] mask for heads.
  if (mask.dim() > 2 && mask.dim() != x.dim()) {
    fail(op, Status::kBadTensorShape, "mask must have at most 2 dimensions or as many as x, ", x.sym_sizes(),
         ", got ", mask.sym_sizes());
  }
  for (int64_t d = -mask.dim(); d < 0; ++d) {
    if (holds(mask.sym_size(d).sym_eq(1) | mask.sym_size(d).sym_eq(x.sym_size(d)))) continue;
    fail(op, Status::kBadTensorShape, "mask must broadcast to the shape of x, ", x.sym_sizes(), ", got ",
         mask.sym_sizes());
  }
}

void check_sink_shape(const char* op, const Tensor& sinks, const Tensor& x) {
  if (x.dim() >= 3 && same_sizes(sinks.sym_sizes(), {x.sym_size(-3)})) return;
  fail(op, Status::kBadTensorShape, "sinks must be [heads] for x of [..., heads, seq, total], ",
       x.sym_sizes(), ", got ", sinks.sym_sizes());
}

// A number for each row, in the dtype of the arithmetic.
OutputSpec per_row(const Tensor& scores) {
  OutputSpec spec(scores);
  spec.sizes.pop_back();
  spec.options = spec.options.dtype(c10::promoteTypes(scores.scalar_type(), at::kFloat));
  return spec;
}

}  // namespace

OutputSpecs check_call(at::TensorList outs, const SoftmaxCall& call) {
  const Checks check{call.op};
  Arguments inputs{{"x", call.x}};
  const Arguments named_outs = check.name_outs(outs, {"out"}), scores = joined(inputs, named_outs);
  if (call.mask) inputs.push_back({"mask", *call.mask});
  if (call.sinks) inputs.push_back({"sinks", *call.sinks});

  check_options(check, call.options);
  if (call.gives_sink_shares && !call.sinks)
    fail(call.op, Status::kBadParam, "sinks must be a tensor, got None");
  check.same_device(scores);
  if (call.mask || call.sinks) check.same_device(inputs);

  check.same_floating_dtype(scores);
  if (call.mask) check_mask_dtype(call.op, *call.mask, call.x);
  if (call.sinks) check.same_dtype_or_float32(inputs.back(), inputs.front());

  check_score_shapes(check, scores, call.options.is_causal);
  if (call.mask) check_mask_shape(call.op, *call.mask, call.x);
  if (call.sinks) check_sink_shape(call.op, *call.sinks, call.x);

  for (const Argument& out : named_outs) check.writable(out, inputs);
  if (call.gives_sink_shares) return {call.x, per_row(call.x)};
  return {call.x};
}

OutputSpecs check_call(at::TensorList, const SoftmaxBackwardCall& call) {
  const Checks check{call.op};
  Arguments scores{{"y", call.y}, {"grad", call.grad}};
  if (call.options.softcap) scores.push_back({"x", call.x.value_or(Tensor())});
  check_options(check, call.options);
  check.same_device(scores);
  check.same_floating_dtype(scores);
  check_score_shapes(check, scores, call.options.is_causal);
  if (call.is_plain) return {call.y};
  return {call.y, per_row(call.y)};
}

}  // namespace infini
