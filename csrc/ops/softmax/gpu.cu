#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

// A row program (see gpu/row_kernel.h). Each thread takes exponentials against its own maximum, without
// waiting for the team's, and one factor for each thread puts that right when the row is written.
template <class A>
struct Softmax {
  static constexpr int kInputs = 1;
  template <class T>
  static constexpr int kBytesKept = sizeof(A);

  Logits<A> logits;

  struct Summary {
    A max;
    A sum;  // of the weights against `max`
  };

  __device__ __forceinline__ A sum_against(A max, Summary part) const {
    return part.sum * logits.weight(part.max, max);
  }

  __device__ __forceinline__ Summary merge(Summary a, Summary b) const {
    const A max = fmax(a.max, b.max);
    return {max, sum_against(max, a) + sum_against(max, b)};
  }

  template <class Reduction>
  __device__ __forceinline__ Summary reduce(Summary own, Reduction over_threads) const {
    const A max = over_threads(own.max, Logits<A>::kLowest, gpu::Max{});
    return {max, over_threads(sum_against(max, own), A(0), gpu::Add{})};
  }

  template <class T, int kWidth, int kPacks>
  struct Tile {
    using Share = gpu::Share<T, kWidth, kPacks, 2>;

    Array<A, kWidth> values[kPacks];
    Summary summary;

    Tile() = default;

    __device__ __forceinline__ Tile(const Softmax& softmax, const Share& share) {
      const auto x = share.load(0);
      A max = Logits<A>::kLowest;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (share.visible_in(p) <= 0) break;
        values[p] = share.gather(p, Logits<A>::kHidden, [&](int i) { return softmax.logits.logit(x[p][i]); });
#pragma unroll
        for (int i = 0; i < kWidth; ++i) max = fmax(max, values[p][i]);
      }

      A sum = 0;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (share.visible_in(p) <= 0) break;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sum += values[p][i] = softmax.logits.weight(values[p][i], max);
      }
      summary = {max, sum};
    }

    __device__ __forceinline__ void write(const Softmax& softmax, const Share& share, Summary row) const {
      const A factor =
          softmax.logits.weight(summary.max, row.max) * (row.sum == 0 ? 0 : Math<A>::reciprocal(row.sum));
      share.store([&](int p, int i) { return values[p][i] * factor; });
    }
  };
};

template <class A>
struct SoftmaxBackward {
  static constexpr int kInputs = 2;
  template <class T>
  static constexpr int kBytesKept = 2 * sizeof(T);

  A scale;

  using Summary = A;  // the sum of y * grad

  __device__ __forceinline__ A merge(A a, A b) const { return a + b; }

  template <class Reduction>
  __device__ __forceinline__ A reduce(A own, Reduction over_threads) const {
    return over_threads(own, A(0), gpu::Add{});
  }

  template <class T, int kWidth, int kPacks>
  struct Tile {
    using Share = gpu::Share<T, kWidth, kPacks, 3>;

    Array<gpu::Pack<T, kWidth>, kPacks> grad, y;
    A summary;

    Tile() = default;

    __device__ __forceinline__ Tile(const SoftmaxBackward&, const Share& share)
        : grad(share.load(0)), y(share.load(1)), summary(0) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (share.visible_in(p) <= 0) break;
        const auto products = share.gather(p, 0, [&](int i) { return y[p][i] * grad[p][i]; });
        A of_pack = 0;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) of_pack += products[i];
        summary += of_pack;
      }
    }

    __device__ __forceinline__ void write(const SoftmaxBackward& backward, const Share& share, A mean) const {
      share.store([&](int p, int i) { return softmax_gradient(grad[p][i], y[p][i], mean, backward.scale); });
    }
  };
};

}  // namespace

void run_kernel(const SoftmaxParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    gpu::run_rows<T>(Softmax<Acc<T>>{Logits<Acc<T>>::scaled_by(params.scale)}, params.rows, target);
  });
}

void run_kernel(const SoftmaxBackwardParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    gpu::run_rows<T>(SoftmaxBackward<Acc<T>>{static_cast<Acc<T>>(params.scale)}, params.rows, target);
  });
}

}  // namespace infini
