// Runs an elementwise functor (see core/map.h) over operands of any layout.
#pragma once

#include "core/map.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

template <class T, class Functor>
using Runs = Array<Run<T>, kOperandsOf<Functor>>;

// All loads come first: an output may be an input, so the compiler cannot move one past a store.
template <int kVectors, class T, class Functor>
INFINI_INLINE void map_vectors(const Functor& functor, const Runs<T, Functor>& runs, int64_t start,
                               int64_t count) {
  constexpr int kOutputs = Functor::kOutputs, kLanes = Vector<T>::size();
  Array<Vector<T>, kOutputs> outputs[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    Array<Vector<T>, Functor::kInputs> inputs;
    for (int k = 0; k < Functor::kInputs; ++k) inputs[k] = runs[kOutputs + k].load(start + v * kLanes, count);
    outputs[v] = apply_functor(functor, inputs);
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    for (int k = 0; k < kOutputs; ++k) runs[k].store(start + v * kLanes, count, outputs[v][k]);
  }
}

// Of dense runs; returns how many elements that was. One vector's arithmetic is a long chain, which leaves
// the processor waiting unless another runs beside it.
template <class T, class Functor>
int64_t map_whole_batches(Functor functor, Runs<T, Functor> runs, int64_t length) {
  constexpr int kVectors = 2, kLanes = Vector<T>::size();
  for (auto& run : runs.items) run.stride = 1;  // now the compiler knows
  const int64_t whole = length - length % (kVectors * kLanes);
  for (int64_t start = 0; start < whole; start += kVectors * kLanes)
    map_vectors<kVectors>(functor, runs, start, kLanes);
  return whole;
}

template <class T, class Functor>
void map(const MapParams<Functor>& params) {
  constexpr int kOperands = kOperandsOf<Functor>;
  const auto& inner = params.layout.dims[0];
  const bool is_dense = std::all_of(inner.strides.items, inner.strides.items + kOperands,
                                    [](int64_t stride) { return stride == 1; });

  const auto map_stretch = [&](int64_t row, int64_t column, int64_t length) {
    const auto at = params.layout.offsets(row * inner.size + column);
    Array<Run<T>, kOperands> runs;
    for (int k = 0; k < kOperands; ++k) runs[k] = {static_cast<T*>(params.data[k]) + at[k], inner.strides[k]};

    const int64_t done = is_dense ? map_whole_batches<T>(params.functor, runs, length) : 0;
    for (auto& run : runs.items) run = run.from(done);
    for_each_vector<Vector<T>>(length - done, [&](int64_t start, int64_t count) {
      map_vectors<1>(params.functor, runs, start, count);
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
