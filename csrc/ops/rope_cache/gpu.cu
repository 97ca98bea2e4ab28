// A team of lanes takes a group of one token's heads, of q, k or v, and each lane a chunk of them (see
// ops/rope/gpu_chunk.h). Heads with too many chunks for that move by elements, in a loop.
#include "core/float8.h"
#include "gpu/launch.h"
#include "gpu/reduce.h"
#include "gpu/unroll.h"
#include "ops/norm/gpu_weight.h"
#include "ops/rope/gpu_chunk.h"
#include "ops/rope_cache/gpu_deal.h"

namespace infini {
namespace {

using Params = RopeCacheParams;

template <class T>
struct RopeCacheArgs {
  Params params;
  Norm<Acc<T>> norm;
  HeadDeal deal;
};

// Narrow packs leave registers for more heads, which share a thread's fixed instructions.
template <class T, int kWidth>
constexpr int kHeadsInGroup = kWidth > 1 && kWidth < gpu::kFullWidth<T> ? 2 * kGroupHeads : kGroupHeads;

// Rounds as a division does (Markstein, 1990) for a third of the work, short of where float8 saturates
// anyway.
template <class A>
struct DivisionBy {
  A divisor, inverse;

  __device__ __forceinline__ explicit DivisionBy(A divisor) : divisor(divisor), inverse(1 / divisor) {}

