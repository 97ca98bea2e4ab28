// The rules that a RoPE call must meet.
#include "ops/rope/call.h"

namespace infini {
namespace {

void check_head_shapes(const RopeCall& call) {
  const auto& [name, x] = call.inputs.front();
  if (x.dim() != 3 && x.dim() != 4) {
    fail(call.op, Status::kBadTensorShape, name,
         " must be [seq, heads, dim] or [batch, seq, heads, dim], got ", x.sym_sizes());
  }
  if (call.inputs.size() == 2) {
    const at::Tensor& k = call.inputs.back().tensor;
    c10::SymDimVector expected(x.sym_sizes());
    if (k.dim() == x.dim()) expected[x.dim() - 2] = k.sym_size(-2);
    Checks{call.op}.shape(call.inputs.back(), expected, "q apart from the number of heads");
  }
  if (call.angles.rotary_dim && !holds(x.sym_size(-1).sym_ge(*call.angles.rotary_dim))) {
    fail(call.op, Status::kBadParam, "rotary_dim must be at most the last dimension of ", name, ", ",
         x.sym_size(-1), ", got ", *call.angles.rotary_dim);
  }
  if (!call.angles.rotary_dim && !holds((x.sym_size(-1) % 2).sym_eq(0))) {
    fail(call.op, Status::kBadTensorShape, name,
         " must have an even last dimension unless rotary_dim is given, got ", x.sym_sizes());
  }
  for (size_t i = 0; i < call.outs.size(); ++i) Checks{call.op}.same_shape(call.outs[i], call.inputs[i]);
}

void check_angle_shapes(const RopeCall& call) {
  const at::Tensor &x = call.inputs.front().tensor, &sin = call.angles.sin;
  const c10::SymInt seq = x.sym_size(-3), batch = x.dim() == 4 ? x.sym_size(0) : 1;
  const c10::SymInt pairs =
      (call.angles.rotary_dim ? c10::SymInt(*call.angles.rotary_dim) : x.sym_size(-1)) / 2;
  const auto is_per_token = [&](c10::SymIntArrayRef sizes) {
    if (sizes.empty() || sizes.size() > 2 || !holds(sizes.back().sym_eq(seq))) return false;
    return sizes.size() == 1 || holds(sizes[0].sym_eq(1) | sizes[0].sym_eq(batch));
  };
  const auto per_token_forms = [&](const std::string& rest) {
    return c10::str("[seq", rest, "], [1, seq", rest, "] or [batch, seq", rest, "] with batch = ", batch,
                    " and seq = ", seq);
  };

  const bool has_pairs = sin.dim() >= 2 && holds(sin.sym_size(-1).sym_eq(pairs));
  if (call.angles.pos_ids) {
    if (!is_per_token(call.angles.pos_ids->sym_sizes())) {
      fail(call.op, Status::kBadTensorShape, "pos_ids must be ", per_token_forms(""), ", got ",
           call.angles.pos_ids->sym_sizes());
    }
    if (!has_pairs || sin.dim() != 2) {
      fail(call.op, Status::kBadTensorShape, "sin_table must be [length, rotary_dim / 2 = ", pairs, "], got ",
           sin.sym_sizes());
    }
  } else if (!has_pairs || !is_per_token(sin.sym_sizes().slice(0, sin.dim() - 1))) {
    fail(call.op, Status::kBadTensorShape, "without pos_ids, sin_table must be ",
         per_token_forms(c10::str(", ", pairs)), ", got ", sin.sym_sizes());
  }
  Checks{call.op}.same_shape({"cos_table", call.angles.cos}, {"sin_table", call.angles.sin});
}

void check_strides(const RopeCall& call) {
  const Checks check{call.op};
  for (size_t i = 0; i < call.outs.size(); ++i) {
    const Argument& out = call.outs[i];
    check.writable(out, {call.inputs[i]});
    for (const Argument& shared : angle_arguments(call.angles)) check.apart(out, shared);
    if (call.outs.size() == 2) check.apart(out, call.inputs[1 - i]);
  }
  if (call.outs.size() == 2) check.apart(call.outs[0], call.outs[1]);
}

}  // namespace

// What all heads share, and no output may touch.
Arguments angle_arguments(const RopeAngles& angles) {
  Arguments shared{{"sin_table", angles.sin}, {"cos_table", angles.cos}};
  if (angles.pos_ids) shared.push_back({"pos_ids", *angles.pos_ids});
  return shared;
}

void check_rope_options(const RopeCall& call) {
  if (call.angles.algo != 0 && call.angles.algo != 1) {
    fail(call.op, Status::kBadParam, "algo must be 0 (GPT_J) or 1 (GPT_NEOX), got ", call.angles.algo);
  }
  if (call.angles.rotary_dim && (*call.angles.rotary_dim < 0 || *call.angles.rotary_dim % 2 != 0)) {
    fail(call.op, Status::kBadParam, "rotary_dim must be even and not negative, got ",
         *call.angles.rotary_dim);
  }
  Checks{call.op}.same_device(joined(joined(call.inputs, call.outs), angle_arguments(call.angles)));
}

void check_rope_dtypes(const RopeCall& call) {
  const Checks check{call.op};
  const Argument& x = call.inputs.front();
  check.same_floating_dtype(joined(call.inputs, call.outs));
  if (call.angles.pos_ids) check.integer({"pos_ids", *call.angles.pos_ids});
  check.same_dtype_or_float32({"sin_table", call.angles.sin}, x);
  check.same_dtype({"cos_table", call.angles.cos}, {"sin_table", call.angles.sin});
}

void check_rope_shapes(const RopeCall& call) {
  check_head_shapes(call);
  check_angle_shapes(call);
}

OutputSpecs check_rope(const RopeCall& call) {
  check_rope_options(call);
  check_rope_dtypes(call);
  check_rope_shapes(call);
  check_strides(call);

  OutputSpecs outputs;
  for (const Argument& input : call.inputs) outputs.emplace_back(input.tensor);
  return outputs;
}

}  // namespace infini
