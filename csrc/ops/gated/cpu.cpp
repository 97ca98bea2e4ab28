#include "cpu/map.h"
#include "ops/gated/functors.h"

namespace infini {

template void run_kernel(const MapParams<SwiGLU>&, cpu::ThisTarget);
template void run_kernel(const MapParams<SwiGLUBackward>&, cpu::ThisTarget);

}  // namespace infini
