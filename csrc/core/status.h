// The statuses that errors carry. Names and values follow InfiniCore and match infini_ops.Status.
#pragma once

#include <stdexcept>
#include <string>

namespace infini {

enum class Status {
  kInternalError = 1,
  kBadParam = 3,
  kDeviceTypeNotSupported = 5,
  kDeviceArchitectureNotSupported = 8,
  kBadTensorDtype = 10,
  kBadTensorShape = 11,
  kBadTensorStrides = 12,
};

// Thrown by the layers that know nothing of torch; the binding adds the operator's name.
struct KernelError : std::runtime_error {
  KernelError(Status status, const std::string& message) : std::runtime_error(message), status(status) {}

  Status status;
};

}  // namespace infini
