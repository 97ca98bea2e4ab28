// Everything that depends on the GPU's vendor is in one header of gpu/vendor/. Kernels use plain CUDA C++,
// which hipify turns into HIP, and what each such header provides:
//
//   kWaveLanes                        blocks that shuffle are a multiple of this, so that no wave is partial
//   kBlockCap                         lowers the device's limit of threads in a block
//   shuffle_xor(value, lane_mask)     among kShuffleLanes neighbours; the whole wave takes part
//   kHasLaneMax, lane_max(value)      likewise, of floats or uint32_ts, in one instruction
//   round_to_bfloat16s(low, high)     to nearest even
//   round_to_float8s(low, high)       likewise, and saturating
//   shift_right(low, high, bits)      the low word of the two, shifted by less than 32
//   fast_exp2, fast_reciprocal        good to 2 ulp; they may flush subnormals
//   kHasFastMath                      whether each of those is one instruction
//   start_copy(global, shared)        of a full pack, which has arrived after the thread's await_copies()
//   kHasClusters, Cluster, Inbox, query_cluster_blocks
//   can_start_early(code)             whether a kernel may start before the one ahead of it has ended
//   await_earlier_kernels()           every kernel calls it before it uses global memory
//   sync_uncrowded()                  __syncthreads(), for a kernel that wants few blocks on a multiprocessor
//   INFINI_KERNEL_BOUNDS(threads, registers)   such a block fits; a vendor may ignore the cap on registers
//   launch_kernel
//   advice_for_missing_code(device)
//
// These are hints, and may do nothing:
//
//   let_next_kernel_start()           sooner than await_earlier_kernels() would
//   prefetch(address)                 into a cache that all multiprocessors share; allowed before the wait
//   discard_line(address)             the kLineBytes there are not needed again
//   forget_origin(word)               the compiler must not reuse what it has computed from it
//   forget_origin(address)            likewise; it must be in global memory
#pragma once

namespace infini::gpu {

inline constexpr int kShuffleLanes = 32;
inline constexpr int kLineBytes = 128;
inline constexpr int kSectorBytes = 32;  // the least that memory reads or writes

}  // namespace infini::gpu

// MetaX's compiler also defines NVIDIA's macros, so it goes first.
#if defined(INFINI_METAX) || defined(INFINI_AS_METAX)
#include "gpu/vendor/metax.h"
#elif defined(__HIP__)
#include "gpu/vendor/rocm.h"
#else
#include "gpu/vendor/nvidia.h"
#endif
