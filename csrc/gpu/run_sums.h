// Sums over runs of a block's threads. Unlike the teams of gpu/reduce.h, a run may start and end anywhere, so
// that no thread has to idle; the price is two barriers.
#pragma once

#include <algorithm>

#include "gpu/reduce.h"

namespace infini::gpu {

struct Runs {
  static constexpr int kMost = 64;

  int count;
  int log_lanes;  // of the threads that share the adding up of one sum

  // Each thread has a term for each of `sums`, and no run is shorter than `length`.
  static Runs of(int count, int length, int sums) {
    int log_lanes = 0;
    while (2 << log_lanes <= std::min<int>(length / (2 * sums), kShuffleLanes)) ++log_lanes;
    return {count, log_lanes};
  }

  // Returns each run's finish(run, n, sum of own[n] from thread start_of(run) up to the next run's start), in
  // shared memory. Every thread of a block of up to kThreads must make the call, and only once.
  template <int kThreads, class A, int N, class StartOf, class Finish>
  __device__ __forceinline__ const Pack<A, N>* sum(const Array<A, N>& own, StartOf start_of,
                                                   Finish finish) const {
    __shared__ Pack<A, N> terms[kThreads], results[kMost];
    const int thread = threadIdx.x, lanes = 1 << log_lanes;
    terms[thread] = Pack<A, N>::rounded(own);
    __syncthreads();

    const int jobs = count * N * lanes, in_wave = thread % kWaveLanes;
#pragma unroll 1
    for (int job = thread; job - in_wave < jobs; job += blockDim.x) {  // whole waves shuffle
      const unsigned lane = job & (lanes - 1), n = (job >> log_lanes) % unsigned{N};
      const int run = (job >> log_lanes) / unsigned{N}, end = job < jobs ? start_of(run + 1) : 0;
      A sum = 0;
#pragma unroll 4
      for (int term = start_of(run) + lane; term < end; term += lanes) sum += terms[term].words[n];
      sum = OverLanes{static_cast<unsigned>(lanes)}(sum, Add{});
      if (lane == 0 && job < jobs) results[run].words[n] = finish(run, n, sum);
    }
    __syncthreads();
    return results;
  }
};

}  // namespace infini::gpu
