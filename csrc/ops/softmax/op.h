// Causal softmax as operators (see binding/operator.h).
#pragma once

#include "binding/operator.h"

namespace infini {

// (x, scale)
struct CausalSoftmaxOp : Signature<Tensor, const Tensor&, double> {
  static constexpr const char* kName = "causal_softmax";
  static Check check;
  static Run run;
  static Call formula, record;
};

// (grad, y, scale)
struct CausalSoftmaxBackwardOp : Signature<Tensor, const Tensor&, const Tensor&, double> {
  static constexpr const char* kName = "_causal_softmax_backward";
  static Check check;
  static Run run;
  static Call formula;
};

}  // namespace infini
