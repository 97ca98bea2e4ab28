// The base of an operator's node in the autograd graph.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

namespace infini {

using torch::autograd::AutogradContext;
using Gradients = torch::autograd::variable_list;  // one for each argument of forward, tensor or not

template <class Derived>
struct Node : torch::autograd::Function<Derived> {
  // Backward only calls operators, so compiled autograd may trace it.
  static constexpr bool is_traceable = true;
};

// An optional tensor is saved as an undefined one where it is absent.
inline std::optional<at::Tensor> if_defined(const at::Tensor& saved) {
  return saved.defined() ? std::optional(saved) : std::nullopt;
}

// Keeps the arguments that are not tensors for backward. Each has its own entry, as compiled autograd needs.
template <class... Options>
void save_options(AutogradContext* context, const Options&... options) {
  int index = 0;
  ((context->saved_data[std::to_string(index++)] = options), ...);
}

template <class... Options>
std::tuple<Options...> saved_options(AutogradContext* context) {
  std::tuple<Options...> options;
  int index = 0;
  const auto restore = [&](auto& option) {
    option = context->saved_data.at(std::to_string(index++)).to<std::decay_t<decltype(option)>>();
  };
  std::apply([&](auto&... each) { (restore(each), ...); }, options);
  return options;
}

}  // namespace infini
