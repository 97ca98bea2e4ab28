#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

// A row is summarised by its sum of y * grad.
template <class T, bool kHasOptions, bool kIsCapped>
struct SoftmaxBackward : gpu::ReducingProgram<Acc<T>, gpu::Add> {
  using A = Acc<T>;
  using Params = SoftmaxBackwardParams<kHasOptions, kIsCapped>;
  using Rows = typename Params::Rows;
  using Elements = gpu::Elements<T, T, T, T>;
  static constexpr bool kHasWindow = kHasOptions;
  static constexpr int kLongestInPairs = kHasOptions ? 36 : 72;
  static constexpr int kBlockLimit = kHasOptions ? gpu::kRoomyBlock : gpu::kLargestBlock;
  static constexpr int kBytesKept = (kIsCapped ? 4 : 2) * sizeof(T);  // a power of two

  A scale;
  Logits<A> logits;
  A* means;

  __device__ __forceinline__ void finish(A& mean, Offsets<Rows::kOffsets> row, bool leads) const {
    if constexpr (kHasOptions) {
      if (leads) means[row[Params::kMean]] = mean;
    }
  }

  template <class Share>
  struct Tile {
    typename Share::template Packs<T> grad, y, x;

    Tile() = default;

    __device__ __forceinline__ Tile(const SoftmaxBackward&, const Share& share)
        : grad(share.template load<1>()), y(share.template load<2>()) {
      if constexpr (kIsCapped) x = share.template load<3>();
    }

    __device__ __forceinline__ A summarise(const SoftmaxBackward&, const Share& share) const {
      A sum = 0;
      share.for_each_visible([&](int p) {
        const auto products = share.gather(
            p, 0, [&](int i) { return unless_removed<kHasOptions>(y[p][i], y[p][i] * grad[p][i]); });
        A of_pack = 0;
#pragma unroll
        for (int i = 0; i < Share::kWidth; ++i) of_pack += products[i];
        sum += of_pack;
      });
      return sum;
    }

    __device__ __forceinline__ void write(const SoftmaxBackward& backward, const Share& share, A mean) const {
      share.store([&](int p, int i) {
        A scale = backward.scale;
        if constexpr (kIsCapped) scale *= backward.logits.cap_derivative(x[p][i]);
        return unless_removed<kHasOptions>(y[p][i], softmax_gradient(grad[p][i], y[p][i], mean, scale));
      });
    }
  };
};

}  // namespace

template <bool kHasOptions, bool kIsCapped>
void run_kernel(const SoftmaxBackwardParams<kHasOptions, kIsCapped>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    using A = Acc<T>;
    const SoftmaxBackward<T, kHasOptions, kIsCapped> program{{},
                                                             static_cast<A>(params.scaling.scale),
                                                             Logits<A>::of(params.scaling),
                                                             static_cast<A*>(params.means)};
    gpu::run_rows(program, params.rows, target);
  });
}

template void run_kernel(const SoftmaxBackwardParams<false>&, GpuTarget);
template void run_kernel(const SoftmaxBackwardParams<true>&, GpuTarget);
template void run_kernel(const SoftmaxBackwardParams<true, true>&, GpuTarget);

}  // namespace infini
