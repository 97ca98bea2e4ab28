// A call of either RMSNorm, or of their backward passes, and what can be done with one.
#pragma once

#include "binding/checks.h"
#include "binding/operator.h"
#include "ops/norm/arithmetic.h"

namespace infini {

// Gives the normed rows, and with a residual also the sum.
struct NormCall {
  const char* op;
  const Tensor& x;
  const Tensor* residual;
  const Tensor& weight;
  NormOptions options;
};

// Gives the gradients of x, of the residual if kept apart, and of the weight, which is empty unless it
// learns.
struct NormBackwardCall {
  const char* op;
  bool keeps_residual_apart;  // because it is float32, and x is not
  const Tensor& grad;
  const Tensor& sum;  // what was normalised
  const Tensor& weight;
  const OptionalTensor& grad_sum;
  NormOptions options;
  bool weight_learns;
};

void check_norm_options(const Checks& check, NormOptions options);
void check_weight_shape(const Checks& check, const Argument& weight, const Argument& x);
NormWeight describe_weight(const Tensor& weight, const Tensor& x);

OutputSpecs check_call(at::TensorList outs, const NormCall& call);
OutputSpecs check_call(at::TensorList outs, const NormBackwardCall& call);

void run_call(at::TensorList outs, const NormCall& call);
void run_call(at::TensorList outs, const NormBackwardCall& call);

Results formula_of(const NormCall& call);
Results formula_of(const NormBackwardCall& call);

// These go through the dispatcher, to the operator that fits the call.
Results dispatch_norm(const NormCall& call);
Results dispatch_norm(const NormBackwardCall& call);

Results record_norm(const NormCall& call);

}  // namespace infini
