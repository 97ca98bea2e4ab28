// Runs an elementwise functor (see core/map.h) over operands of any layout.
#pragma once

#include "core/map.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

template <class T, class Functor>
void map(const MapParams<Functor>& params) {
  constexpr int kOperands = kOperandsOf<Functor>, kOutputs = Functor::kOutputs;
  const auto& inner = params.layout.dims[0];

  const auto map_stretch = [&](int64_t row, int64_t column, int64_t length) {
    const auto at = params.layout.offsets(row * inner.size + column);
    Array<Run<T>, kOperands> runs;
    for (int k = 0; k < kOperands; ++k) runs[k] = {static_cast<T*>(params.data[k]) + at[k], inner.strides[k]};

    for_each_vector<Vector<T>>(length, [&](int64_t start, int64_t count) {
      Array<Vector<T>, Functor::kInputs> inputs;
      for (int k = 0; k < Functor::kInputs; ++k) inputs[k] = runs[kOutputs + k].load(start, count);
      const auto outputs = apply_functor(params.functor, inputs);
      for (int k = 0; k < kOutputs; ++k) runs[k].store(start, count, outputs[k]);
    });
  };
  parallel_stretches(params.layout.count() / inner.size, inner.size, 1, map_stretch);
}

}  // namespace CPU_CAPABILITY
}  // namespace infini::cpu

template <class Functor, infini::Isa isa>
void infini::run_kernel(const MapParams<Functor>& params, CpuTarget<isa>) {
  cpu::visit_dtype(params.dtype, [&](auto tag) { cpu::map<typename decltype(tag)::type>(params); });
}
