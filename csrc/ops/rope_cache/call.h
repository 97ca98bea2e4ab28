// A call of rope_and_cache_.
#pragma once

#include "ops/norm/call.h"
#include "ops/rope/call.h"

namespace infini {

inline constexpr const char* kRopeAndCache = "rope_and_cache_";

struct RopeCacheCall {
  const Tensor &q, &k, &v;
  RopeAngles angles;
  const Tensor &k_cache, &v_cache, &slots;
  const OptionalTensor &q_weight, &k_weight;
  NormOptions norm;
  const OptionalTensor &k_scale, &v_scale;
};

// The call's own q, k and caches, or stand-ins: copies of q and k, and caches with a row for each token.
using Written = std::tuple<Tensor, Tensor, Tensor, Tensor>;

void check_rope_cache(const RopeCacheCall& call, bool writes_arguments);
void run_rope_cache(const RopeCacheCall& call, const Written& written);

}  // namespace infini
