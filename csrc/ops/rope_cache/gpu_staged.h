// rope_and_cache_ for heads that do not suit chunks, mostly because their pairs do not fill whole packs.
// Lanes load and store packs as they lie in memory, and the two members of a pair meet in shared memory.
#pragma once

#include "ops/norm/gpu_weight.h"
#include "ops/rope_cache/gpu_job.h"

namespace infini {

// A thread's heads share its fixed instructions. Narrow packs leave registers for more.
template <class T, int kWidth>
inline constexpr int kStagedHeads = kWidth < gpu::kFullWidth<T> ? 8 : 4;

// Each channel of the team's heads, in shared memory.
template <class A, int kWidth, int kHeads>
class Stage {
 public:
  using OfHeads = Array<A, kHeads>;

  __device__ __forceinline__ Stage() {
    __shared__ Piece of_block[kPieces][HeadDeal::kThreads * (kWidth + 1)];
    of_team_ = of_block[0] + threadIdx.y * blockDim.x * (kWidth + 1);
  }

  // A gap after each pack spreads the lanes over the banks.
  static __device__ __forceinline__ int place_of(unsigned channel) { return channel + channel / kWidth; }

  __device__ __forceinline__ OfHeads get(int place) const {
    return same_bits<OfHeads>(gpu::each_of<kPieces>([&](int k) { return piece(k, place); }));
  }

  __device__ __forceinline__ void put(int place, const OfHeads& values) const {
    const auto pieces = same_bits<Array<Piece, kPieces>>(values);
#pragma unroll
    for (int k = 0; k < kPieces; ++k) piece(k, place) = pieces[k];
  }

 private:
  using Piece = gpu::Pack<A, gpu::kFullWidth<A>>;
  static constexpr int kPieces = sizeof(OfHeads) / sizeof(Piece);

  __device__ __forceinline__ Piece& piece(int k, int place) const {
    return of_team_[k * HeadDeal::kThreads * (kWidth + 1) + place];
  }

  Piece* of_team_;
};

// Seven blocks fit a multiprocessor; with fewer registers, it would need more instructions.
template <class T, int kWidth>
__global__ void __launch_bounds__(7 * HeadDeal::kThreads, 1)
    staged_rope_cache_kernel(const RopeCacheArgs<T> args) {
  constexpr int kHeads = kStagedHeads<T, kWidth>, kPairs = kWidth / 2;
  using A = Acc<T>;
  using Turn = ChunkAngles<A, 1>;

  // A group's heads lie apart, so that neighbouring teams take neighbouring heads.
  HeadJob<T> job{args.params, args.deal};
  const Projection& part = job.part;
  const int first_head = job.place.group, step = job.place.groups;
  const int lane = threadIdx.x, channel = lane * kWidth, pairs = args.params.angles.pairs;
  const Heads<T, kWidth> heads(part.heads, job.token * part.token_stride, first_head, step);
  const int fewest = args.deal.fewest_heads[job.place.part];
  const int count = fewest + (first_head + fewest * step < static_cast<int>(part.count));
  HeadPacks<T, kWidth, kHeads, 1> own{job.exists && channel < part.channels ? count : 0, {channel}};
  own.for_each_pack(heads, [](int, int, const T* address) { gpu::prefetch(address); });
  job.prefetch_sides(own, channel);

  gpu::await_earlier_kernels();
  job.load_sides();
  gpu::Pack<A, kWidth> weights{};
  if (part.is_normed() && own.heads > 0) weights = load_weights<T, kWidth>(part.weight, channel);
  if (job.slot < 0) own.heads = 0;
  own.load(heads);

  if (!job.is_v) {
    const auto pair_of = [&](int p) -> int { return lane + p * blockDim.x; };
    auto turns = gpu::each_of<kPairs>([](int) { return Turn::unknown(); });
    if (job.exists && job.slot >= 0 && pairs > 0 && job.has_angles()) {
      const AngleColumns columns = job.columns_of(job.token, 0);
      turns = job.visit_tables([&](auto table) {
        return gpu::each_of<kPairs>([&](int p) {  // under a branch, each load would wait for the last
          return columns.load<decltype(table), A, 1>(job.position, min(pair_of(p), pairs - 1));
        });
      });
    }

    const Stage<A, kWidth, kHeads> stage;
    const int place = stage.place_of(channel);
    const auto put_all = [&](auto value) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        stage.put(place + i, gpu::each_of<kHeads>([&](int h) { return value(own.packs[h][0][i], h, i); }));
    };
    if (part.is_normed()) {
      const auto start_of = [](int team) { return team * blockDim.x; };
      const auto invert = [&](int, int, A squares) { return args.norm.inverse_rms(squares); };
      const auto squares = squares_of(own);
#pragma unroll
      for (auto& packs : own.packs) packs[0].template stay_packed</*kOverBarrier=*/true>();
      const auto inverses =
          args.teams.template sum<HeadDeal::kThreads>(squares, start_of, invert)[threadIdx.y];
      put_all([&](A x, int h, int i) { return args.norm.normed(x, inverses[h], weights[i]); });
    } else {
      put_all([](A x, int, int) { return x; });
    }
    __syncthreads();

    const bool is_interleaved = args.params.pairing == Pairing::kInterleaved;
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      if (pair_of(p) >= pairs) continue;
      const int low = pair_of(p) << is_interleaved;
      const int first = stage.place_of(low), second = stage.place_of(low + (is_interleaved ? 1 : pairs));
      auto a = stage.get(first), b = stage.get(second);
#pragma unroll
      for (int h = 0; h < kHeads; ++h) rotate(a[h], b[h], turns[p].sin[0], turns[p].cos[0]);
      stage.put(first, a), stage.put(second, b);
    }
    __syncthreads();

    if (channel < 2 * pairs || part.is_normed()) {
      const auto results = gpu::each_of<kWidth>([&](int i) { return stage.get(place + i); });
#pragma unroll
      for (int h = 0; h < kHeads; ++h) own.set(h, [&](int, int i) { return results[i][h]; });
      own.store(heads);
    }
  }
  if (own.heads > 0) job.cache(own, first_head, step);
}

}  // namespace infini
