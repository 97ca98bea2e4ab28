// Turns an operator's two functions into its entries in torch.ops.infini:
//
//   Outputs check(at::TensorList outs, arguments...);  // validates; makes the outputs if `outs` is empty
//   void run(at::TensorList outs, arguments...);       // computes
//
// NAME and NAME_out call both. _check_NAME calls the first alone, for fake kernels and descriptors.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <string>
#include <tuple>
#include <vector>

#include "binding/tensors.h"

namespace infini {

struct Schema {
  std::string name;
  std::vector<std::string> outputs;  // their names in NAME_out
  std::string arguments;
};

void define_functional(torch::Library& library, const Schema& schema, torch::CppFunction kernel,
                       torch::CppFunction check);
void define_out(torch::Library& library, const Schema& schema, torch::CppFunction kernel);

template <auto kCheck, auto kRun, class Run = decltype(kRun)>
struct Kernels;

template <auto kCheck, auto kRun, class... Args>
struct Kernels<kCheck, kRun, void (*)(at::TensorList, Args...)> {
  template <int kOutputs>
  static auto functional(Args... args) {
    Outputs outputs = kCheck({}, args...);
    kRun(outputs, args...);
    if constexpr (kOutputs == 1) {
      return std::move(outputs[0]);
    } else {
      return std::tuple(std::move(outputs[0]), std::move(outputs[1]));
    }
  }

  static void into(at::TensorList outs, Args... args) {
    kCheck(outs, args...);
    kRun(outs, args...);
  }
  static void into_one(const at::Tensor& out, Args... args) { into(out, args...); }
  static void into_two(const at::Tensor& a, const at::Tensor& b, Args... args) { into({a, b}, args...); }
};

template <int kOutputs, auto kCheck, auto kRun>
void define_operator(torch::Library& library, const Schema& schema) {
  static_assert(kOutputs == 1 || kOutputs == 2);
  using Made = Kernels<kCheck, kRun>;
  define_functional(library, schema, torch::CppFunction(&Made::template functional<kOutputs>),
                    torch::CppFunction(kCheck));
  if constexpr (kOutputs == 1) {
    define_out(library, schema, torch::CppFunction(&Made::into_one));
  } else {
    define_out(library, schema, torch::CppFunction(&Made::into_two));
  }
}

}  // namespace infini
