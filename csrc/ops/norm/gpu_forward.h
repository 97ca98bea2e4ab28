// RMSNorm's forward as a row program, whose summary is the sum of squares.
#pragma once

#include "gpu/row_kernel.h"
#include "ops/norm/gpu_weight.h"
#include "ops/norm/params.h"

namespace infini {

// What a thread keeps of the sum, and computes from it.
template <class Share, bool kAdds>
struct SumColumns {
  using Params = NormParams<kAdds>;
  using A = typename Share::A;
  static constexpr int kWidth = Share::kWidth;

  typename Share::template Packs<typename Share::template Element<Params::kX>> x;
  typename Share::template Packs<typename Share::template Element<Params::kSum>> residual, sum;

  template <bool kMayBeAskew = false>
  __device__ __forceinline__ void load(const Share& share) {
    x = share.template load<Params::kX, kMayBeAskew>();
    if constexpr (kAdds) residual = share.template load<Params::kResidual, kMayBeAskew>();
  }

  // The first `count` elements of pack p.
  __device__ __forceinline__ void load_part(const Share& share, int p, int count) {
    x[p] = x[p].load_first(share.template address<Params::kX>(p), count);
    if constexpr (kAdds)
      residual[p] = residual[p].load_first(share.template address<Params::kResidual>(p), count);
  }

  __device__ __forceinline__ void add(int p) {
    if constexpr (kAdds) {
      sum[p] = sum[p].rounded(gpu::each_of<kWidth>([&](int i) { return x[p][i] + residual[p][i]; }));
    } else {
      sum[p] = x[p];
    }
  }

  // Returns the sum's squares.
  __device__ __forceinline__ A add_up() {
    A squares = 0;
#pragma unroll
    for (int p = 0; p < Share::kPacks; ++p) {
      add(p);
      A of_pack = 0;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) of_pack += A(sum[p][i]) * sum[p][i];
      squares += of_pack;
      sum[p].stay_packed();
    }
    return squares;
  }

  // Not in turns with y: where stores share sectors, that is up to a tenth slower.
  __device__ __forceinline__ void write_sum(const Share& share) const {
    if constexpr (kAdds)
      share.for_each_visible([&](int p) { sum[p].store(share.template address<Params::kSum>(p)); });
  }

  template <class WeightsOfPack>
  __device__ __forceinline__ void write_y(const Norm<A>& norm, const Share& share, A squares,
                                          WeightsOfPack weights_of) const {
    const A inverse_rms = norm.inverse_rms(squares);
    share.for_each_visible([&](int p) {
      const auto weights = weights_of(p);
      const auto y = [&](int i) { return norm.normed(A(sum[p][i]), inverse_rms, weights[i]); };
      share.template store_pack<Params::kY>(p, gpu::each_of<kWidth>(y));
    });
  }
};

// Each allows more than the one before.
enum class Alignment {
  kWholePacks,
  kEdges,  // and the weight may lie at any distance from the packs
  kAskew,  // so may the inputs
};

template <class T, class Sum, bool kAdds, Alignment kAlignment>
struct RmsNorm : gpu::ReducingProgram<Acc<T>, gpu::Add> {
  using A = Acc<T>;
  using Params = NormParams<kAdds>;
  using Rows = typename Params::Rows;
  using Elements = gpu::Elements<T, Sum, T, Sum>;
  static constexpr bool kIsLight = true;
  static constexpr bool kHasResidual = kAdds, kHasEdges = kAlignment != Alignment::kWholePacks;
  static constexpr int kLongestInPairs = kHasEdges && Elements::kWidth == 8 ? 36 : 0;
  static constexpr int kBlockLimit = kAdds ? gpu::kRoomyBlock : gpu::kLargestBlock;
  static constexpr int kSmallestTeam = kAdds ? 8 : 4;  // two outputs suffer more from short stores
  // Unaligned 16-bit weights arrive in more registers, which leaves room for three packs a thread.
  static constexpr bool kIsTight = kHasEdges && Elements::kWidth == 8, kTakesSparePack = kIsTight;
  static constexpr int kBytesKept = (kIsTight ? 4 : 2) * gpu::kWidestAccess / Elements::kWidth;
  static constexpr int kPacksInCluster = 3;
  // Past this, a multiprocessor has room for only two blocks of whole rows.
  static constexpr int64_t kLongestInBlock = kIsTight || (kAdds && Elements::kWidth == 8) ? 7680 : INT64_MAX;
  static constexpr unsigned kOlderOperands = kAdds << Params::kResidual;
  static constexpr unsigned kOperandsReadAhead = 1 << Params::kX | kOlderOperands;

  Norm<A> norm;
  NormWeight weight;

  template <class Share>
  __device__ __forceinline__ void prefetch_shared(const Share& share) const {
    weight.values.visit_present<T>([&](const auto* all) {
      share.for_each_visible(
          [&](int p) { gpu::prefetch(all + (share.column + p * share.step) * weight.stride); });
    });
  }

  __device__ __forceinline__ void finish(A&, Offsets<Rows::kOffsets>, bool) const {}

  template <class Share>
  struct Tile {
    static constexpr int kWidth = Share::kWidth;
    // A weight that is loaded after the reduction adds its latency to the row's. But one that is wider than x
    // has no room, and neither has one beside many narrow packs of a residual.
    static constexpr bool kHasRoom = !kAdds || Share::kPacks <= 4;

    SumColumns<Share, kAdds> columns;
    typename Share::template Packs<T> weights;
    bool holds_weights;

    Tile() = default;

    __device__ __forceinline__ Tile(const RmsNorm& program, const Share& share) {
      columns.template load<kAlignment == Alignment::kAskew>(share);
      const NormWeight& weight = program.weight;
      const T* const own = static_cast<const T*>(weight.values.data) + share.column;
      holds_weights = kHasRoom && weight.values.type == Side::Type::kMain && weight.stride == 1 &&
                      (kHasEdges || gpu::Pack<T, kWidth>::is_aligned(own));
      const Share wanted = share.only_if(holds_weights);
      weights = kHasEdges ? wanted.load_askew_from(own) : wanted.load_from(own);
    }

    __device__ __forceinline__ A summarise(const RmsNorm&, const Share&) { return columns.add_up(); }

    __device__ __forceinline__ void write(const RmsNorm& program, const Share& share, A squares) const {
      columns.write_sum(share);
      if (holds_weights)
        return columns.write_y(program.norm, share, squares, [&](int p) { return weights[p]; });
      columns.write_y(program.norm, share, squares, [&](int p) {
        return load_weights<T, kWidth, /*kIsOftenAskew=*/kHasEdges>(program.weight,
                                                                    share.column + p * share.step);
      });
    }
  };
};

}  // namespace infini
