#include "cpu/map.h"
#include "ops/gated/functors.h"

namespace infini {

template void run_kernel(const MapParams<Glu<Silu>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Backward<Glu<Silu>>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<ClampedSwiGlu>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Backward<ClampedSwiGlu>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Glu<Gelu>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Backward<Glu<Gelu>>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Glu<TanhGelu>>&, cpu::ThisTarget);
template void run_kernel(const MapParams<Backward<Glu<TanhGelu>>>&, cpu::ThisTarget);

}  // namespace infini
