// swiglu and silu_and_mul: schemas and validation.
#include "binding/checks.h"
#include "binding/define.h"
#include "binding/map.h"
#include "ops/gated/functors.h"

namespace infini {
namespace {

constexpr const char* kSwiGLU = "swiglu";
constexpr const char* kSiluAndMul = "silu_and_mul";

Outputs check_swiglu(at::TensorList outs, const at::Tensor& up_tensor, const at::Tensor& gate_tensor) {
  const Checks check{kSwiGLU};
  const Argument up{"up", up_tensor};
  Arguments all{up, {"gate", gate_tensor}};
  if (!outs.empty()) all.push_back({"out", outs[0]});

  check.same_device(all);
  check.floating(up);
  for (const Argument& argument : all) check.same_dtype(argument, up);
  for (const Argument& argument : all) check.same_shape(argument, up);
  if (outs.empty()) return {new_output(up_tensor)};

  check.no_self_overlap(all.back());
  check.apart_or_in_place(all.back(), up);
  check.apart_or_in_place(all.back(), all[1]);
  return {};
}

void run_swiglu(at::TensorList outs, const at::Tensor& up, const at::Tensor& gate) {
  map_tensors(kSwiGLU, SwiGLU{}, outs[0], up, gate);
}

struct Halves {
  at::Tensor gate;
  at::Tensor up;
};

Halves halves_of(const at::Tensor& gate_up) {
  const c10::SymInt width = gate_up.sym_size(-1) / 2;
  return {gate_up.narrow_symint(-1, 0, width), gate_up.narrow_symint(-1, width, width)};
}

Outputs check_silu_and_mul(at::TensorList outs, const at::Tensor& gate_up) {
  const Checks check{kSiluAndMul};
  const Argument packed{"gate_up", gate_up};
  Arguments all{packed};
  if (!outs.empty()) all.push_back({"out", outs[0]});

  check.same_device(all);
  check.floating(packed);
  for (const Argument& argument : all) check.same_dtype(argument, packed);
  if (gate_up.dim() == 0 || !holds((gate_up.sym_size(-1) % 2).sym_eq(0))) {
    fail(check.op, Status::kBadTensorShape, "gate_up must be [..., 2n], got ", gate_up.sym_sizes());
  }
  c10::SymDimVector sizes(gate_up.sym_sizes());
  sizes.back() = sizes.back() / 2;
  if (outs.empty()) return {new_output(gate_up, sizes)};

  const Argument& out = all.back();
  check.shape(out, sizes, "half of gate_up");
  check.no_self_overlap(out);
  const Halves halves = halves_of(gate_up);
  check.apart_or_in_place(out, {"the first half of gate_up", halves.gate});
  check.apart_or_in_place(out, {"the second half of gate_up", halves.up});
  return {};
}

void run_silu_and_mul(at::TensorList outs, const at::Tensor& gate_up) {
  const Halves halves = halves_of(gate_up);
  map_tensors(kSiluAndMul, SwiGLU{}, outs[0], halves.up, halves.gate);
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_operator<1, check_swiglu, run_swiglu>(library, {kSwiGLU, {"out"}, "Tensor up, Tensor gate"});
  define_operator<1, check_silu_and_mul, run_silu_and_mul>(library, {kSiluAndMul, {"out"}, "Tensor gate_up"});
}

}  // namespace
}  // namespace infini
