// Shared memory whose size is given at launch.
#pragma once

#include "gpu/pack.h"

namespace infini::gpu {

// docs/vendors.md promises no more. Compilers cannot check it, so each launch has to.
inline constexpr int kMostSharedBytes = 40'000;

template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ Pack<uint32_t, 4> of_block[];
  return reinterpret_cast<T*>(of_block);
}

}  // namespace infini::gpu
