// The gated activations: autograd nodes, and the formulas behind the other derivatives.
#include <ATen/ops/cat.h>

#include "binding/autograd.h"
#include "binding/formula.h"
#include "ops/gated/functors.h"
#include "ops/gated/op.h"

namespace infini {

struct SwiGLUNode : Node<SwiGLUNode> {
  static Tensor forward(AutogradContext* context, const Tensor& up, const Tensor& gate) {
    context->save_for_backward({up, gate});
    return call<SwiGLUOp>(up, gate);
  }

  static Gradients backward(AutogradContext* context, const Gradients& grads) {
    const auto saved = context->get_saved_variables();
    const auto [grad_up, grad_gate] = call<SwiGLUBackwardOp>(grads[0], saved[0], saved[1]);
    return {grad_up, grad_gate};
  }
};

struct SiluAndMulNode : Node<SiluAndMulNode> {
  static Tensor forward(AutogradContext* context, const Tensor& gate_up) {
    context->save_for_backward({gate_up});
    return call<SiluAndMulOp>(gate_up);
  }

  static Gradients backward(AutogradContext* context, const Gradients& grads) {
    return {call<SiluAndMulBackwardOp>(grads[0], context->get_saved_variables()[0])};
  }
};

Tensor SwiGLUOp::record(const Tensor& up, const Tensor& gate) { return SwiGLUNode::apply(up, gate); }

Tensor SiluAndMulOp::record(const Tensor& gate_up) { return SiluAndMulNode::apply(gate_up); }

Tensor SwiGLUOp::formula(const Tensor& up, const Tensor& gate) {
  return rounded(SwiGLU{}(widened(up), widened(gate))[0], up);
}

TensorPair SwiGLUBackwardOp::formula(const Tensor& grad, const Tensor& up, const Tensor& gate) {
  const auto grads = SwiGLUBackward{}(widened(grad), widened(up), widened(gate));
  return {rounded(grads[0], up), rounded(grads[1], gate)};
}

Tensor SiluAndMulOp::formula(const Tensor& gate_up) {
  const auto [gate, up] = halves_of(gate_up);
  return SwiGLUOp::formula(up, gate);
}

Tensor SiluAndMulBackwardOp::formula(const Tensor& grad, const Tensor& gate_up) {
  const auto [gate, up] = halves_of(gate_up);
  const auto [grad_up, grad_gate] = SwiGLUBackwardOp::formula(grad, up, gate);
  return at::cat({grad_gate, grad_up}, -1);
}

}  // namespace infini
