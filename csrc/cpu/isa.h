// The choice among the builds of each CPU kernel. It follows torch's, so ATEN_CPU_CAPABILITY overrides it.
#pragma once

#include <ATen/Version.h>

#include "core/target.h"

namespace infini::cpu {

inline Isa isa_in_use() {
#ifdef INFINI_WITH_AVX
  static const Isa isa = [] {
    const std::string capability = at::get_cpu_capability();
    return capability == "AVX512" ? Isa::kAvx512 : capability == "AVX2" ? Isa::kAvx2 : Isa::kPortable;
  }();
  return isa;
#else
  return Isa::kPortable;
#endif
}

inline const char* name(Isa isa) {
  return isa == Isa::kAvx512 ? "avx512" : isa == Isa::kAvx2 ? "avx2" : "portable";
}

template <class Params>
void run_with_best_isa(const Params& params) {
#ifdef INFINI_WITH_AVX
  if (isa_in_use() == Isa::kAvx512) return run_kernel(params, CpuTarget<Isa::kAvx512>{});
  if (isa_in_use() == Isa::kAvx2) return run_kernel(params, CpuTarget<Isa::kAvx2>{});
#endif
  run_kernel(params, CpuTarget<Isa::kPortable>{});
}

}  // namespace infini::cpu
