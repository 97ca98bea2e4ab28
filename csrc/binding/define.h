// Registers an operator (see binding/operator.h) with the dispatcher, as
//
//   NAME(arguments) -> outputs
//   NAME_out(outputs, arguments)
//   _check_NAME(outs, arguments) -> meta tensors: validation alone, for fake kernels, descriptors and DTensor
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "binding/operator.h"
#include "binding/outputs.h"

namespace infini {

// One kernel serves every device, so that one without support gets our error and not the dispatcher's.
inline constexpr auto kEveryDevice = c10::DispatchKey::CompositeExplicitAutograd;

inline const Tensor* tensor_in(const Tensor& argument) { return argument.defined() ? &argument : nullptr; }
inline const Tensor* tensor_in(const std::optional<Tensor>& argument) {
  return argument ? tensor_in(*argument) : nullptr;
}
template <class Other>
const Tensor* tensor_in(const Other&) {
  return nullptr;
}

template <class Argument>
bool is_missing(const Argument& argument) {
  return std::is_same_v<Argument, Tensor> && !tensor_in(argument);
}

inline bool needs_gradient(const Tensor* tensor) {
  return tensor && tensor->requires_grad() && at::GradMode::is_enabled();
}
inline bool has_tangent(const Tensor* tensor) { return tensor && tensor->_fw_grad(/*level=*/0).defined(); }

template <class Member>
inline constexpr bool kIsGiven = !std::is_null_pointer_v<Member>;

template <class Result>
inline constexpr size_t kTensorsIn = 1;
template <class... Tensors>
inline constexpr size_t kTensorsIn<std::tuple<Tensors...>> = sizeof...(Tensors);

// The first of `tensors`, as an operator returns them.
template <class Result>
Result as_result(at::TensorList tensors) {
  std::array<Tensor, kTensorsIn<Result>> first;
  std::copy_n(tensors.begin(), first.size(), first.begin());
  return std::make_from_tuple<Result>(std::move(first));
}

// For a family whose operators share one struct for their arguments, which Op::describe fills in. The family
// overloads check_call, run_call and formula_of on that struct.
template <class Op, class Result, class... Args>
struct Described : Signature<Result, Args...> {
  static OutputSpecs check(at::TensorList outs, Args... args) {
    return check_call(outs, Op::describe(args...));
  }
  static void run(at::TensorList outs, Args... args) { run_call(outs, Op::describe(args...)); }
  static Result formula(Args... args) { return as_result<Result>(formula_of(Op::describe(args...))); }
};

template <class Op, class Call = typename Op::Call>
struct Kernels;

template <class Op, class Result, class... Args>
struct Kernels<Op, Result(Args...)> {
  static constexpr size_t kOutputs = kTensorsIn<Result>;

  static Result functional(Args... args) {
    const OutputSpecs specs = Op::check({}, args...);
    std::array<Tensor, kOutputs> outs;
    for (size_t i = 0; i < kOutputs; ++i) outs[i] = allocate(specs[i]);
    Op::run(outs, args...);
    return std::make_from_tuple<Result>(std::move(outs));
  }

  static void into(at::TensorList outs, Args... args) {
    Op::check(outs, args...);
    Op::run(outs, args...);
  }
  static void into_one(const Tensor& out, Args... args) { into(out, args...); }
  static void into_two(const Tensor& a, const Tensor& b, Args... args) { into({a, b}, args...); }

  static std::vector<Tensor> check(at::TensorList outs, Args... args) {
    return on_meta(Op::check(outs, args...));
  }

  static Result formula(Args... args) {
    Op::check({}, args...);
    return Op::formula(args...);
  }

  static Result autograd(c10::DispatchKeySet keys, Args... args) {
    // Autograd would trip over it before the checks could name it.
    if ((is_missing(args) || ...)) Op::check({}, args...);
    // A C++ autograd::Function has no forward mode.
    if ((has_tangent(tensor_in(args)) || ...)) return formula(args...);
    if ((needs_gradient(tensor_in(args)) || ...)) {
      if constexpr (kIsGiven<decltype(Op::record)>) {
        return Op::record(args...);
      } else {
        return formula(args...);
      }
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    return handle<Op>().redispatch(keys & c10::after_ADInplaceOrView_keyset, args...);
  }

  static Result autocast(Args... args) {
    const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
    return Op::autocast(args...);
  }

  // torch.func transforms the formula. Its key comes before autocast's, which therefore gets its turn here.
  static Result transformed(c10::DispatchKeySet keys, Args... args) {
    if constexpr (kIsGiven<decltype(Op::autocast)>) {
      if (keys.has_any(c10::autocast_dispatch_keyset)) return autocast(args...);
    }
    return formula(args...);
  }
};

void implement(torch::Library& library, const std::string& name, c10::DispatchKey key,
               torch::CppFunction kernel);
void define(torch::Library& library, const std::string& name, const std::string& signature,
            c10::DispatchKey key, torch::CppFunction kernel);
void define_out(torch::Library& library, const std::string& name, const std::vector<std::string>& outputs,
                const std::string& arguments, torch::CppFunction kernel);

// An operator that writes to arguments, and returns nothing.
void define_writing(torch::Library& library, const std::string& name, const std::string& arguments,
                    torch::CppFunction kernel);

// Makes a call raise if it would lose a gradient.
void refuse_gradients(torch::Library& library, const std::string& name);

// `outputs` names the first arguments of NAME_out. Without them there is no such form.
template <class Op>
void define_operator(torch::Library& library, const std::string& arguments,
                     const std::vector<std::string>& outputs = {}) {
  using c10::DispatchKey, torch::CppFunction;
  using Made = Kernels<Op>;
  const std::string name = Op::kName;
  const std::string returns = "(" + c10::Join(", ", std::vector<std::string>(Made::kOutputs, "Tensor")) + ")";

  define(library, name, "(" + arguments + ") -> " + returns, kEveryDevice, CppFunction(&Made::functional));
  if constexpr (Op::kIsDifferentiable) {
    implement(library, name, DispatchKey::Autograd, CppFunction(&Made::autograd));
    implement(library, name, DispatchKey::FuncTorchDynamicLayerFrontMode, CppFunction(&Made::transformed));
  } else {
    refuse_gradients(library, name);
  }
  if constexpr (kIsGiven<decltype(Op::autocast)>) {
    implement(library, name, DispatchKey::AutocastCPU, CppFunction(&Made::autocast));
    implement(library, name, DispatchKey::AutocastCUDA, CppFunction(&Made::autocast));
  }
  define(library, "_check_" + name, "(Tensor[] outs, " + arguments + ") -> Tensor[]",
         DispatchKey::CompositeImplicitAutograd, CppFunction(&Made::check));

  if (outputs.empty()) return;
  if constexpr (Made::kOutputs == 1) {
    define_out(library, name, outputs, arguments, CppFunction(&Made::into_one));
  } else if constexpr (Made::kOutputs == 2) {
    define_out(library, name, outputs, arguments, CppFunction(&Made::into_two));
  }
}

}  // namespace infini
