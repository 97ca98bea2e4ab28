// Sends a kernel to the device of its tensors.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include "core/target.h"
#include "cpu/isa.h"

namespace infini {

// Makes the GPU current and calls launch with its current stream. Refuses any other kind of device.
void with_gpu(const char* op, c10::Device device, c10::function_ref<void(GpuTarget)> launch);

template <class Params>
void run_on(const char* op, c10::Device device, const Params& params) {
  if (device.is_cpu()) return cpu::run_with_best_isa(params);
  with_gpu(op, device, [&]([[maybe_unused]] GpuTarget target) {
#ifdef INFINI_WITH_GPU
    run_kernel(params, target);
#endif
  });
}

}  // namespace infini
