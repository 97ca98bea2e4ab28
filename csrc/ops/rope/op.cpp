// The RoPE operators and their schemas.
#include "binding/autocast.h"
#include "binding/define.h"
#include "ops/rope/call.h"

namespace infini {
namespace {

using PosIds = const std::optional<Tensor>&;
using RotaryDim = std::optional<int64_t>;

// `Heads` is one `const Tensor&` for rope and two for rope_qk.
template <bool kBack, class Result, class... Heads>
struct RopeOp : Signature<Result, Heads..., PosIds, const Tensor&, const Tensor&, int64_t, RotaryDim> {
  static constexpr bool kIsPair = sizeof...(Heads) == 2;
  static constexpr const char* kName =
      kBack ? (kIsPair ? "_rope_qk_backward" : "_rope_backward") : (kIsPair ? "rope_qk" : "rope");

  static RopeCall describe(at::TensorList outs, at::TensorList inputs, RopeAngles angles) {
    const Checks check{kName};
    if (!kIsPair)
      return {kName, kBack, {{"x", inputs[0]}}, check.name_outs(outs, {"out"}), std::move(angles)};
    return {kName,
            kBack,
            {{"q", inputs[0]}, {"k", inputs[1]}},
            check.name_outs(outs, {"q_out", "k_out"}),
            std::move(angles)};
  }

  template <class... Angles>
  static OutputSpecs check(at::TensorList outs, Heads... heads, const Angles&... angles) {
    return check_rope(describe(outs, {heads...}, {angles...}));
  }

  template <class... Angles>
  static void run(at::TensorList outs, Heads... heads, const Angles&... angles) {
    run_rope(describe(outs, {heads...}, {angles...}));
  }

  template <class... Angles>
  static Result formula(Heads... heads, const Angles&... angles) {
    return as_result<Result>(rope_formula(describe({}, {heads...}, {angles...})));
  }

  static Result record(Heads... heads, PosIds pos_ids, const Tensor& sin, const Tensor& cos, int64_t algo,
                       RotaryDim rotary_dim) {
    return as_result<Result>(record_rope(describe({}, {heads...}, {pos_ids, sin, cos, algo, rotary_dim})));
  }

  static Result autocast(Heads... heads, PosIds pos_ids, const Tensor& sin, const Tensor& cos, int64_t algo,
                         RotaryDim rotary_dim) {
    Results inputs{heads...};
    if (kIsPair) std::tie(inputs[0], inputs[1]) = promoted(inputs[0], inputs[1]);
    // Tables that passed through an autocast operator are narrow, whatever the heads are.
    const auto [same_sin, same_cos] = promoted(usable_beside(sin, inputs[0]), usable_beside(cos, inputs[0]));
    return as_result<Result>(dispatch_rope(kBack, inputs, {pos_ids, same_sin, same_cos, algo, rotary_dim}));
  }
};

template <bool kBack>
using RopeOne = RopeOp<kBack, Tensor, const Tensor&>;
template <bool kBack>
using RopeTwo = RopeOp<kBack, TensorPair, const Tensor&, const Tensor&>;

template <bool kBack>
Results dispatch(at::TensorList inputs, const RopeAngles& a) {
  if (inputs.size() == 1)
    return {call<RopeOne<kBack>>(inputs[0], a.pos_ids, a.sin, a.cos, a.algo, a.rotary_dim)};
  auto [q, k] = call<RopeTwo<kBack>>(inputs[0], inputs[1], a.pos_ids, a.sin, a.cos, a.algo, a.rotary_dim);
  return {std::move(q), std::move(k)};
}

}  // namespace

Results dispatch_rope(bool turns_back, at::TensorList inputs, const RopeAngles& angles) {
  return turns_back ? dispatch<true>(inputs, angles) : dispatch<false>(inputs, angles);
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  const std::string angles =
      "Tensor? pos_ids, Tensor sin_table, Tensor cos_table, int algo=1, int? rotary_dim=None";
  define_operator<RopeOne<false>>(library, "Tensor x, " + angles, {"out"});
  define_operator<RopeOne<true>>(library, "Tensor x, " + angles);
  define_operator<RopeTwo<false>>(library, "Tensor q, Tensor k, " + angles, {"q_out", "k_out"});
  define_operator<RopeTwo<true>>(library, "Tensor q, Tensor k, " + angles);
}

}  // namespace infini
