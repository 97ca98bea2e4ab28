// The rules that a call of rope_and_cache_ must meet.
#include "ops/rope_cache/call.h"

namespace infini {
namespace {

constexpr Checks check{kRopeAndCache};

Arguments given(std::initializer_list<std::pair<const char*, const OptionalTensor&>> optional) {
  Arguments arguments;
  for (const auto& [name, tensor] : optional) {
    if (tensor) arguments.push_back({name, *tensor});
  }
  return arguments;
}

void check_cache_dtype(const Argument& cache, const Argument& q, const char* scale_name,
                       const OptionalTensor& scale) {
  if (cache.tensor.dtype() == at::kFloat8_e4m3fn) return;
  if (cache.tensor.dtype() != q.tensor.dtype()) {
    fail(check.op, Status::kBadTensorDtype, cache.name, " must be float8_e4m3fn or have the dtype of q, ",
         dtype_name(q.tensor), ", got ", dtype_name(cache.tensor));
  }
  if (scale)
    fail(check.op, Status::kBadParam, scale_name, " must be None unless ", cache.name,
         " is float8_e4m3fn, got one for ", dtype_name(cache.tensor));
}

void check_cache_shapes(const RopeCacheCall& call) {
  const c10::SymInt tokens = call.q.sym_size(0), heads = call.k.sym_size(1);
  if (call.v.dim() != 3 || !same_sizes(call.v.sym_sizes().slice(0, 2), {tokens, heads})) {
    fail(check.op, Status::kBadTensorShape, "v must have the shape of k apart from the last dimension, ",
         call.k.sym_sizes(), ", got ", call.v.sym_sizes());
  }
  if (call.k_cache.dim() != 4 ||
      !same_sizes(call.k_cache.sym_sizes().slice(2), call.k.sym_sizes().slice(1))) {
    fail(check.op, Status::kBadTensorShape, "k_cache must be [pages, page_size, ", heads, ", ",
         call.k.sym_size(2), "], got ", call.k_cache.sym_sizes());
  }
  check.shape({"v_cache", call.v_cache},
              {call.k_cache.sym_size(0), call.k_cache.sym_size(1), heads, call.v.sym_size(2)},
              "k_cache with the last dimension of v");
  check.shape({"slots", call.slots}, {tokens}, "the tokens");
}

}  // namespace

void check_rope_cache(const RopeCacheCall& call, bool writes_arguments) {
  const Argument q{"q", call.q}, k{"k", call.k}, v{"v", call.v}, k_cache{"k_cache", call.k_cache},
      v_cache{"v_cache", call.v_cache};
  const RopeCall rope{check.op, /*turns_back=*/false, {q, k}, {}, call.angles};
  const Arguments weights = given({{"q_weight", call.q_weight}, {"k_weight", call.k_weight}});
  const Arguments scales = given({{"k_scale", call.k_scale}, {"v_scale", call.v_scale}});
  constexpr size_t kWritten = 4;
  Arguments all{q, k, k_cache, v_cache, v, {"slots", call.slots}};
  for (const Arguments& more : {angle_arguments(call.angles), weights, scales}) all.append(more);

  check_rope_options(rope);
  check_norm_options(check, call.norm);
  check.same_device(all);

  check_rope_dtypes(rope);
  check.same_dtype(v, q);
  check_cache_dtype(k_cache, q, "k_scale", call.k_scale);
  check_cache_dtype(v_cache, q, "v_scale", call.v_scale);
  if (call.slots.dtype() != at::kInt && call.slots.dtype() != at::kLong) {
    fail(check.op, Status::kBadTensorDtype, "slots must be int32 or int64, got ", dtype_name(call.slots));
  }
  for (const Argument& weight : weights) check.same_dtype_or_float32(weight, q);
  for (const auto& [name, scale] : scales) {
    if (scale.dtype() != at::kFloat)
      fail(check.op, Status::kBadTensorDtype, name, " must be float32, got ", dtype_name(scale));
  }

  if (call.q.dim() != 3)
    fail(check.op, Status::kBadTensorShape, "q must be [tokens, heads, dim], got ", call.q.sym_sizes());
  check_rope_shapes(rope);
  check_cache_shapes(call);
  for (const Argument& weight : weights) check_weight_shape(check, weight, q);
  for (const Argument& scale : scales) check.shape(scale, {}, "a scalar");

  for (size_t written = 0; writes_arguments && written < kWritten; ++written) {
    check.writable(all[written], {});
    for (size_t other = written + 1; other < all.size(); ++other) check.apart(all[written], all[other]);
  }
}

}  // namespace infini
