#include "binding/device.h"

#include <torch/library.h>

#include "binding/errors.h"
#include "gpu/device.h"

#ifdef INFINI_WITH_GPU
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace infini {

void with_gpu(const char* op, c10::Device device,
              [[maybe_unused]] c10::function_ref<void(GpuTarget)> launch) {
#ifdef INFINI_WITH_GPU
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    const auto stream = c10::cuda::getCurrentCUDAStream(device.index());
    try {
      return launch({stream.device_index(), stream.stream()});
    } catch (const KernelError& error) {
      throw_status(op, error.status, error.what());
    }
  }
#endif
  fail(op, Status::kDeviceTypeNotSupported, "this build has no kernels for device ", device,
       ". For an NVIDIA, AMD or MetaX GPU, install its torch and its compiler, then rebuild from the "
       "source with `pip install --force-reinstall --no-deps --no-cache-dir .`");
}

namespace {

// Lets a descriptor find out whether a device would be refused, before any tensor lives there.
void check_device(const std::string& op, c10::Device device) {
  if (device.is_cpu()) return;
  with_gpu(op.c_str(), device, []([[maybe_unused]] GpuTarget target) {
#ifdef INFINI_WITH_GPU
    gpu::device_limits(target.device);
#endif
  });
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  library.def("_check_device(str op, Device device) -> ()", check_device);
}

}  // namespace
}  // namespace infini
