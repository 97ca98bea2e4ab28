// The parameters of an elementwise kernel. cpu/map.h and gpu/map.h run it for any functor of this form:
//
//   struct Functor {
//     static constexpr int kOutputs = 1, kInputs = 2;
//     template <class V> INFINI_INLINE Array<V, 1> operator()(V a, V b) const;
//   };
//
// V is float or double on the GPU, a vector of them on the CPU, and a tensor in an operator's formula.
// Options are the functor's members.
#pragma once

#include <utility>

#include "core/dtype.h"
#include "core/layout.h"
#include "core/target.h"

namespace infini {

template <class Functor>
inline constexpr int kOperandsOf = Functor::kOutputs + Functor::kInputs;

template <class Functor>
struct MapParams {
  Functor functor;
  DType dtype;
  Array<void*, kOperandsOf<Functor>> data;  // outputs, then inputs
  Layout<kOperandsOf<Functor>> layout;
};

template <class Functor, Isa isa>
void run_kernel(const MapParams<Functor>& params, CpuTarget<isa>);

template <class Functor>
void run_kernel(const MapParams<Functor>& params, GpuTarget target);

template <class Functor, class V, int... kIndex>
INFINI_INLINE auto apply_functor(const Functor& functor, const Array<V, Functor::kInputs>& inputs,
                                 std::integer_sequence<int, kIndex...>) {
  return functor(inputs[kIndex]...);
}

template <class Functor, class V>
INFINI_INLINE auto apply_functor(const Functor& functor, const Array<V, Functor::kInputs>& inputs) {
  return apply_functor(functor, inputs, std::make_integer_sequence<int, Functor::kInputs>{});
}

}  // namespace infini
