include(CMakeFindDependencyMacro)
find_dependency(Torch)
include(${CMAKE_CURRENT_LIST_DIR}/infini_ops-targets.cmake)
set_property(TARGET infini_ops::infini_ops APPEND PROPERTY INTERFACE_LINK_LIBRARIES torch)
