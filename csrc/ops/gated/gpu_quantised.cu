#include "gpu/math.h"
#include "gpu/rows.h"
#include "ops/gated/functors.h"
#include "ops/gated/quantised.h"

namespace infini {
namespace {

// A row is summarised by the bits of its largest magnitude; as an integer, NaN is the largest of all.
template <class T>
struct QuantisedGlu : gpu::ReducingProgram<uint32_t, gpu::Max> {
  using A = float;  // of what is kept; the activation itself has T's arithmetic
  using Params = QuantisedGluParams;
  using Rows = Params::Rows;
  using Elements = gpu::Elements<gpu::Float8, T, T>;
  static constexpr int kBytesKept = 2 * sizeof(T);

  float* scales;

  __device__ __forceinline__ void finish(Summary& largest, Offsets<Rows::kOffsets> row, bool leads) const {
    if (leads) scales[row[Params::kScale]] = RowScale{same_bits<float>(largest)}.scale();
  }

  template <class Share>
  struct Tile {
    typename Share::template Packs<T> up, gate;
    typename Share::Values values[Share::kPacks];

    Tile() = default;

    __device__ __forceinline__ Tile(const QuantisedGlu&, const Share& share)
        : up(share.template load<Params::kUp>()), gate(share.template load<Params::kGate>()) {}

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

    __device__ __forceinline__ void write(const QuantisedGlu&, const Share& share, Summary largest) const {
      const float inverse = RowScale{same_bits<float>(largest)}.inverse();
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
    gpu::run_rows(QuantisedGlu<typename decltype(tag)::type>{{}, params.scales}, params.rows, target);
  });
}

}  // namespace infini