  __device__ __forceinline__ A operator()(A x) const {
    const A estimate = x * inverse;
    return fabs(estimate) < 2 * kLargestFloat8 ? fma(-fma(estimate, divisor, -x), inverse, estimate)
                                               : estimate;
  }
};

template <class T, Pairing kPairing, int kWidth, int kHeads>
__device__ __forceinline__ void store_in_cache(const Chunk<T, kPairing, kWidth, kHeads>& chunk,
                                               const PagedCache& cache, int64_t offset, int64_t first_head,
                                               float scale) {
  if (!cache.is_float8) {
    Heads<T, kWidth> to(cache.heads, offset, first_head);
    gpu::forget_origin(to.first);  // or nvcc splits some of the stores into words
    return chunk.store(to);
  }
  const Heads<gpu::Float8, kWidth> to(cache.heads, offset, first_head);
  const DivisionBy<Acc<T>> divide(scale);
  gpu::Pack<gpu::Float8, kWidth> packs[kHeads][2];
  gpu::unrolled_while<kHeads>([&](int h) {
    if (h >= chunk.heads) return false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto scaled = gpu::each_of<kWidth>([&](int i) { return divide(chunk.packs[h][half][i]); });
      packs[h][half] = packs[h][half].rounded(scaled);
    }
    return true;
  });
  // The parts of a sector are cheaper to store one right after the other.
  chunk.for_each_pack([&](int h, int half) { packs[h][half].store(to.at(h, chunk.channel[half])); });
}

// With a branch on the type for each pack, as in load_weights, a small call takes 0.1 us longer.
template <class T, Pairing kPairing, int kWidth, int kHeads>
__device__ __forceinline__ auto load_weights_of(const Projection& part,
                                                const Chunk<T, kPairing, kWidth, kHeads>& chunk) {
  return part.weight.values.visit_present<T>([&](const auto* all) {
    using Packed = gpu::Pack<std::decay_t<decltype(*all)>, kWidth>;
    const auto packs = gpu::each_of<2>([&](int half) {
      const auto channel = chunk.has_second_pack ? chunk.channel[half] : chunk.channel[0];
      return Packed::load(all + (kWidth > 1 ? channel : channel * part.weight.stride));
    });
    return gpu::each_of<2>([&](int half) { return gpu::Pack<Acc<T>, kWidth>::of(packs[half]); });
  });
}

// One team asks, since many requests for one line are slow.
template <class T, Pairing kPairing, int kWidth, int kHeads>
__device__ __forceinline__ void prefetch_shared_by_all(const Projection& part,
                                                       const Chunk<T, kPairing, kWidth, kHeads>& chunk) {
  if (part.cache.scale) gpu::prefetch(part.cache.scale);
  part.weight.values.visit_floats<T>([&](const auto* all) {
#pragma unroll
    for (auto channel : chunk.channel) {
      if (channel < part.channels) gpu::prefetch(all + channel * part.weight.stride);
    }
  });
}

// Its blocks are small; the bound keeps its registers few enough to fill a multiprocessor with loads.
template <class T, Pairing kPairing, int kWidth>
__global__ void __launch_bounds__(gpu::kRoomyBlock, 1) rope_cache_kernel(const RopeCacheArgs<T> args) {
  constexpr bool kLoops = kWidth == 1;
  constexpr int kHeads = kHeadsInGroup<T, kWidth>;
  using A = Acc<T>;
  using OwnChunk = Chunk<T, kPairing, kWidth, kHeads>;
  using Turn = ChunkAngles<A, kWidth>;
  const Params& params = args.params;

  // Padding, and a team past the last, get no heads rather than leaving, since their lanes take part in the
  // reduction.
  const HeadDeal::Place place = args.deal.own(kHeads);
  const Projection& part = params.parts[place.part];
  const bool is_v = place.part == Params::kV;
  const bool exists = place.token < params.tokens && place.first_head < part.count;
  const int64_t token = exists ? place.token : 0, pairs = is_v ? 0 : params.angles.pairs;
  const int heads = exists ? static_cast<int>(min(part.count - place.first_head, int64_t{kHeads})) : 0;
  const Heads<T, kWidth> own(part.heads, token * part.token_stride, place.first_head);
  const OwnChunk first(heads, threadIdx.x, pairs, part.channels);
  const bool is_within_head = first.channel[0] < part.channels;

  const bool has_wide_tables = params.table_dtype == DType::kFloat32;
  const auto columns_of = [&](int64_t token, const OwnChunk& chunk) {
    return AngleColumns(params.angles, has_wide_tables ? sizeof(float) : sizeof(T),
                        token * params.position_stride, token * params.sin_stride, token * params.cos_stride,
                        chunk.pair);
  };

  // Most loads have to wait for another, so they are asked for ahead. A team of v has no angles of its own,
  // and asks for those of a token whose blocks have yet to start.
  if (is_within_head) first.prefetch(own);
  const int64_t wanted = is_v ? token + args.deal.early_tokens : token;
  if (wanted < params.tokens && (is_v || token < args.deal.early_tokens)) {
    gpu::prefetch(params.slots.address(wanted * params.slots_stride));
    if (first.pair < params.angles.pairs) columns_of(wanted, first).prefetch();
  }
  if (place.token == 0 && place.first_head == 0) prefetch_shared_by_all(part, first);

  gpu::await_earlier_kernels();
  const int64_t slot = params.slots[token * params.slots_stride];
  const int64_t position = params.angles.position_at(token * params.position_stride);
  const float scale = part.cache.scale ? *part.cache.scale : 1;
  Array<gpu::Pack<A, kWidth>, 2> weights{};
  if (part.is_normed() && is_within_head) weights = load_weights_of(part, first);
  const int64_t chunks = exists && slot >= 0 ? ceil_div<int64_t>(part.channels, 2 * kWidth) : 0;

  const auto load_chunk = [&](int64_t index) {
    OwnChunk chunk(index < chunks ? heads : 0, index, pairs, part.channels);
    chunk.load(own);
    return chunk;
  };
  const auto load_turn = [&](const OwnChunk& chunk) {
    if (chunk.heads == 0 || !chunk.turns || slot >= params.capacity || !params.angles.has_row(position))
      return Turn::unknown();
    const AngleColumns columns = columns_of(token, chunk);
    return has_wide_tables ? columns.load<float, A, kWidth>(position) : columns.load<T, A, kWidth>(position);
  };
  OwnChunk chunk = load_chunk(threadIdx.x);
  Turn turn = load_turn(chunk);

  Array<A, kHeads> squares{};
  if (part.is_normed()) {
    const auto add_squares = [&](const OwnChunk& of) {
      Array<A, kHeads> of_chunk{};
      of.for_each_pack([&](int h, int half) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) of_chunk[h] += of.packs[h][half][i] * of.packs[h][half][i];
      });
      squares = gpu::Add{}(squares, of_chunk);
    };
    add_squares(chunk);
#pragma unroll 1
    for (int64_t index = threadIdx.x + blockDim.x; kLoops && index < chunks; index += blockDim.x)
      add_squares(load_chunk(index));
    squares = gpu::sum_of_small_team<HeadDeal::kThreads>(squares);
  }

