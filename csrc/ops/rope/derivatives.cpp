// RoPE: its autograd node, and the formula behind the other derivatives.
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/stack.h>

#include "binding/autograd.h"
#include "binding/formula.h"
#include "ops/rope/call.h"
#include "ops/rope/positions.h"

namespace infini {
namespace {

// Each token's sin and cos, with a dimension for the heads. A position outside the tables gets NaN.
TensorPair angles_of_tokens(const char* op, const RopeAngles& angles) {
  Tensor sin = widened(angles.sin), cos = widened(angles.cos);
  if (angles.pos_ids) {
    const Tensor positions = call<CheckedPositionsOp>(*angles.pos_ids, sin.sym_size(0), op);
    const Tensor nearest = positions.clamp(0, sin.sym_size(0) - 1);
    const Tensor outside = ~(nearest == positions).unsqueeze(-1);  // DTensor lacks != in torch 2.10
    for (Tensor* table : {&sin, &cos}) *table = at::embedding(*table, nearest).masked_fill(outside, NAN);
  }
  return {sin.unsqueeze(-2), cos.unsqueeze(-2)};
}

Tensor rotated(const Tensor& x, const Tensor& sin, const Tensor& cos, Pairing pairing) {
  const bool halves = pairing == Pairing::kHalves;
  const c10::SymInt pairs = sin.sym_size(-1), width = 2 * pairs;
  const Tensor wide = widened(x);
  Tensor a = halves ? wide.slice_symint(-1, 0, pairs) : wide.slice_symint(-1, 0, width, 2);
  Tensor b = halves ? wide.slice_symint(-1, pairs, width) : wide.slice_symint(-1, 1, width, 2);
  rotate(a, b, sin, cos);
  // Given a negative dimension, stack silently misplaces a DTensor's shards in torch 2.10 and 2.11.
  const Tensor turned = at::stack({a, b}, halves ? x.dim() - 1 : x.dim()).flatten(-2);
  return rounded(at::cat({turned, wide.slice_symint(-1, width)}, -1), x);
}

}  // namespace

Results rope_formula(const RopeCall& call) {
  const RopeAngles& angles = call.angles;
  auto [sin, cos] = angles_of_tokens(call.op, angles);
  if (call.turns_back) sin = -sin;
  if (sin.dim() > call.inputs[0].tensor.dim()) sin = sin.squeeze(0), cos = cos.squeeze(0);

  Results results;
  for (const Argument& input : call.inputs)
    results.push_back(rotated(input.tensor, sin, cos, static_cast<Pairing>(angles.algo)));
  return results;
}

struct RopeNode : Node<RopeNode> {
  // Autograd does not look inside `call`, so the tables get no gradient from this node.
  static Gradients forward(AutogradContext* context, at::TensorList inputs, const RopeCall* call) {
    const RopeAngles& angles = call->angles;
    const Results results = dispatch_rope(call->turns_back, inputs, angles);
    context->save_for_backward({angles.pos_ids.value_or(Tensor()), angles.sin, angles.cos});
    save_options(context, call->turns_back, angles.algo, angles.rotary_dim);
    context->set_materialize_grads(false);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].requires_grad()) context->mark_non_differentiable({results[i]});
    }
    return {results.begin(), results.end()};
  }

  static Gradients backward(AutogradContext* context, Gradients grads) {
    const auto saved = context->get_saved_variables();
    const auto [turns_back, algo, rotary_dim] = saved_options<bool, int64_t, std::optional<int64_t>>(context);
    const RopeAngles angles{if_defined(saved[0]), saved[1], saved[2], algo, rotary_dim};

    Results arrived;
    std::copy_if(grads.begin(), grads.end(), std::back_inserter(arrived), std::mem_fn(&Tensor::defined));
    if (!arrived.empty()) {
      const Results turned = dispatch_rope(!turns_back, arrived, angles);
      const Tensor* next = turned.begin();
      for (Tensor& grad : grads) {
        if (grad.defined()) grad = *next++;
      }
    }
    grads.emplace_back();
    return grads;
  }
};

Results record_rope(const RopeCall& call) {
  if (call.angles.sin.requires_grad() || call.angles.cos.requires_grad()) {
    check_rope(call);
    return rope_formula(call);
  }
  Results inputs;
  for (const Argument& input : call.inputs) inputs.push_back(input.tensor);
  const Gradients results = RopeNode::apply(at::TensorList(inputs), &call);
  return {results.begin(), results.end()};
}

}  // namespace infini
