// From a valid RoPE call to its kernel.
#include "binding/device.h"
#include "binding/rows.h"
#include "ops/rope/call.h"
#include "ops/rope/positions.h"

namespace infini {
namespace {

RopeTensor describe_tensor(const at::Tensor& out, const at::Tensor& in) {
  return {{out.mutable_data_ptr(), step_of(out, -2), out.stride(-1)},
          {input_data(in), step_of(in, -2), in.stride(-1)},
          in.size(-2)};
}

RopeParams describe_call(const RopeCall& call) {
  const at::Tensor &q = call.inputs.front().tensor, &q_out = call.outs.front().tensor;
  const at::Tensor &k = call.inputs.back().tensor, &k_out = call.outs.back().tensor;
  const at::Tensor &sin = call.angles.sin, &cos = call.angles.cos;

  RopeParams params{dtype_of(q), dtype_of(sin), static_cast<Pairing>(call.angles.algo)};
  Rotation& rotation = params.rotation;
  rotation.q = describe_tensor(q_out, q);
  rotation.k = describe_tensor(k_out, k);
  if (call.inputs.size() == 1) rotation.k.heads = 0;
  rotation.channels = q.size(-1);
  rotation.angles = describe_angles(call.angles, call.turns_back);

  params.tokens.dims = {{q.size(-3), {}}, {q.dim() == 4 ? q.size(0) : 1, {}}};
  const auto add = [&](RopeOperand operand, const at::Tensor& tensor, int64_t inner_dims) {
    add_side(params.tokens, operand, tensor, tensor.dim() - inner_dims);
  };
  add(kQOut, q_out, 2), add(kQIn, q, 2), add(kKOut, k_out, 2), add(kKIn, k, 2);
  if (call.angles.pos_ids) {
    add(kPosition, *call.angles.pos_ids, 0);
  } else {
    add(kSin, sin, 1), add(kCos, cos, 1);
  }
  params.tokens.simplify();
  return params;
}

}  // namespace

Angles describe_angles(const RopeAngles& angles, bool turns_back) {
  const auto describe_table = [&](const at::Tensor& table) {
    return RopeTable{table.const_data_ptr(), angles.pos_ids ? step_of(table, 0) : 0, table.stride(-1)};
  };
  return {describe_table(angles.sin),
          describe_table(angles.cos),
          angles.pos_ids ? integers_of(*angles.pos_ids) : Integers{},
          angles.pos_ids ? angles.sin.size(0) : 1,
          angles.sin.size(-1),
          turns_back ? -1.0f : 1.0f};
}

void run_rope(const RopeCall& call) {
  const at::Tensor& x = call.inputs.front().tensor;
  if (x.numel() == 0 && call.inputs.back().tensor.numel() == 0) return;
  if (call.angles.pos_ids) check_positions(call.op, *call.angles.pos_ids, call.angles.sin.size(0));
  run_on(call.op, x.device(), describe_call(call));
}

}  // namespace infini
