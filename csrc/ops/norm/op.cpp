// The RMSNorm operators and their schemas.
#include "binding/autocast.h"
#include "binding/define.h"
#include "ops/norm/call.h"

namespace infini {
namespace {

template <class Op, class Result, class... Args>
struct NormForward : Described<Op, Result, Args...> {
  static Result record(Args... args) { return as_result<Result>(record_norm(Op::describe(args...))); }

  static Result autocast(Args... args) {
    const NormCall call = Op::describe(args...);
    const Tensor residual = call.residual ? usable_beside(*call.residual, call.x) : Tensor();
    return as_result<Result>(dispatch_norm({call.op, call.x, call.residual ? &residual : nullptr,
                                            usable_beside(call.weight, call.x), call.options}));
  }
};

struct RmsNorm : NormForward<RmsNorm, Tensor, const Tensor&, const Tensor&, double, double> {
  static constexpr const char* kName = "rms_norm";

  static NormCall describe(const Tensor& x, const Tensor& weight, double eps, double weight_offset) {
    return {kName, x, nullptr, weight, {eps, weight_offset}};
  }
};

struct AddRmsNorm
    : NormForward<AddRmsNorm, TensorPair, const Tensor&, const Tensor&, const Tensor&, double, double> {
  static constexpr const char* kName = "add_rms_norm";

  static NormCall describe(const Tensor& x, const Tensor& residual, const Tensor& weight, double eps,
                           double weight_offset) {
    return {kName, x, &residual, weight, {eps, weight_offset}};
  }
};

template <bool kApart>
struct NormBackward
    : Described<NormBackward<kApart>,
                std::conditional_t<kApart, std::tuple<Tensor, Tensor, Tensor>, TensorPair>, const Tensor&,
                const Tensor&, const Tensor&, const OptionalTensor&, double, double, bool> {
  static constexpr const char* kName = kApart ? "_mixed_rms_norm_backward" : "_rms_norm_backward";

  static NormBackwardCall describe(const Tensor& grad, const Tensor& sum, const Tensor& weight,
                                   const OptionalTensor& grad_sum, double eps, double weight_offset,
                                   bool weight_learns) {
    return {kName, kApart, grad, sum, weight, grad_sum, {eps, weight_offset}, weight_learns};
  }
};

template <class Op, class... Args>
Results results_of(const Args&... args) {
  return std::apply([](auto&&... each) { return Results{std::move(each)...}; }, call<Op>(args...));
}

}  // namespace

Results dispatch_norm(const NormCall& c) {
  const auto [eps, weight_offset] = c.options;
  if (c.residual) return results_of<AddRmsNorm>(c.x, *c.residual, c.weight, eps, weight_offset);
  return {call<RmsNorm>(c.x, c.weight, eps, weight_offset)};
}

Results dispatch_norm(const NormBackwardCall& c) {
  const auto through = [&](auto op) {
    return results_of<decltype(op)>(c.grad, c.sum, c.weight, c.grad_sum, c.options.eps,
                                    c.options.weight_offset, c.weight_learns);
  };
  return c.keeps_residual_apart ? through(NormBackward<true>{}) : through(NormBackward<false>{});
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  const std::string options = "Tensor weight, float eps=1e-06, float weight_offset=0.0";
  const std::string backward =
      "Tensor grad, Tensor sum, Tensor weight, Tensor? grad_sum, float eps, float weight_offset, bool "
      "weight_learns";
  define_operator<RmsNorm>(library, "Tensor x, " + options, {"out"});
  define_operator<AddRmsNorm>(library, "Tensor x, Tensor residual, " + options, {"out", "sum_out"});
  define_operator<NormBackward<false>>(library, backward);
  define_operator<NormBackward<true>>(library, backward);
}

}  // namespace infini
