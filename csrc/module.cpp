// The Python module infini_ops._C. Importing it registers the operators.
#include <pybind11/pybind11.h>

#include "binding/direct_call.h"
#include "cpu/isa.h"
#include "infini_build.h"  // written by setup.py

PYBIND11_MODULE(_C, module) {
  module.attr("built_against") = "infini_ops built against torch " INFINI_TORCH_VERSION;  // see _native.py
  module.attr("block_cap_as_metax") = INFINI_BLOCK_CAP_AS_METAX;
  module.attr("gpu_vendor") = INFINI_GPU_VENDOR;
  module.attr("gpu_architectures") = INFINI_GPU_ARCHITECTURES;
  module.attr("no_gpu_reason") = INFINI_NO_GPU_REASON;
  module.def("cpu_isa", [] { return infini::cpu::name(infini::cpu::isa_in_use()); });
  module.def("direct_call", [](const std::string& name, py::object overload) {
    return py::cpp_function(infini::DirectCall(name, std::move(overload)));
  });
}
