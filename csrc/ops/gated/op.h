// The gated activations as operators (see binding/operator.h).
#pragma once

#include "binding/operator.h"

namespace infini {

// (up, gate)
struct SwiGLUOp : Signature<Tensor, const Tensor&, const Tensor&> {
  static constexpr const char* kName = "swiglu";
  static Check check;
  static Run run;
  static Call formula, record, autocast;
};

// (grad, up, gate) -> (grad_up, grad_gate)
struct SwiGLUBackwardOp : Signature<TensorPair, const Tensor&, const Tensor&, const Tensor&> {
  static constexpr const char* kName = "_swiglu_backward";
  static Check check;
  static Run run;
  static Call formula;
};

// (gate_up)
struct SiluAndMulOp : Signature<Tensor, const Tensor&> {
  static constexpr const char* kName = "silu_and_mul";
  static Check check;
  static Run run;
  static Call formula, record;
};

// (grad, gate_up)
struct SiluAndMulBackwardOp : Signature<Tensor, const Tensor&, const Tensor&> {
  static constexpr const char* kName = "_silu_and_mul_backward";
  static Check check;
  static Run run;
  static Call formula;
};

struct Halves {
  Tensor gate;
  Tensor up;
};

inline Halves halves_of(const Tensor& gate_up) {
  const c10::SymInt width = gate_up.sym_size(-1) / 2;
  return {gate_up.narrow_symint(-1, 0, width), gate_up.narrow_symint(-1, width, width)};
}

}  // namespace infini
