// The rules for the tensors of a gated activation.
#pragma once

#include "binding/checks.h"
#include "binding/operator.h"

namespace infini {

struct Halves {
  Tensor gate;
  Tensor up;
};

inline Halves halves_of(const Tensor& gate_up) {
  const c10::SymInt width = gate_up.sym_size(-1) / 2;
  return {gate_up.narrow_symint(-1, 0, width), gate_up.narrow_symint(-1, width, width)};
}

inline OutputSpec check_separate(const Checks& check, at::TensorList outs, const Tensor& up,
                                 const Tensor& gate) {
  const Arguments inputs{{"up", up}, {"gate", gate}}, named_outs = check.name_outs(outs, {"out"});
  check.alike(joined(inputs, named_outs));
  for (const Argument& out : named_outs) check.writable(out, inputs);
  return up;
}

// `halves` are the arguments that must have the shape of one half of gate_up. Returns that shape.
inline OutputSpec check_halves(const Checks& check, const Tensor& gate_up, const Arguments& halves) {
  const Arguments all = joined({{"gate_up", gate_up}}, halves);
  check.same_device(all);
  check.same_floating_dtype(all);
  if (gate_up.dim() == 0 || !holds((gate_up.sym_size(-1) % 2).sym_eq(0))) {
    fail(check.op, Status::kBadTensorShape, "gate_up must be [..., 2n], got ", gate_up.sym_sizes());
  }
  OutputSpec half(gate_up);
  half.sizes.back() = half.sizes.back() / 2;
  for (const Argument& argument : halves) check.shape(argument, half.sizes, "half of gate_up");
  return half;
}

inline OutputSpec check_packed(const Checks& check, at::TensorList outs, const Tensor& gate_up) {
  const Arguments named_outs = check.name_outs(outs, {"out"});
  const OutputSpec half = check_halves(check, gate_up, named_outs);
  for (const Argument& out : named_outs) {
    const auto [gate, up] = halves_of(gate_up);
    check.writable(out, {{"the first half of gate_up", gate}, {"the second half of gate_up", up}});
  }
  return half;
}

}  // namespace infini
