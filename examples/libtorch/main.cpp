// Calls RoPE, causal softmax and SwiGLU through the dispatcher, and compares each with its formula in
// float64.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <iostream>

using at::Tensor;

// Arguments that are left out get the schema's defaults, so this call outlasts new options.
Tensor call(const std::string& name, torch::jit::Stack arguments) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("infini::" + name).c_str(), "");
  op.schema().checkAndNormalizeInputs(arguments);
  op.callBoxed(arguments);
  return arguments.front().toTensor();
}

bool agrees(const char* name, const Tensor& actual, const Tensor& expected) {
  const bool is_right = at::allclose(actual.to(at::kDouble), expected, /*rtol=*/2e-5, /*atol=*/1e-6);
  std::cout << name << " on " << actual.device() << (is_right ? ": ok\n" : ": WRONG\n");
  return is_right;
}

bool run_on(at::Device device) {
  constexpr int64_t kTokens = 16, kHeads = 4, kDim = 64;
  const auto options = at::TensorOptions(device);

  const Tensor q = at::randn({kTokens, kHeads, kDim}, options),
               angles = 100 * at::rand({kTokens, kDim / 2}, options);
  const Tensor positions = at::arange(kTokens, options.dtype(at::kLong));
  const Tensor rotated = call("rope", {q, positions, angles.sin(), angles.cos()});
  const auto halves = q.to(at::kDouble).chunk(2, -1);
  const Tensor sin = angles.sin().unsqueeze(1), cos = angles.cos().unsqueeze(1);
  bool is_right = agrees("rope", rotated,
                         at::cat({halves[0] * cos - halves[1] * sin, halves[0] * sin + halves[1] * cos}, -1));

  const Tensor scores = rotated.transpose(0, 1).matmul(rotated.permute({1, 2, 0}));
  const Tensor ahead = at::ones({kTokens, kTokens}, options.dtype(at::kBool)).triu(1);
  is_right &= agrees("causal_softmax", call("causal_softmax", {scores, 0.125}),
                     (scores.to(at::kDouble) / 8).masked_fill(ahead, -INFINITY).softmax(-1));

  const Tensor up = at::randn({kTokens, 256}, options), gate = at::randn_like(up);
  return agrees("swiglu", call("swiglu", {up, gate}), up * at::silu(gate.to(at::kDouble))) && is_right;
}

int main(int argc, char** argv) {
  at::manual_seed(0);
  return run_on(at::Device(argc > 1 ? argv[1] : "cpu")) ? 0 : 1;  // or "cuda"
}
