#include "gpu/map.h"
#include "ops/gated/functors.h"

namespace infini {

template void run_kernel(const MapParams<Glu<Silu>>&, GpuTarget);
template void run_kernel(const MapParams<Backward<Glu<Silu>>>&, GpuTarget);
template void run_kernel(const MapParams<ClampedSwiGlu>&, GpuTarget);
template void run_kernel(const MapParams<Backward<ClampedSwiGlu>>&, GpuTarget);
template void run_kernel(const MapParams<Glu<Gelu>>&, GpuTarget);
template void run_kernel(const MapParams<Backward<Glu<Gelu>>>&, GpuTarget);
template void run_kernel(const MapParams<Glu<TanhGelu>>&, GpuTarget);
template void run_kernel(const MapParams<Backward<Glu<TanhGelu>>>&, GpuTarget);

}  // namespace infini
