// The softmax operators and their schemas.
#include "binding/autocast.h"
#include "binding/define.h"
#include "ops/softmax/call.h"

namespace infini {
namespace {

using Window = std::optional<int64_t>;
using Softcap = std::optional<double>;

template <class Op, class... Args>
struct Forward : Described<Op, Tensor, Args...> {
  static Tensor record(Args... args) { return record_softmax(Op::describe(args...)); }

  static Tensor autocast(Args... args) {
    const SoftmaxCall call = Op::describe(args...);
    const auto usable = [&](const OptionalTensor& side) {
      return side ? usable_beside(*side, call.x) : side;
    };
    return std::get<0>(
        dispatch_softmax({call.op, call.x, usable(call.mask), usable(call.sinks), call.options}));
  }
};

struct Causal
    : Forward<Causal, const Tensor&, double, const OptionalTensor&, Window, Softcap, const OptionalTensor&> {
  static constexpr const char* kName = "causal_softmax";
  static constexpr const char* kArguments =
      "Tensor x, float scale=1.0, Tensor? mask=None, int? window=None, float? softcap=None, Tensor? "
      "sinks=None";

  static SoftmaxCall describe(const Tensor& x, double scale, const OptionalTensor& mask, Window window,
                              Softcap softcap, const OptionalTensor& sinks) {
    return {kName, x, mask, sinks, {/*is_causal=*/true, scale, window, softcap}};
  }
};

struct Masked
    : Forward<Masked, const Tensor&, const OptionalTensor&, double, Softcap, const OptionalTensor&> {
  static constexpr const char* kName = "masked_softmax";
  static constexpr const char* kArguments =
      "Tensor x, Tensor? mask, float scale=1.0, float? softcap=None, Tensor? sinks=None";

  static SoftmaxCall describe(const Tensor& x, const OptionalTensor& mask, double scale, Softcap softcap,
                              const OptionalTensor& sinks) {
    return {kName, x, mask, sinks, {/*is_causal=*/false, scale, std::nullopt, softcap}};
  }
};

// The forward pass where the sinks need a gradient.
struct WithSinkShares : Described<WithSinkShares, TensorPair, const Tensor&, const OptionalTensor&,
                                  const OptionalTensor&, bool, double, Window, Softcap> {
  static constexpr const char* kName = "_softmax_with_sink_shares";
  static constexpr const char* kArguments =
      "Tensor x, Tensor? mask, Tensor? sinks, bool is_causal, float scale, int? window, float? softcap";

  static SoftmaxCall describe(const Tensor& x, const OptionalTensor& mask, const OptionalTensor& sinks,
                              bool is_causal, double scale, Window window, Softcap softcap) {
    return {kName, x, mask, sinks, {is_causal, scale, window, softcap}, /*gives_sink_shares=*/true};
  }
};

struct PlainBackward : Described<PlainBackward, Tensor, const Tensor&, const Tensor&, double> {
  static constexpr const char* kName = "_causal_softmax_backward";
  static constexpr const char* kArguments = "Tensor grad, Tensor y, float scale";

  static SoftmaxBackwardCall describe(const Tensor& grad, const Tensor& y, double scale) {
    return {/*is_plain=*/true, grad, y, std::nullopt, {/*is_causal=*/true, scale}, kName};
  }
};

struct GeneralBackward : Described<GeneralBackward, TensorPair, const Tensor&, const Tensor&,
                                   const OptionalTensor&, bool, double, Window, Softcap> {
  static constexpr const char* kName = "_masked_softmax_backward";
  static constexpr const char* kArguments =
      "Tensor grad, Tensor y, Tensor? x, bool is_causal, float scale, int? window, float? softcap";

  static SoftmaxBackwardCall describe(const Tensor& grad, const Tensor& y, const OptionalTensor& x,
                                      bool is_causal, double scale, Window window, Softcap softcap) {
    return {/*is_plain=*/false, grad, y, x, {is_causal, scale, window, softcap}, kName};
  }
};

}  // namespace

TensorPair dispatch_softmax(const SoftmaxCall& c) {
  const auto& [is_causal, scale, window, softcap] = c.options;
  if (c.gives_sink_shares)
    return call<WithSinkShares>(c.x, c.mask, c.sinks, is_causal, scale, window, softcap);
  if (is_causal) return {call<Causal>(c.x, scale, c.mask, window, softcap, c.sinks), Tensor()};
  return {call<Masked>(c.x, c.mask, scale, softcap, c.sinks), Tensor()};
}

TensorPair dispatch_softmax(const SoftmaxBackwardCall& c) {
  const auto& [is_causal, scale, window, softcap] = c.options;
  if (c.is_plain) return {call<PlainBackward>(c.grad, c.y, scale), Tensor()};
  return call<GeneralBackward>(c.grad, c.y, c.x, is_causal, scale, window, softcap);
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_operator<Causal>(library, Causal::kArguments, {"out"});
  define_operator<Masked>(library, Masked::kArguments, {"out"});
  define_operator<WithSinkShares>(library, WithSinkShares::kArguments);
  define_operator<PlainBackward>(library, PlainBackward::kArguments);
  define_operator<GeneralBackward>(library, GeneralBackward::kArguments);
}

}  // namespace infini
