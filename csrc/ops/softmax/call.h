// A call of either softmax, or of their backward passes, and what can be done with one.
#pragma once

#include <optional>

#include "binding/operator.h"
#include "ops/softmax/arithmetic.h"

namespace infini {

struct SoftmaxOptions {
  bool is_causal;
  double scale;
  std::optional<int64_t> window{};
  std::optional<double> softcap{};

  // A cap beyond the bounds would overflow the arithmetic, and already flattens every score or none.
  Scaling scaling_of(const Tensor& scores, bool is_biased = false) const {
    const double bound = scores.dtype() == at::kDouble ? 1e300 : 1e30;
    return {scale, softcap ? std::clamp(*softcap, 1 / bound, bound) : 0, is_biased};
  }
};

struct SoftmaxCall {
  const char* op;
  const Tensor& x;
  const OptionalTensor& mask;
  const OptionalTensor& sinks;
  SoftmaxOptions options;
  bool gives_sink_shares = false;  // as a second output, with one for each row

  bool is_plain() const {
    return options.is_causal && !mask && !sinks && !options.window && !options.softcap;
  }

  Scaling scaling() const { return options.scaling_of(x, mask && mask->is_floating_point()); }
};

// The backward of a plain call gives x's gradient alone. The other also gives each row's sum of y * grad.
struct SoftmaxBackwardCall {
  bool is_plain;
  Tensor grad;
  Tensor y;
  OptionalTensor x;  // with a softcap
  SoftmaxOptions options;
  const char* op = nullptr;  // dispatch_softmax chooses it
};

OutputSpecs check_call(at::TensorList outs, const SoftmaxCall& call);
OutputSpecs check_call(at::TensorList outs, const SoftmaxBackwardCall& call);

void run_call(at::TensorList outs, const SoftmaxCall& call);
void run_call(at::TensorList outs, const SoftmaxBackwardCall& call);

// Where a call has one output, the second result of these and of dispatch_softmax means nothing.
Results formula_of(const SoftmaxCall& call);
Results formula_of(const SoftmaxBackwardCall& call);

// These go through the dispatcher, to the operator that fits the call.
TensorPair dispatch_softmax(const SoftmaxCall& call);
TensorPair dispatch_softmax(const SoftmaxBackwardCall& call);

Tensor record_softmax(SoftmaxCall call);

}  // namespace infini
