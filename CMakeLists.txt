# The operators as a library for libtorch programs, with no Python in it. See docs/cpp.md.
cmake_minimum_required(VERSION 3.21)
project(infini_ops LANGUAGES CXX)
include(GNUInstallDirs)

option(INFINI_OPS_CPU_ONLY "Leave the GPU kernels out" OFF)
option(INFINI_OPS_METAX "libtorch is MetaX's, and CMake runs through cu-bridge" OFF)
option(INFINI_OPS_TESTS "Build the example, and let ctest run it" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(Torch 2.10 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)  # without it, at::parallel_for silently runs on one thread

# setup.py reads the same list.
set(CSRC ${PROJECT_SOURCE_DIR}/csrc)
file(READ ${CSRC}/build.json LISTED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CSRC}/build.json)
foreach(kind cxx_sources gpu_sources python_module per_isa_sources)
  string(JSON pattern GET "${LISTED}" ${kind})
  file(GLOB_RECURSE ${kind} CONFIGURE_DEPENDS ${CSRC}/${pattern})
endforeach()
list(REMOVE_ITEM cxx_sources ${python_module} ${per_isa_sources})

function(configure_sources target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_include_directories(${target} PRIVATE ${CSRC})
  target_link_libraries(${target} PRIVATE torch OpenMP::OpenMP_CXX)
  if(INFINI_OPS_METAX)  # its headers need what its cpp_extension defines
    target_compile_definitions(${target} PUBLIC USE_MACA NV_ARCH_A100)
  endif()
endfunction()

add_library(infini_ops SHARED ${cxx_sources})
add_library(infini_ops::infini_ops ALIAS infini_ops)
configure_sources(infini_ops)
target_precompile_headers(infini_ops PRIVATE <torch/csrc/autograd/custom_function.h> <torch/library.h>)
set_target_properties(infini_ops PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
target_link_options(infini_ops PRIVATE LINKER:--no-undefined)
# Loading the library registers the operators. A program names none of its symbols, so the linker would drop it.
target_link_options(infini_ops INTERFACE LINKER:--no-as-needed)

# The order of these calls is the link order; see build_support/sources.py.
function(add_cpu_kernels isa flags)
  add_library(infini_ops_${isa} OBJECT ${per_isa_sources})
  configure_sources(infini_ops_${isa})
  separate_arguments(flags UNIX_COMMAND "${flags}")
  target_compile_options(infini_ops_${isa} PRIVATE ${flags} -DCPU_CAPABILITY=${isa} -DCPU_CAPABILITY_${isa})
  target_sources(infini_ops PRIVATE $<TARGET_OBJECTS:infini_ops_${isa}>)
endfunction()

add_cpu_kernels(DEFAULT "")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_definitions(infini_ops PRIVATE INFINI_WITH_AVX)
  string(JSON count LENGTH "${LISTED}" x86_isas)
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON isa GET "${LISTED}" x86_isas ${index} name)
    string(JSON flags GET "${LISTED}" x86_isas ${index} flags)
    add_cpu_kernels(${isa} "${flags}")
  endforeach()
endif()

# A CUDA build of libtorch has enabled the language, and has chosen the architectures by TORCH_CUDA_ARCH_LIST.
if(TARGET torch_cuda AND NOT INFINI_OPS_CPU_ONLY)
  add_library(infini_ops_gpu OBJECT ${gpu_sources})
  set_target_properties(infini_ops_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF)
  target_include_directories(infini_ops_gpu PRIVATE ${CSRC})
  target_compile_options(infini_ops_gpu PRIVATE $<$<BOOL:${INFINI_OPS_METAX}>:-DINFINI_METAX>)
  target_sources(infini_ops PRIVATE $<TARGET_OBJECTS:infini_ops_gpu>)
  target_compile_definitions(infini_ops PRIVATE INFINI_WITH_GPU)
  target_link_libraries(infini_ops PRIVATE CUDA::cudart)
  set_target_properties(infini_ops PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  message(STATUS "infini_ops: building the CPU and GPU kernels")
else()
  message(STATUS "infini_ops: building the CPU kernels only; the GPU kernels need a CUDA build of libtorch")
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/infini_ops)
install(TARGETS infini_ops EXPORT infini_ops-targets)
install(EXPORT infini_ops-targets NAMESPACE infini_ops:: DESTINATION ${package_dir})
install(FILES build_support/infini_ops-config.cmake DESTINATION ${package_dir})

if(INFINI_OPS_TESTS)
  enable_testing()
  set(prefix ${PROJECT_BINARY_DIR}/test-install)
  add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
  add_test(
    NAME example
    COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${PROJECT_SOURCE_DIR}/examples/libtorch ${PROJECT_BINARY_DIR}/example
            --build-generator ${CMAKE_GENERATOR} --build-options -DCMAKE_PREFIX_PATH=${prefix} -DTorch_DIR=${Torch_DIR}
            --test-command attention_step)
  add_test(NAME needs_no_python COMMAND sh -c "ldd $<TARGET_FILE:infini_ops> | cut -d= -f1")
  set_tests_properties(needs_no_python PROPERTIES PASS_REGULAR_EXPRESSION libtorch_cpu FAIL_REGULAR_EXPRESSION python)
  set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
  set_tests_properties(example PROPERTIES FIXTURES_REQUIRED installed)
endif()
