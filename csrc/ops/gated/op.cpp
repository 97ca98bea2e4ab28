// The gated activations: schemas, validation, and the way to the kernels.
#include "ops/gated/op.h"

#include "binding/checks.h"
#include "binding/define.h"
#include "binding/map.h"
#include "ops/gated/functors.h"

namespace infini {
namespace {

// `halves` are the arguments that must have the shape of one half of gate_up. Returns that shape.
OutputSpec check_packed(const Checks& check, const Argument& gate_up, const Arguments& halves) {
  const Arguments all = joined({gate_up}, halves);
  check.same_device(all);
  check.same_floating_dtype(all);
  const Tensor& packed = gate_up.tensor;
  if (packed.dim() == 0 || !holds((packed.sym_size(-1) % 2).sym_eq(0))) {
    fail(check.op, Status::kBadTensorShape, "gate_up must be [..., 2n], got ", packed.sym_sizes());
  }
  OutputSpec half(packed);
  half.sizes.back() = half.sizes.back() / 2;
  for (const Argument& argument : halves) check.shape(argument, half.sizes, "half of gate_up");
  return half;
}

}  // namespace

OutputSpecs SwiGLUOp::check(at::TensorList outs, const Tensor& up, const Tensor& gate) {
  const Checks check{kName};
  const Arguments inputs{{"up", up}, {"gate", gate}}, named_outs = name_outs(outs, {"out"});
  check.alike(joined(inputs, named_outs));
  for (const Argument& out : named_outs) check.writable(out, inputs);
  return {up};
}

void SwiGLUOp::run(at::TensorList outs, const Tensor& up, const Tensor& gate) {
  map_tensors(kName, SwiGLU{}, outs[0], up, gate);
}

OutputSpecs SwiGLUBackwardOp::check(at::TensorList, const Tensor& grad, const Tensor& up,
                                    const Tensor& gate) {
  Checks{kName}.alike({{"up", up}, {"gate", gate}, {"grad", grad}});
  return {up, gate};
}

void SwiGLUBackwardOp::run(at::TensorList outs, const Tensor& grad, const Tensor& up, const Tensor& gate) {
  map_tensors(kName, SwiGLUBackward{}, outs[0], outs[1], grad, up, gate);
}

OutputSpecs SiluAndMulOp::check(at::TensorList outs, const Tensor& gate_up) {
  const Checks check{kName};
  const Arguments named_outs = name_outs(outs, {"out"});
  const OutputSpec half = check_packed(check, {"gate_up", gate_up}, named_outs);
  for (const Argument& out : named_outs) {
    const auto [gate, up] = halves_of(gate_up);
    check.writable(out, {{"the first half of gate_up", gate}, {"the second half of gate_up", up}});
  }
  return {half};
}

void SiluAndMulOp::run(at::TensorList outs, const Tensor& gate_up) {
  const auto [gate, up] = halves_of(gate_up);
  map_tensors(kName, SwiGLU{}, outs[0], up, gate);
}

OutputSpecs SiluAndMulBackwardOp::check(at::TensorList, const Tensor& grad, const Tensor& gate_up) {
  check_packed({kName}, {"gate_up", gate_up}, {{"grad", grad}});
  return {gate_up};
}

void SiluAndMulBackwardOp::run(at::TensorList outs, const Tensor& grad, const Tensor& gate_up) {
  const auto [gate, up] = halves_of(gate_up);
  const auto [grad_gate, grad_up] = halves_of(outs[0]);
  map_tensors(kName, SwiGLUBackward{}, grad_up, grad_gate, grad, up, gate);
}

Tensor SwiGLUOp::autocast(const Tensor& up, const Tensor& gate) {
  const auto [same_up, same_gate] = promoted(up, gate);
  return call<SwiGLUOp>(same_up, same_gate);
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_operator<SwiGLUOp>(library, "Tensor up, Tensor gate", {"out"});
  define_operator<SwiGLUBackwardOp>(library, "Tensor grad, Tensor up, Tensor gate");
  define_operator<SiluAndMulOp>(library, "Tensor gate_up", {"out"});
  define_operator<SiluAndMulBackwardOp>(library, "Tensor grad, Tensor gate_up");
}

}  // namespace infini