#pragma unroll 1
  for (int64_t index = threadIdx.x; index < chunks; index += blockDim.x) {
    if (index != threadIdx.x) chunk = load_chunk(index), turn = load_turn(chunk);
    if (part.is_normed()) {
      if (index != threadIdx.x) weights = load_weights_of(part, chunk);
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
        const A inverse_rms = args.norm.inverse_rms(squares[h]);
        const auto normed = [&](int half, int i) {
          return args.norm.normed(chunk.packs[h][half][i], inverse_rms, weights[half][i]);
        };
        chunk.turns ? chunk.turn(h, turn, normed) : chunk.set(h, normed);
      }
    } else if (chunk.turns) {
      chunk.turn_all(turn);
    }
    if (chunk.turns || part.is_normed()) chunk.store(own);
    if (part.cache.heads.data && slot < params.capacity)
      store_in_cache(chunk, part.cache, params.offset_of(part.cache, token, slot), place.first_head, scale);
    if (!kLoops) break;
  }
}

template <class T>
int widest_pack(const Params& params) {
  gpu::PackWidth<gpu::kFullWidth<T>> width;
  visit_same_or_float<T>(params.table_dtype, [&](auto tag) {
    must_suit_angles<typename decltype(tag)::type>(width, params.angles);
  });
  width.must_divide(params.sin_stride);
  width.must_divide(params.cos_stride);
  for (const Projection& part : params.parts) {
    must_suit_heads<T>(width, part.heads);
    for (int64_t count : {part.token_stride, part.channels, part.cache.page_stride, part.cache.slot_stride,
                          part.cache.token_stride})
      width.must_divide(count);
    if (part.is_normed()) must_suit_weight<T>(width, part.weight);
    if (!part.cache.heads.data) continue;
    part.cache.is_float8 ? must_suit_heads<gpu::Float8>(width, part.cache.heads)
                         : must_suit_heads<T>(width, part.cache.heads);
  }
  return width.value();
}

template <class T, Pairing kPairing>
void rope_and_cache(const Params& params, GpuTarget target) {
  int64_t channels = 0;
  for (const Projection& part : params.parts) channels = std::max<int64_t>(channels, part.channels);
  const int widest = widest_pack<T>(params), width = channels <= 2 * widest * gpu::kShuffleLanes ? widest : 1;
  const auto norm = Norm<Acc<T>>::of(params.norm, params.parts[Params::kQ].channels);
  gpu::visit_power_of_two<gpu::kFullWidth<T>>(width, [&](auto tag) {
    constexpr int kWidth = decltype(tag)::value;
    const int64_t chunks = ceil_div<int64_t>(channels, 2 * kWidth);
    HeadDeal::for_each(params, kHeadsInGroup<T, kWidth>, chunks,
                       [&](const HeadDeal& deal, uint32_t blocks, dim3 block) {
                         gpu::launch(rope_cache_kernel<T, kPairing, kWidth>, blocks, block, target,
                                     RopeCacheArgs<T>{params, norm, deal});
                       });
  });
}

}  // namespace

void run_kernel(const RopeCacheParams& params, GpuTarget target) {
  gpu::visit_dtype(params.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    params.pairing == Pairing::kHalves ? rope_and_cache<T, Pairing::kHalves>(params, target)
                                       : rope_and_cache<T, Pairing::kInterleaved>(params, target);
  });
}

}  // namespace infini
