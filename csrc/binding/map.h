// Runs an elementwise functor (see core/map.h) on tensors.
#pragma once

#include "binding/device.h"
#include "binding/tensors.h"
#include "core/map.h"

namespace infini {

// The tensors are the functor's outputs and then its inputs, all of one shape, dtype and device.
template <class Functor, class... Tensors>
void map_tensors(const char* op, Functor functor, const at::Tensor& first, const Tensors&... others) {
  static_assert(1 + sizeof...(others) == kOperandsOf<Functor>);
  if (first.numel() == 0) return;
  const Operands<kOperandsOf<Functor>> operands{{&first, &others...}};
  MapParams<Functor> params{functor, dtype_of(first), operands.data(Functor::kOutputs),
                            operands.layout(first.dim())};
  params.layout.simplify();
  run_on(op, first.device(), params);
}

}  // namespace infini
