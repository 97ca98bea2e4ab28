#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/gated/functors.h"
#include "ops/gated/quantised.h"

namespace infini {
namespace {

// A row is summarised by the bits of its largest magnitude; as an integer, NaN is the largest of all.
// Unless kIsAligned, gate and up may lie at any distance from the packs of the output.
template <class T, bool kIsAligned>
struct QuantisedGlu : gpu::ReducingProgram<uint32_t, gpu::Max> {
  using A = float;  // of what is kept; the activation itself has T's arithmetic
  using Params = QuantisedGluParams;
  using Rows = Params::Rows;
  using Elements = gpu::Elements<gpu::Float8, T, T>;
  // Unaligned packs arrive in more registers, and two a thread are then faster than four.
  static constexpr int kBytesKept = (kIsAligned ? 2 : 4) * sizeof(T);
  static constexpr bool kTakesSparePack = !kIsAligned && sizeof(T) == 2;
  static constexpr int kLongestInPairs = kIsAligned ? 0 : 36;

  float* scales;

  // Leaves the bits of the scale's inverse, so that packs and edge share one division.
  __device__ __forceinline__ void finish(Summary& of_row, Offsets<Rows::kOffsets> row, bool leads) const {
    const RowScale scale{same_bits<float>(of_row)};
    if (leads) scales[row[Params::kScale]] = scale.scale();
    of_row = same_bits<Summary>(scale.inverse());
  }

  template <class Share>
  struct Tile {
    typename Share::template Packs<T> up, gate;
    typename Share::Values values[Share::kPacks];

    Tile() = default;

    __device__ __forceinline__ Tile(const QuantisedGlu&, const Share& share)
        : up(share.template load<Params::kUp, !kIsAligned>()),
          gate(share.template load<Params::kGate, !kIsAligned>()) {}

    __device__ __forceinline__ Summary summarise(const QuantisedGlu&, const Share& share) {
      Summary largest = 0;
      share.for_each_visible([&](int p) {
#pragma unroll
        for (int i = 0; i < Share::kWidth; ++i) {
          values[p][i] = Glu<Silu>{}(up[p][i], gate[p][i])[0];
          largest = max(largest, same_bits<Summary>(values[p][i]) & 0x7fffffffu);
        }
      });
      return largest;
    }

    __device__ __forceinline__ void write(const QuantisedGlu&, const Share& share, Summary finished) const {
      const float inverse = same_bits<float>(finished);
      share.for_each_visible([&](int p) {
        share.template store_pack<Params::kValues>(
            p, gpu::each_of<Share::kWidth>([&](int i) { return values[p][i] * inverse; }));
      });
    }
  };
};

}  // namespace

void run_kernel(const QuantisedGluParams& params, GpuTarget target) {
  gpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    using Aligned = QuantisedGlu<T, true>;
    const auto& rows = params.rows;
    if (gpu::has_askew_inputs<typename Aligned::Elements>(rows, params.kUp))
      return gpu::run_rows_in_packs(QuantisedGlu<T, false>{{}, params.scales}, rows, target);
    gpu::run_rows(Aligned{{}, params.scales}, rows, target);
  });
}

}  // namespace infini
