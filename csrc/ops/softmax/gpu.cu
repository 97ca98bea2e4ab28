#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

// Passes over NaN.
template <class A, int kWidth>
__device__ __forceinline__ A largest(A max, const Array<A, kWidth>& values) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) max = fmax(max, values[i]);
  return max;
}

template <class T, bool kHasOptions>
struct Softmax : gpu::RowProgram {
  using A = Acc<T>;
  using Params = SoftmaxParams<kHasOptions>;
  using Rows = typename Params::Rows;
  using Elements = gpu::Elements<T, T>;
  static constexpr bool kHasWindow = kHasOptions;
  static constexpr int kLongestInPairs = kHasOptions ? 36 : 72;
  static constexpr bool kTakesSparePack = kHasOptions && sizeof(T) == 2;  // these are bound by instructions
  static constexpr int kBlockLimit = kHasOptions ? gpu::kRoomyBlock : gpu::kLargestBlock;
  static constexpr int kBytesKept = kHasOptions ? sizeof(A) : sizeof(T);

  Logits<A> logits;
  Side mask;
  int64_t mask_column_stride;
  Side sinks;
  A* sink_shares;

  struct Summary {
    A max;
    A sum;  // of the weights against `max`
  };

  __device__ __forceinline__ Summary empty() const { return {Logits<A>::kLowest, 0}; }

  __device__ __forceinline__ A sum_against(A max, Summary part) const {
    return part.sum * logits.weight(part.max, max);
  }

  __device__ __forceinline__ Summary merge(Summary a, Summary b) const {
    const A max = fmax(a.max, b.max);
    return {max, sum_against(max, a) + sum_against(max, b)};
  }

  __device__ __forceinline__ Summary reduce(Summary own, gpu::OverLanes over_lanes) const {
    const A max = over_lanes(own.max, gpu::Max{});
    return {max, over_lanes(sum_against(max, own), gpu::Add{})};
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

  static __device__ __forceinline__ A inverse_of(A sum) { return sum == 0 ? 0 : Math<A>::reciprocal(sum); }

  // Each thread takes exponentials against its own maximum, without waiting for the team's, and one factor
  // puts that right when the row is written.
  template <class Share>
  struct TileOfWeights {
    typename Share::template Packs<T> x;
    typename Share::Values values[Share::kPacks];
    A max;

    TileOfWeights() = default;
    __device__ __forceinline__ TileOfWeights(const Softmax&, const Share& share)
        : x(share.template load<1>()) {}

    __device__ __forceinline__ Summary summarise(const Softmax& softmax, const Share& share) {
      const Logits<A>& logits = softmax.logits;
      max = Logits<A>::kLowest;
      const auto keep_logits = [&](auto logit) {
        share.for_each_visible([&](int p) {
          values[p] =
              share.gather(p, Logits<A>::kHidden, [&](int i) { return logit(x[p][i], values[p][i]); });
          max = largest(max, values[p]);
        });
      };
      if constexpr (kHasOptions) {
        softmax.load_biases(values, share);
        if (!logits.is_capped) {
          keep_logits([&](A x, A bias) { return logits.logit(x, bias); });
        } else if (gpu::kHasFastMath && sizeof(T) == 2 && logits.is_cap_low) {
          keep_logits([&](A x, A bias) { return logits.logit(logits.roughly_capped(x), bias); });
        } else {
          keep_logits([&](A x, A bias) { return logits.logit(logits.capped(x), bias); });
        }
      } else {
        keep_logits([&](A x, const A&) { return logits.logit(x); });
      }

      A sum = 0;
      share.for_each_visible([&](int p) {
#pragma unroll
        for (int i = 0; i < Share::kWidth; ++i) sum += values[p][i] = logits.weight(values[p][i], max);
      });
      return {max, sum};
    }

    __device__ __forceinline__ void write(const Softmax& softmax, const Share& share, Summary row) const {
      const A factor = softmax.logits.weight(max, row.max) * inverse_of(row.sum);
      share.store([&](int p, int i) { return values[p][i] * factor; });
    }
  };

  // Holds twice as many 16-bit columns, and takes each exponential twice. It knows no options.
  template <class Share>
  struct TileOfInputs {
    typename Share::template Packs<T> x;

    TileOfInputs() = default;
    __device__ __forceinline__ TileOfInputs(const Softmax&, const Share& share)
        : x(share.template load<1>()) {}

    __device__ __forceinline__ Summary summarise(const Softmax& softmax, const Share& share) const {
      const Logits<A>& logits = softmax.logits;
      Summary own = softmax.empty();
      share.for_each_visible([&](int p) {
        const auto values = share.gather(p, Logits<A>::kHidden, [&](int i) { return logits.logit(x[p][i]); });
        const A max = largest(own.max, values);
        own = {max, softmax.sum_against(max, own)};
#pragma unroll
        for (int i = 0; i < Share::kWidth; ++i) own.sum += logits.weight(values[i], max);
      });
      return own;
    }

    __device__ __forceinline__ void write(const Softmax& softmax, const Share& share, Summary row) const {
      const Logits<A>& logits = softmax.logits;
      const A factor = inverse_of(row.sum);
      share.store([&](int p, int i) { return logits.weight(logits.logit(x[p][i]), row.max) * factor; });
    }
  };

  template <class Share>
  using Tile = std::conditional_t<kHasOptions || Share::kPacks * sizeof(typename Share::Values) <=
                                                     gpu::kBytesInRegisters,
                                  TileOfWeights<Share>, TileOfInputs<Share>>;
};

}  // namespace

template <bool kHasOptions>
void run_kernel(const SoftmaxParams<kHasOptions>& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Softmax<T, kHasOptions> program{{},           Logits<Acc<T>>::of(params.scaling),
                                          params.mask,  params.mask_column_stride,
                                          params.sinks, static_cast<Acc<T>*>(params.sink_shares)};
    const bool is_mask_dense = params.mask.type == Side::Type::kAbsent || params.mask_column_stride == 1;
    gpu::run_rows(program, params.rows, target, is_mask_dense);
  });
}

template void run_kernel(const SoftmaxParams<false>&, GpuTarget);
template void run_kernel(const SoftmaxParams<true>&, GpuTarget);

}  // namespace infini
