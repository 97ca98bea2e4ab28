// The four operators (see binding/operator.h) that each kind of gated activation has: on separate and on
// packed inputs, forward and backward. A Kind has their names, and two functions of the options that follow
// the tensors:
//
//   check(Checks, options...)
//   with_functor(visit, options...)   returns visit(functor)
#pragma once

#include <ATen/ops/cat.h>

#include "binding/autocast.h"
#include "binding/autograd.h"
#include "binding/formula.h"
#include "binding/map.h"
#include "ops/gated/check.h"
#include "ops/gated/functors.h"

namespace infini {

template <class Kind, class... Options>
struct GatedForms {
  template <class... Tensors>
  static void run_forward(const char* op, Options... options, const Tensors&... tensors) {
    Kind::with_functor([&](auto functor) { map_tensors(op, functor, tensors...); }, options...);
  }

  template <class... Tensors>
  static void run_backward(const char* op, Options... options, const Tensors&... tensors) {
    Kind::with_functor(
        [&](auto functor) { map_tensors(op, Backward<decltype(functor)>{functor}, tensors...); }, options...);
  }

  static Checks after_options(const char* op, Options... options) {
    Kind::check({op}, options...);
    return {op};
  }

  struct SeparateBackward : Signature<TensorPair, const Tensor&, const Tensor&, const Tensor&, Options...> {
    static constexpr const char* kName = Kind::kSeparateBackward;

    static OutputSpecs check(at::TensorList, const Tensor& grad, const Tensor& up, const Tensor& gate,
                             Options... options) {
      after_options(kName, options...).alike({{"up", up}, {"gate", gate}, {"grad", grad}});
      return {up, gate};
    }

    static void run(at::TensorList outs, const Tensor& grad, const Tensor& up, const Tensor& gate,
                    Options... options) {
      run_backward(kName, options..., outs[0], outs[1], grad, up, gate);
    }

    static TensorPair formula(const Tensor& grad, const Tensor& up, const Tensor& gate, Options... options) {
      const auto grads = Kind::with_functor(
          [&](auto functor) { return functor.gradients(widened(grad), widened(up), widened(gate)); },
          options...);
      return {rounded(grads[0], up), rounded(grads[1], gate)};
    }
  };

  struct Separate : Signature<Tensor, const Tensor&, const Tensor&, Options...> {
    static constexpr const char* kName = Kind::kSeparate;

    static OutputSpecs check(at::TensorList outs, const Tensor& up, const Tensor& gate, Options... options) {
      return {check_separate(after_options(kName, options...), outs, up, gate)};
    }

    static void run(at::TensorList outs, const Tensor& up, const Tensor& gate, Options... options) {
      run_forward(kName, options..., outs[0], up, gate);
    }

    static Tensor formula(const Tensor& up, const Tensor& gate, Options... options) {
      return rounded(Kind::with_functor([&](auto functor) { return functor(widened(up), widened(gate))[0]; },
                                        options...),
                     up);
    }

    static Tensor record(const Tensor& up, const Tensor& gate, Options... options) {
      return SeparateNode::apply(up, gate, options...);
    }

    static Tensor autocast(const Tensor& up, const Tensor& gate, Options... options) {
      const auto [same_up, same_gate] = promoted(up, gate);
      return call<Separate>(same_up, same_gate, options...);
    }
  };

  struct SeparateNode : Node<SeparateNode> {
    static Tensor forward(AutogradContext* context, const Tensor& up, const Tensor& gate,
                          Options... options) {
      context->save_for_backward({up, gate});
      save_options(context, options...);
      return call<Separate>(up, gate, options...);
    }

    static Gradients backward(AutogradContext* context, const Gradients& grads) {
      const auto saved = context->get_saved_variables();
      Gradients results(2 + sizeof...(Options));
      std::tie(results[0], results[1]) =
          call_with_options<SeparateBackward>(context, grads[0], saved[0], saved[1]);
      return results;
    }
  };

  struct PackedBackward : Signature<Tensor, const Tensor&, const Tensor&, Options...> {
    static constexpr const char* kName = Kind::kPackedBackward;

    static OutputSpecs check(at::TensorList, const Tensor& grad, const Tensor& gate_up, Options... options) {
      check_halves(after_options(kName, options...), gate_up, {{"grad", grad}});
      return {gate_up};
    }

    static void run(at::TensorList outs, const Tensor& grad, const Tensor& gate_up, Options... options) {
      const auto [gate, up] = halves_of(gate_up);
      const auto [grad_gate, grad_up] = halves_of(outs[0]);
      run_backward(kName, options..., grad_up, grad_gate, grad, up, gate);
    }

    static Tensor formula(const Tensor& grad, const Tensor& gate_up, Options... options) {
      const auto [gate, up] = halves_of(gate_up);
      const auto [grad_up, grad_gate] = SeparateBackward::formula(grad, up, gate, options...);
      return at::cat({grad_gate, grad_up}, -1);
    }
  };

  struct Packed : Signature<Tensor, const Tensor&, Options...> {
    static constexpr const char* kName = Kind::kPacked;

    static OutputSpecs check(at::TensorList outs, const Tensor& gate_up, Options... options) {
      return {check_packed(after_options(kName, options...), outs, gate_up)};
    }

    static void run(at::TensorList outs, const Tensor& gate_up, Options... options) {
      const auto [gate, up] = halves_of(gate_up);
      run_forward(kName, options..., outs[0], up, gate);
    }

    static Tensor formula(const Tensor& gate_up, Options... options) {
      const auto [gate, up] = halves_of(gate_up);
      return Separate::formula(up, gate, options...);
    }

    static Tensor record(const Tensor& gate_up, Options... options) {
      return PackedNode::apply(gate_up, options...);
    }
  };

  struct PackedNode : Node<PackedNode> {
    static Tensor forward(AutogradContext* context, const Tensor& gate_up, Options... options) {
      context->save_for_backward({gate_up});
      save_options(context, options...);
      return call<Packed>(gate_up, options...);
    }

    static Gradients backward(AutogradContext* context, const Gradients& grads) {
      Gradients results(1 + sizeof...(Options));
      results[0] = call_with_options<PackedBackward>(context, grads[0], context->get_saved_variables()[0]);
      return results;
    }
  };

  template <class Op, class... Tensors>
  static auto call_with_options(AutogradContext* context, const Tensors&... tensors) {
    return std::apply([&](Options... options) { return call<Op>(tensors..., options...); },
                      saved_options<Options...>(context));
  }
};

}  // namespace infini
