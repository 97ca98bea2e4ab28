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

}  // namespace infini
