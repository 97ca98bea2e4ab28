// RMSNorm: its autograd node, and the formulas behind the other derivatives.
#include "binding/autograd.h"
#include "binding/formula.h"
#include "ops/norm/call.h"

namespace infini {
namespace {

// The formulas take means where kernels take sums, so that the width may stay symbolic.
Norm<double> of_means(NormOptions options) { return Norm<double>::of(options, /*columns=*/1); }

Tensor row_means(const Tensor& values) { return values.mean(-1, /*keepdim=*/true); }

// In the dtype of the arithmetic on `main`.
Tensor widened_for(const Tensor& main, const Tensor& tensor) {
  return tensor.to(c10::promoteTypes(main.scalar_type(), at::kFloat));
}

}  // namespace

Results formula_of(const NormCall& call) {
  const Norm<double> norm = of_means(call.options);
  const Tensor sum = call.residual ? rounded(widened(call.x) + *call.residual, *call.residual) : call.x;
  const Tensor x = widened_for(call.x, sum), weight = widened_for(call.x, call.weight);
  return {rounded(norm.normed(x, norm.inverse_rms(row_means(x * x)), weight), call.x), sum};
}

Results formula_of(const NormBackwardCall& call) {
  const Norm<double> norm = of_means(call.options);
  const Tensor grad = widened(call.grad), x = widened_for(grad, call.sum),
               gain = norm.gain(widened_for(grad, call.weight));
  const NormSlope<Tensor> slope(norm, row_means(x * x), row_means(grad * gain * x));
  Tensor grad_x = slope.of_x(grad, x, gain);
  if (call.grad_sum) grad_x = grad_x + *call.grad_sum;

  Results results{rounded(grad_x, call.grad)};
  if (call.keeps_residual_apart) results.push_back(rounded(grad_x, call.sum));
  results.push_back(call.weight_learns
                        ? rounded(slope.of_weight(grad, x).sum_to_size_symint(gain.sym_sizes()), call.weight)
                        : call.weight.new_empty({0}));
  return results;
}

struct NormNode : Node<NormNode> {
  // Autograd does not look inside `call`, so its tensors come on their own too.
  static Gradients forward(AutogradContext* context, const Tensor& x, const OptionalTensor& residual,
                           const Tensor& weight, const NormCall* call) {
    const Results results = dispatch_norm(*call);
    context->save_for_backward({residual ? results[1] : x, weight});
    save_options(context, call->options.eps, call->options.weight_offset, weight.requires_grad());
    context->set_materialize_grads(false);
    if (residual && !x.requires_grad() && !residual->requires_grad())
      context->mark_non_differentiable({results[1]});
    return {results.begin(), results.end()};
  }

  static Gradients backward(AutogradContext* context, const Gradients& grads) {
    const bool adds = grads.size() == 2;
    const Tensor grad_sum = adds ? grads[1] : Tensor();
    if (!grads[0].defined()) return {grad_sum, grad_sum, {}, {}};

    const auto saved = context->get_saved_variables();
    const auto [eps, weight_offset, weight_learns] = saved_options<double, double, bool>(context);
    const bool apart = saved[0].dtype() != grads[0].dtype();
    const Results results = dispatch_norm({nullptr,
                                           apart,
                                           grads[0],
                                           saved[0],
                                           saved[1],
                                           if_defined(grad_sum),
                                           {eps, weight_offset},
                                           weight_learns});
    return {results[0], adds ? results[apart] : Tensor(), weight_learns ? results.back() : Tensor(), {}};
  }
};

Results record_norm(const NormCall& call) {
  const Gradients results =
      NormNode::apply(call.x, call.residual ? *call.residual : OptionalTensor(), call.weight, &call);
  return {results.begin(), results.end()};
}

}  // namespace infini
