// Errors in the form "infini::<operator>: <STATUS>: <what was expected and what came>".
#pragma once

#include <c10/util/StringUtil.h>

#include <string>

#include "core/status.h"

namespace infini {

// Throws the exception that Python sees as the status's TypeError, ValueError or RuntimeError.
[[noreturn]] void throw_status(const char* op, Status status, const std::string& message);

// BAD_PARAM, as an IndexError.
[[noreturn]] void throw_bad_index(const char* op, const std::string& message);

template <class... Parts>
[[noreturn]] void fail(const char* op, Status status, const Parts&... message) {
  throw_status(op, status, c10::str(message...));
}

}  // namespace infini
