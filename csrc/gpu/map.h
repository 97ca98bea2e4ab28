// Runs an elementwise functor (see core/map.h) over operands of any layout.
#pragma once

#include "core/map.h"
#include "gpu/indexer.h"
#include "gpu/launch.h"
#include "gpu/math.h"
#include "gpu/pack.h"

namespace infini::gpu {

template <class Functor>
struct MapArgs {
  Functor functor;
  Array<void*, kOperandsOf<Functor>> data;
  Indexer<kOperandsOf<Functor>> packs;
};

// A thread takes 16 bytes of each operand: one full pack, or several narrower ones a block apart.
template <class T, int kWidth>
inline constexpr int kMapPacks = kFullWidth<T> / kWidth;

template <class Functor, class T, int kWidth>
__global__ void __launch_bounds__(kBlockThreads) map_kernel(const MapArgs<Functor> args) {
  constexpr int kPacks = kMapPacks<T, kWidth>, kOutputs = Functor::kOutputs, kInputs = Functor::kInputs;
  using Packed = Pack<T, kWidth>;
  const uint32_t first = blockIdx.x * blockDim.x * kPacks + threadIdx.x;

  // All loads come first: an output may be an input, so the compiler cannot move one past a store.
  Packed loaded[kPacks][kInputs];
  T* destinations[kPacks][kOutputs];
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (first + p * blockDim.x >= args.packs.count) break;
    const auto at = args.packs.offsets(first + p * blockDim.x);
    const auto address = [&](int operand) { return static_cast<T*>(args.data[operand]) + at[operand]; };
#pragma unroll
    for (int k = 0; k < kInputs; ++k) loaded[p][k] = Packed::load(address(kOutputs + k));
#pragma unroll
    for (int k = 0; k < kOutputs; ++k) destinations[p][k] = address(k);
  }

#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (first + p * blockDim.x >= args.packs.count) break;
    Array<Acc<T>, kWidth> results[kOutputs];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Array<Acc<T>, kInputs> inputs;
#pragma unroll
      for (int k = 0; k < kInputs; ++k) inputs[k] = loaded[p][k][i];
      const auto outputs = apply_functor(args.functor, inputs);
#pragma unroll
      for (int k = 0; k < kOutputs; ++k) results[k][i] = outputs[k];
    }
#pragma unroll
    for (int k = 0; k < kOutputs; ++k) Packed::rounded(results[k]).store(destinations[p][k]);
  }
}

// Launches over `layout`, whose innermost dimension is a whole number of packs.
template <class T, int kWidth, class Functor>
void launch_map(const MapParams<Functor>& params, Layout<kOperandsOf<Functor>> layout, GpuTarget target) {
  constexpr int kOperands = kOperandsOf<Functor>;
  layout.dims[0].size /= kWidth;
  for (int k = 0; k < kOperands; ++k) layout.dims[0].strides[k] *= kWidth;

  Indexer<kOperands>::for_each_piece(layout, 1, [&](const Indexer<kOperands>& packs) {
    const uint32_t threads = ceil_div<uint32_t>(packs.count, kMapPacks<T, kWidth>);
    // Smaller blocks spread a small job over more multiprocessors.
    const bool fills_device = threads >= static_cast<uint32_t>(device_limits(target.device).resident_threads);
    const uint32_t block = fills_device ? kBlockThreads : kBlockThreads / 2;
    launch(map_kernel<Functor, T, kWidth>, ceil_div(threads, block), block, target,
           MapArgs<Functor>{params.functor, params.data, packs});
  });
}

template <class T, class Functor>
void map(const MapParams<Functor>& params, GpuTarget target) {
  const auto& layout = params.layout;
  PackWidth<kFullWidth<T>> width;
  for (int k = 0; k < kOperandsOf<Functor>; ++k) {
    width.must_align(static_cast<const T*>(params.data[k]));
    width.must_be_dense(layout.dims[0].strides[k]);
    for (size_t d = 1; d < layout.dims.size(); ++d) width.must_divide(layout.dims[d].strides[k]);
  }

  // Elements that do not fill a pack get a launch of their own, so that the rest keeps its width.
  const int64_t length = layout.dims[0].size, tail = length % width.value(), body = length - tail;
  if (body > 0) {
    visit_power_of_two<kFullWidth<T>>(width.value(), [&](auto kWidth) {
      launch_map<T, decltype(kWidth)::value>(params, layout.narrow(0, 0, body), target);
    });
  }
  if (tail > 0) launch_map<T, 1>(params, layout.narrow(0, body, tail), target);
}

}  // namespace infini::gpu

template <class Functor>
void infini::run_kernel(const MapParams<Functor>& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype, [&](auto tag) { gpu::map<typename decltype(tag)::type>(params, target); });
}
