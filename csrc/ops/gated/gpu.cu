#include "gpu/map.h"
#include "ops/gated/functors.h"

namespace infini {

template void run_kernel(const MapParams<SwiGLU>&, GpuTarget);

}  // namespace infini
