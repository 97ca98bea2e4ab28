// One call of a RoPE operator. They differ only in how many tensors they turn, and which way.
#pragma once

#include <optional>

#include "binding/checks.h"
#include "binding/operator.h"
#include "ops/rope/params.h"

namespace infini {

// The arguments that follow the tensors to be turned.
struct RopeAngles {
  std::optional<Tensor> pos_ids;
  Tensor sin;
  Tensor cos;
  int64_t algo;
  std::optional<int64_t> rotary_dim;
};

struct RopeCall {
  const char* op;
  bool turns_back;  // as a backward does
  Arguments inputs;
  Arguments outs;  // one for each input, or none yet
  RopeAngles angles;
};

// The members of an operator (see binding/operator.h).
OutputSpecs check_rope(const RopeCall& call);
void run_rope(const RopeCall& call);
Results rope_formula(const RopeCall& call);
Results record_rope(const RopeCall& call);

// For an operator that does more than rotate. These are the first stages of check_rope, in their order.
void check_rope_options(const RopeCall& call);
void check_rope_dtypes(const RopeCall& call);
void check_rope_shapes(const RopeCall& call);
Arguments angle_arguments(const RopeAngles& angles);
Angles describe_angles(const RopeAngles& angles, bool turns_back);

// Calls whichever operator takes that many tensors.
Results dispatch_rope(bool turns_back, at::TensorList inputs, const RopeAngles& angles);

}  // namespace infini
