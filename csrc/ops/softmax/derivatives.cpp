// Causal softmax: its autograd node, and the formulas behind the other derivatives.
#include "binding/autograd.h"
#include "binding/formula.h"
#include "ops/softmax/op.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

Tensor hidden_columns(const Tensor& x) {
  const c10::SymInt seq = x.sym_size(-2), total = x.sym_size(-1);
  // Unlike arange, this is a DTensor if x is one.
  const Tensor columns = x.new_ones_symint({total}, x.options().dtype(at::kLong)).cumsum(0);
  return columns > columns.slice_symint(0, total - seq).unsqueeze(1);
}

}  // namespace

struct CausalSoftmaxNode : Node<CausalSoftmaxNode> {
  static Tensor forward(AutogradContext* context, const Tensor& x, double scale) {
    Tensor y = call<CausalSoftmaxOp>(x, scale);
    context->save_for_backward({y});
    context->saved_data["scale"] = scale;
    return y;
  }

  static Gradients backward(AutogradContext* context, const Gradients& grads) {
    const double scale = context->saved_data["scale"].toDouble();
    return {call<CausalSoftmaxBackwardOp>(grads[0], context->get_saved_variables()[0], scale), {}};
  }
};

Tensor CausalSoftmaxOp::record(const Tensor& x, double scale) { return CausalSoftmaxNode::apply(x, scale); }

Tensor CausalSoftmaxOp::formula(const Tensor& x, double scale) {
  if (TORCH_GUARD_OR_FALSE(x.sym_size(-1).sym_eq(0))) return x.clone();  // such rows have no maximum
  using Logit = Logits<double>;
  const Logit logits = Logit::scaled_by(scale);
  const Tensor hidden = hidden_columns(x);
  const Tensor z = (widened(x) * logits.sign).masked_fill(hidden, Logit::kHidden);

  // Rows with nothing left are computed from zeros, so that no NaN reaches a derivative.
  const Tensor max = z.detach().amax(-1, /*keepdim=*/true), nothing_left = max == Logit::kHidden;
  const Tensor shifted = (z - max).masked_fill(nothing_left, 0) * (scale == 0 ? 1 : std::abs(scale));
  return rounded(shifted.softmax(-1).masked_fill(hidden.logical_or(nothing_left), 0), x);
}

Tensor CausalSoftmaxBackwardOp::formula(const Tensor& grad, const Tensor& y, double scale) {
  const Tensor hidden = hidden_columns(y), weights = widened(y),
               visible_grad = widened(grad).masked_fill(hidden, 0);
  const Tensor mean = (weights * visible_grad).sum(-1, /*keepdim=*/true);
  return rounded(softmax_gradient(visible_grad, weights, mean, scale).masked_fill(hidden, 0), y);
}

}  // namespace infini
