// A short way from Python into the dispatcher. torch.ops' own parser serves every schema and every kind of
// argument, and takes a fifth of a small call's time. Only module.cpp includes this.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/python_variable.h>

#include <optional>
#include <string>

namespace infini {

// Takes ordinary tensors and built-in values itself. Any other call, right or wrong, goes to torch.ops.
class DirectCall {
 public:
  DirectCall(const std::string& name, py::object overload)
      : handle_(c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "")),
        overload_(std::move(overload)) {}

  py::object operator()(const py::args& given) const {
    HANDLE_TH_ERRORS
    torch::jit::Stack stack;
    if (at::impl::torch_function_mode_enabled() || !parse(given, stack)) return overload_(*given);
    // Dropping the last C++ reference to a Python tensor takes the GIL, so that waits until it is back.
    const c10::SmallVector<c10::IValue, 20> held(stack.begin(), stack.end());
    {
      const py::gil_scoped_release released;
      handle_.callBoxed(stack);
    }
    return results_on(stack);
    END_HANDLE_TH_ERRORS_PYBIND
  }

 private:
  bool parse(const py::args& given, torch::jit::Stack& stack) const {
    const auto& arguments = handle_.schema().arguments();
    if (given.size() > arguments.size()) return false;
    stack.reserve(arguments.size());
    for (const c10::Argument& argument : arguments) {
      auto value = stack.size() < given.size()
                       ? value_of(PyTuple_GET_ITEM(given.ptr(), stack.size()), *argument.type())
                       : argument.default_value();
      if (!value) return false;
      stack.push_back(std::move(*value));
    }
    return true;
  }

  static std::optional<c10::IValue> value_of(PyObject* object, const c10::Type& type) {
    using Kind = c10::TypeKind;
    const Kind kind = type.kind();
    if (kind == Kind::OptionalType) {
      if (object == Py_None) return c10::IValue();
      return value_of(object, *type.expectRef<c10::OptionalType>().getElementType());
    }
    if (kind == Kind::TensorType && THPVariable_CheckExact(object)) return THPVariable_Unpack(object);
    if (kind == Kind::FloatType && PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
    if (kind == Kind::StringType && PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object))
      return py::cast<std::string>(object);
    if (kind == Kind::IntType && PyLong_Check(object)) {
      int overflows = 0;
      const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflows);
      if (!overflows) return value;
    }
    return std::nullopt;
  }

  // Our operators return nothing but tensors.
  static py::object results_on(const torch::jit::Stack& stack) {
    if (stack.empty()) return py::none();
    if (stack.size() == 1) return py::cast(stack[0].toTensor());
    py::tuple results(stack.size());
    for (size_t i = 0; i < stack.size(); ++i) results[i] = py::cast(stack[i].toTensor());
    return results;
  }

  c10::OperatorHandle handle_;
  py::object overload_;
};

}  // namespace infini
