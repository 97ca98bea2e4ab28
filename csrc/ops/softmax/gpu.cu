#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

// A row program (see gpu/row_kernel.h). Each thread takes exponentials against its own maximum, without
// waiting for the team's, and one factor for each thread puts that right when the row is written.
template <class T, bool kHasOptions>
struct Softmax {
  using A = Acc<T>;
  using Params = SoftmaxParams<kHasOptions>;
  using Rows = typename Params::Rows;
  using Elements = gpu::Elements<T, T>;
  static constexpr bool kHasWindow = kHasOptions;
  static constexpr int kBlockLimit = kHasOptions ? gpu::kRoomyBlock : gpu::kLargestBlock;
  static constexpr int kBytesKept = sizeof(A);

  Logits<A> logits;
  Side mask;
  int64_t mask_column_stride;
  Side sinks;
  A* sink_shares;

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

  __device__ __forceinline__ void finish(Summary& summary, Offsets<Rows::kOffsets> row, bool leads) const {
    if constexpr (kHasOptions) {
      sinks.visit_floats<T>([&](const auto* all) {
        const A sink = gpu::load_one(all + row[Params::kSink]);
        const A weight = Math<A>::exp2(logits.log2_sink_weight(sink, summary.max));
        if (leads && sink_shares) sink_shares[row[Params::kSinkShare]] = sink_share(weight, summary.sum);
        if (summary.sum != 0) summary.sum += weight;
      });
    }
  }

  template <class Share>
  __device__ __forceinline__ void load_biases(typename Share::Values (&biases)[Share::kPacks],
                                              const Share& share) const {
    const int64_t row = share.row[Params::kMask];
    if (mask.type == Side::Type::kAbsent) {
      share.for_each_visible([&](int p) { biases[p] = {}; });
    } else if (mask.type == Side::Type::kBool) {
      share.load_side(biases, static_cast<const gpu::Bool*>(mask.data) + row, mask_column_stride,
                      [](A keeps) { return Logits<A>::bias_of_bool(keeps); });
    } else {
      mask.visit_floats<T>([&](const auto* all) {
        share.load_side(biases, all + row, mask_column_stride, [](A bias) { return bias; });
      });
    }
  }

  template <class Share>
  struct Tile {
    typename Share::Values values[Share::kPacks];
    Summary summary;

    Tile() = default;

    __device__ __forceinline__ Tile(const Softmax& softmax, const Share& share) {
      const Logits<A>& logits = softmax.logits;
      const auto x = share.template load<1>();
      A max = Logits<A>::kLowest;
      const auto keep_logits = [&](auto logit) {
        share.for_each_visible([&](int p) {
          values[p] =
              share.gather(p, Logits<A>::kHidden, [&](int i) { return logit(x[p][i], values[p][i]); });
#pragma unroll
          for (int i = 0; i < Share::kWidth; ++i) max = fmax(max, values[p][i]);
        });
      };
      if constexpr (kHasOptions) {
        softmax.load_biases(values, share);
        logits.is_capped ? keep_logits([&](A x, A bias) { return logits.logit(logits.capped(x), bias); })
                         : keep_logits([&](A x, A bias) { return logits.logit(x, bias); });
      } else {
        keep_logits([&](A x, const A&) { return logits.logit(x); });
      }

      A sum = 0;
      share.for_each_visible([&](int p) {
#pragma unroll
        for (int i = 0; i < Share::kWidth; ++i) sum += values[p][i] = logits.weight(values[p][i], max);
      });
      summary = {max, sum};
    }

    __device__ __forceinline__ void write(const Softmax& softmax, const Share& share, Summary row) const {
      const A factor =
          softmax.logits.weight(summary.max, row.max) * (row.sum == 0 ? 0 : Math<A>::reciprocal(row.sum));
      share.store([&](int p, int i) { return values[p][i] * factor; });
    }
  };
};

}  // namespace

template <bool kHasOptions>
void run_kernel(const SoftmaxParams<kHasOptions>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Softmax<T, kHasOptions> program{Logits<Acc<T>>::of(params.scaling), params.mask,
                                          params.mask_column_stride, params.sinks,
                                          static_cast<Acc<T>*>(params.sink_shares)};
    gpu::run_rows(program, params.rows, target);
  });
}

template void run_kernel(const SoftmaxParams<false>&, GpuTarget);
template void run_kernel(const SoftmaxParams<true>&, GpuTarget);

}  // namespace infini
