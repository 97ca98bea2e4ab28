#include "gpu/rows.h"
#include "ops/norm/gpu_weight.h"
#include "ops/norm/params.h"

namespace infini {
namespace {

// A row is summarised by its sum of squares.
template <class T, class Sum, bool kAdds>
struct RmsNorm : gpu::ReducingProgram<Acc<T>, gpu::Add> {
  using A = Acc<T>;
  using Params = NormParams<kAdds>;
  using Rows = typename Params::Rows;
  using Elements = gpu::Elements<T, Sum, T, Sum>;
  static constexpr bool kIsLight = true;
  static constexpr int kLongestInPairs = 36;
  static constexpr int kBlockLimit = kAdds ? gpu::kRoomyBlock : gpu::kLargestBlock;
  static constexpr int kSmallestTeam = kAdds ? 8 : 4;  // two outputs suffer more from short stores
  static constexpr int kBytesKept = 2 * gpu::kWidestAccess / Elements::kWidth;

  Norm<A> norm;
  NormWeight weight;

  __device__ __forceinline__ void finish(A&, Offsets<Rows::kOffsets>, bool) const {}

  __device__ __forceinline__ bool weight_is_like_x() const {
    return weight.values.type == Side::Type::kMain && weight.stride == 1;
  }

  template <class Share>
  __device__ __forceinline__ const T* weights_of(const Share& share) const {
    return static_cast<const T*>(weight.values.data) + share.column;
  }

  // Short rows of one wave then all write in the same way. Long ones are faster with their weights late.
  template <class Tile, class Share>
  __device__ __forceinline__ void load_unaligned(Tile& tile, const Share& share) const {
    if (Share::kWidth == 1 || Share::kPacks > 2 || tile.holds_weights || !weight_is_like_x()) return;
    tile.weights = share.load_unaligned_from(weights_of(share));
    tile.holds_weights = true;
  }

  template <class Share>
  struct Tile {
    static constexpr int kWidth = Share::kWidth;
    // A weight that is loaded after the reduction adds its latency to the row's. Several packs of a residual
    // leave no registers for it, and neither would one that is wider than x.
    static constexpr bool kHasRoomForWeights = !kAdds || Share::kPacks <= 2;

    typename Share::template Packs<T> x;
    typename Share::template Packs<Sum> sum;
    typename Share::template Packs<T> weights;
    bool holds_weights;

    Tile() = default;

    __device__ __forceinline__ Tile(const RmsNorm& program, const Share& share)
        : x(share.template load<Params::kX>()), weights{} {
      if constexpr (kAdds) {
        sum = share.template load<Params::kResidual>();
      } else {
        sum = x;
      }
      const T* const own = program.weights_of(share);
      holds_weights =
          kHasRoomForWeights && program.weight_is_like_x() && gpu::Pack<T, kWidth>::is_aligned(own);
      if (holds_weights) weights = share.load_from(own);
    }

    __device__ __forceinline__ A summarise(const RmsNorm&, const Share&) {
      A squares = 0;
#pragma unroll
      for (int p = 0; p < Share::kPacks; ++p) {
        if constexpr (kAdds)
          sum[p] = sum[p].rounded(gpu::each_of<kWidth>([&](int i) { return x[p][i] + sum[p][i]; }));
        A of_pack = 0;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) of_pack += A(sum[p][i]) * sum[p][i];
        squares += of_pack;
        sum[p].stay_packed();
      }
      return squares;
    }

    __device__ __forceinline__ void write(const RmsNorm& program, const Share& share, A squares) const {
      const A inverse_rms = program.norm.inverse_rms(squares);
      const auto write_pack = [&](int p, auto of_pack) {
        const auto y = [&](int i) { return program.norm.normed(A(sum[p][i]), inverse_rms, of_pack[i]); };
        if constexpr (kAdds) sum[p].store(share.template address<Params::kSum>(p));
        share.template store_pack<Params::kY>(p, gpu::each_of<kWidth>(y));
      };
      if (holds_weights) return share.for_each_visible([&](int p) { write_pack(p, weights[p]); });
      share.for_each_visible([&](int p) {
        write_pack(p, load_weights<T, kWidth, /*kSuits=*/kWidth == 1>(program.weight,
                                                                      share.column + p * share.step));
      });
    }
  };
};

}  // namespace

template <bool kAdds>
void run_kernel(const NormParams<kAdds>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    using Sum = std::conditional_t<kAdds, typename decltype(sum_tag)::type, T>;
    const RmsNorm<T, Sum, kAdds> program{
        {}, Norm<Acc<T>>::of(params.options, params.rows.columns), params.weight};
    gpu::run_rows(program, params.rows, target);
  });
}

template void run_kernel(const NormParams<false>&, GpuTarget);
template void run_kernel(const NormParams<true>&, GpuTarget);

}  // namespace infini
