// What an operator consists of. It is a struct derived from Signature, with these members:
//
//   kName      its name in torch.ops.infini
//   check      validates a call, with or without `outs`, and describes the outputs
//   run        computes into `outs`
//   formula    the same from PyTorch's own operators, for derivatives that have no kernel; not needed
//              where kIsDifferentiable is false
//   record     optional: runs it as a node of the autograd graph. Without it, autograd follows the formula.
//   autocast   optional: calls it with the dtypes that autocast mixed brought together
//
// binding/define.h registers such a struct.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <tuple>

namespace infini {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using TensorPair = std::tuple<Tensor, Tensor>;
using Results = c10::SmallVector<Tensor, 3>;

struct OutputSpec {
  c10::SymDimVector sizes;
  at::TensorOptions options;

  OutputSpec(const Tensor& model) : sizes(model.sym_sizes()), options(model.options()) {}
};

using OutputSpecs = c10::SmallVector<OutputSpec, 2>;

template <class Result, class... Args>
struct Signature {
  using Call = Result(Args...);

  static constexpr std::nullptr_t record = nullptr, autocast = nullptr;
  static constexpr bool kIsDifferentiable = true;
};

template <class Op>
const auto& handle() {
  static const auto found = c10::Dispatcher::singleton()
                                .findSchemaOrThrow((std::string("infini::") + Op::kName).c_str(), "")
                                .template typed<typename Op::Call>();
  return found;
}

// Calls an operator through the dispatcher, where tracing and tensor subclasses see it.
template <class Op, class... Args>
auto call(const Args&... args) {
  return handle<Op>().call(args...);
}

}  // namespace infini
