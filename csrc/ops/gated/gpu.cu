#include "gpu/map.h"
#include "ops/gated/functors.h"

namespace infini {

template void run_kernel(const MapParams<SwiGLU>&, GpuTarget);
template void run_kernel(const MapParams<SwiGLUBackward>&, GpuTarget);

}  // namespace infini
