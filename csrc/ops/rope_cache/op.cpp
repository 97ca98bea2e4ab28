// The operator rope_and_cache_, and the form that writes to no argument, which graphs use.
#include "binding/define.h"
#include "ops/rope_cache/call.h"

namespace infini {
namespace {

void validate(const RopeCacheCall& call) { check_rope_cache(call, /*writes_arguments=*/true); }

void in_place(const RopeCacheCall& call) {
  validate(call);
  run_rope_cache(call, {call.q, call.k, call.k_cache, call.v_cache});
}

// The rows of tokens that store nothing are undefined.
Written staged(const RopeCacheCall& call) {
  check_rope_cache(call, /*writes_arguments=*/false);
  const Written written{call.q.clone(at::MemoryFormat::Contiguous),
                        call.k.clone(at::MemoryFormat::Contiguous), call.k_cache.new_empty(call.k.sizes()),
                        call.v_cache.new_empty(call.v.sizes())};
  run_rope_cache(call, written);
  return written;
}

template <auto kFunction>
auto with_call(const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& pos_ids,
               const Tensor& sin, const Tensor& cos, const Tensor& k_cache, const Tensor& v_cache,
               const Tensor& slots, int64_t algo, std::optional<int64_t> rotary_dim,
               const OptionalTensor& q_weight, const OptionalTensor& k_weight, double eps,
               double weight_offset, const OptionalTensor& k_scale, const OptionalTensor& v_scale) {
  return kFunction({q,
                    k,
                    v,
                    {pos_ids, sin, cos, algo, rotary_dim},
                    k_cache,
                    v_cache,
                    slots,
                    q_weight,
                    k_weight,
                    {eps, weight_offset},
                    k_scale,
                    v_scale});
}

std::string arguments(bool are_written) {
  const auto written = [&](char alias) {
    return are_written ? c10::str("Tensor(", alias, "!) ") : "Tensor ";
  };
  return written('a') + "q, " + written('b') +
         "k, Tensor v, Tensor? pos_ids, Tensor sin_table, Tensor cos_table, " + written('c') + "k_cache, " +
         written('d') +
         "v_cache, Tensor slots, int algo=1, int? rotary_dim=None, Tensor? q_weight=None, Tensor? "
         "k_weight=None, "
         "float eps=1e-06, float weight_offset=0.0, Tensor? k_scale=None, Tensor? v_scale=None";
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(infini, library) {
  using torch::CppFunction;
  const std::string reading = "(" + arguments(/*are_written=*/false) + ") -> ";
  define_writing(library, kRopeAndCache, arguments(/*are_written=*/true), CppFunction(&with_call<in_place>));
  define(library, "_check_rope_and_cache", reading + "()", c10::DispatchKey::CompositeImplicitAutograd,
         CppFunction(&with_call<validate>));
  define(library, "_rope_and_stage", reading + "(Tensor, Tensor, Tensor, Tensor)", kEveryDevice,
         CppFunction(&with_call<staged>));
  refuse_gradients(library, "_rope_and_stage");
}

}  // namespace infini
