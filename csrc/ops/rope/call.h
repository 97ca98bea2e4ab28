#pragma once

#include <optional>

#include "binding/checks.h"
#include "binding/tensors.h"

namespace infini {

// One call of rope or rope_qk, which differ only in how many tensors they turn.
struct RopeCall {
  const char* op;
  Arguments inputs;
  Arguments outs;  // one for each input, or none yet
  const std::optional<at::Tensor>& pos_ids;
  Argument sin;
  Argument cos;
  int64_t algo;
  std::optional<int64_t> rotary_dim;

  // What all heads share, and no output may touch.
  Arguments angles() const {
    Arguments angles{sin, cos};
    if (pos_ids) angles.push_back({"pos_ids", *pos_ids});
    return angles;
  }
};

// The two steps of an operator (see binding/define.h).
Outputs check_rope(const RopeCall& call);
void run_rope(const RopeCall& call);

}  // namespace infini
