// Everything that depends on the GPU's vendor. Kernels use plain CUDA C++ and what is named here; they assume
// no warp size, and shuffle only among kShuffleLanes neighbours that all take part.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace infini::gpu {

inline constexpr int kShuffleLanes = 32;

template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(0xffffffffu, value, lane_mask, kShuffleLanes);
}

// The 16-bit types are handled as bits, two to a word, with the first element in the low half.
struct Float16 {
  uint16_t bits;

  static __device__ __forceinline__ float widen(uint32_t word, bool high) {
    return __half2float(__ushort_as_half(high ? word >> 16 : word));
  }
  static __device__ __forceinline__ uint32_t round(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
};

struct BFloat16 {
  uint16_t bits;

  static __device__ __forceinline__ float widen(uint32_t word, bool high) {
    return __uint_as_float(high ? word & 0xffff0000u : word << 16);
  }
  static __device__ __forceinline__ uint32_t round(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
};

// Both are good to 2 ulp, and flush subnormals, which spares the scaling that exp2f and division add.
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Blocks that run together and reach each other's shared memory. Where there are none, a block is its own.
struct Cluster {
#if __CUDA_ARCH__ >= 900
  static __device__ __forceinline__ unsigned size() { return __clusterSizeInBlocks(); }
  static __device__ __forceinline__ unsigned rank() { return __clusterRelativeBlockRank(); }
  static __device__ __forceinline__ void arrive() { asm volatile("barrier.cluster.arrive.relaxed;"); }
  static __device__ __forceinline__ void wait() { __cluster_barrier_wait(); }
  static __device__ __forceinline__ void sync() { __cluster_barrier_arrive(), wait(); }
  template <class T>
  static __device__ __forceinline__ T* in_block(T* shared, unsigned rank) {
    return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
  }
#else
  static __device__ __forceinline__ unsigned size() { return 1; }
  static __device__ __forceinline__ unsigned rank() { return 0; }
  static __device__ __forceinline__ void arrive() {}
  static __device__ __forceinline__ void wait() {}
  static __device__ __forceinline__ void sync() { __syncthreads(); }
  template <class T>
  static __device__ __forceinline__ T* in_block(T* shared, unsigned) {
    return shared;
  }
#endif
};

inline cudaError_t launch_in_clusters(const void* kernel, dim3 grid, dim3 block, unsigned cluster,
                                      void** args, cudaStream_t stream) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {cluster, 1, 1};
  const cudaLaunchConfig_t config{grid, block, 0, stream, &attribute, 1};
  return cudaLaunchKernelExC(&config, kernel, args);
}

// The most blocks of this size that a cluster may have. Both the device and the loaded code must know
// clusters.
inline cudaError_t query_cluster_blocks(int* blocks, const void* kernel, const cudaFuncAttributes& code,
                                        dim3 block) {
  *blocks = 1;
  const cudaLaunchConfig_t config{dim3(8), block};
  return code.ptxVersion >= 90 ? cudaOccupancyMaxPotentialClusterSize(blocks, kernel, &config) : cudaSuccess;
}

}  // namespace infini::gpu
