#include "binding/errors.h"

#include <c10/util/Exception.h>

namespace infini {
namespace {

const char* name(Status status) {
  switch (status) {
    case Status::kBadParam:
      return "BAD_PARAM";
    case Status::kDeviceTypeNotSupported:
      return "DEVICE_TYPE_NOT_SUPPORTED";
    case Status::kDeviceArchitectureNotSupported:
      return "DEVICE_ARCHITECTURE_NOT_SUPPORTED";
    case Status::kBadTensorDtype:
      return "BAD_TENSOR_DTYPE";
    case Status::kBadTensorShape:
      return "BAD_TENSOR_SHAPE";
    case Status::kBadTensorStrides:
      return "BAD_TENSOR_STRIDES";
    case Status::kInternalError:
      break;
  }
  return "INTERNAL_ERROR";
}

std::string describe(const char* op, Status status, const std::string& message) {
  return c10::str("infini::", op, ": ", name(status), ": ", message);
}

}  // namespace

void throw_status(const char* op, Status status, const std::string& message) {
  const std::string text = describe(op, status, message);
  switch (status) {
    case Status::kBadTensorDtype:
      C10_THROW_ERROR(TypeError, text);
    case Status::kBadParam:
    case Status::kBadTensorShape:
    case Status::kBadTensorStrides:
      C10_THROW_ERROR(ValueError, text);
    default:
      C10_THROW_ERROR(Error, text);
  }
}

void throw_bad_index(const char* op, const std::string& message) {
  C10_THROW_ERROR(IndexError, describe(op, Status::kBadParam, message));
}

}  // namespace infini
