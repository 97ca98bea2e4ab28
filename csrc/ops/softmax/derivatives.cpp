// Softmax: its autograd node, and the formulas behind the other derivatives.
#include <ATen/ops/cat.h>

#include "binding/autograd.h"
#include "binding/formula.h"
#include "ops/softmax/call.h"

namespace infini {
namespace {

// The columns that the diagonal and the window hide.
Tensor hidden_columns(const Tensor& x, const SoftmaxOptions& options) {
  // Unlike arange, these are DTensors if x is one.
  if (!options.is_causal) return x.new_zeros({1}, x.options().dtype(at::kBool));
  const c10::SymInt seq = x.sym_size(-2), total = x.sym_size(-1);
  const Tensor columns = x.new_ones_symint({total}, x.options().dtype(at::kLong)).cumsum(0);
  const Tensor diagonal = columns.slice_symint(0, total - seq).unsqueeze(1);
  return options.window ? (columns > diagonal).logical_or(columns <= diagonal - *options.window)
                        : columns > diagonal;
}

Tensor sink_gradient(Tensor shares, const Tensor& y, const Tensor& means) {
  if (at::GradMode::is_enabled()) {  // a share is 1 minus the row's sum, and has that derivative
    const Tensor sums = widened(y).sum(-1);
    shares = shares - (sums - sums.detach());
  }
  return -(shares * means).sum(-1);
}

}  // namespace

Results formula_of(const SoftmaxCall& call) {
  const Tensor& x = call.x;
  if (TORCH_GUARD_OR_FALSE(x.sym_size(-1).sym_eq(0))) return {x.clone(), widened(x).sum(-1)};  // no maximum
  using Logit = Logits<double>;
  const Scaling scaling = call.scaling();
  const Logit logits = Logit::of(scaling);
  const Tensor hidden = hidden_columns(x, call.options);
  Tensor removed = hidden;
  if (call.mask) removed = hidden.logical_or(scaling.is_biased ? *call.mask == Logit::kHidden : ~*call.mask);

  // What is removed, and rows with nothing left, are computed from zeros, so that no NaN reaches a
  // derivative.
  Tensor z = widened(x);
  if (logits.is_capped) z = (z.masked_fill(removed, 0) * logits.cap_slope).tanh();
  z = z * logits.gain;
  if (scaling.is_biased) z = z + *call.mask;
  z = z.masked_fill(removed, Logit::kHidden);
  const Tensor max = z.detach().amax(-1, /*keepdim=*/true), nothing_left = max == Logit::kHidden;
  Tensor shifted = (z - max).masked_fill(nothing_left, 0) * (logits.unit == 0 ? 1 : logits.unit);
  if (call.sinks) {
    const Tensor sinks = call.sinks->unsqueeze(1).unsqueeze(2) - max.to(at::kDouble) * logits.unit;
    shifted = at::cat({shifted, sinks.masked_fill(nothing_left, 0).to(z.scalar_type())}, x.dim() - 1);
  }
  const Tensor all = shifted.softmax(-1).masked_fill(nothing_left, 0);
  return {rounded(all.slice_symint(-1, 0, x.sym_size(-1)).masked_fill(hidden, 0), x),
          call.gives_sink_shares ? all.select(-1, -1).contiguous() : Tensor()};
}

Results formula_of(const SoftmaxBackwardCall& call) {
  const Tensor removed = call.is_plain ? hidden_columns(call.y, call.options) : call.y == 0;
  const Tensor y = widened(call.y), grad = widened(call.grad).masked_fill(removed, 0);
  const Tensor mean = (y * grad).sum(-1, /*keepdim=*/true);
  Tensor grad_x = softmax_gradient(grad, y, mean, call.options.scale);
  if (call.options.softcap) {
    // tanh'(u) is 4 sigmoid(2u) sigmoid(-2u). Logits::cap_derivative has an abs, whose own derivatives fail
    // at 0.
    const double slope = Logits<double>::of(call.options.scaling_of(call.y)).cap_slope;
    const Tensor twice = widened(*call.x).masked_fill(removed, 0) * (2 * slope);
    grad_x = grad_x * (4 * twice.sigmoid() * (-twice).sigmoid());
  }
  return {rounded(grad_x.masked_fill(removed, 0), call.y), mean.squeeze(-1).contiguous()};
}

struct SoftmaxNode : Node<SoftmaxNode> {
  // Autograd does not look inside `call`, so its tensors come on their own too.
  static Tensor forward(AutogradContext* context, const Tensor& x, const OptionalTensor& mask,
                        const OptionalTensor& /*sinks*/, const SoftmaxCall* call) {
    const auto [y, sink_shares] = dispatch_softmax(*call);
    const auto& [is_causal, scale, window, softcap] = call->options;
    context->save_for_backward({y, softcap ? x : Tensor(), sink_shares});
    save_options(context, call->is_plain(), mask && mask->requires_grad(), is_causal, scale, window, softcap);
    return y;
  }

  // Autograd sums the gradients of the mask and the sinks over where they were broadcast, and then rounds
  // them.
  static Gradients backward(AutogradContext* context, const Gradients& grads) {
    const auto saved = context->get_saved_variables();
    const auto [is_plain, mask_learns, is_causal, scale, window, softcap] =
        saved_options<bool, bool, bool, double, std::optional<int64_t>, std::optional<double>>(context);
    const auto [grad_x, means] = dispatch_softmax(
        {is_plain, grads[0], saved[0], if_defined(saved[1]), {is_causal, scale, window, softcap}});

    Gradients results{
        grad_x, {}, saved[2].defined() ? sink_gradient(saved[2], saved[0], means) : Tensor(), {}};
    if (mask_learns) {
      const SoftmaxOptions unscaled{is_causal, 1, window};
      results[1] = std::get<0>(
          dispatch_softmax({/*is_plain=*/false, widened(grads[0]), widened(saved[0]), {}, unscaled}));
    }
    return results;
  }
};

Tensor record_softmax(SoftmaxCall call) {
  if (call.sinks && call.sinks->requires_grad()) {
    check_call({}, call);  // so that an error names the public operator
    call.gives_sink_shares = true;
  }
  return SoftmaxNode::apply(call.x, call.mask, call.sinks, &call);
}

}  // namespace infini
