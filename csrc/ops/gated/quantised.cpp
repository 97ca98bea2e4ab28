// The operator silu_and_mul_fp8 (see binding/operator.h).
#include "ops/gated/quantised.h"

#include "binding/define.h"
#include "binding/device.h"
#include "binding/rows.h"
#include "ops/gated/check.h"

namespace infini {
namespace {

struct SiluAndMulFp8 : Signature<TensorPair, const Tensor&> {
  static constexpr const char* kName = "silu_and_mul_fp8";
  static constexpr bool kIsDifferentiable = false;

  static OutputSpecs check(at::TensorList, const Tensor& gate_up) {
    OutputSpec values = check_halves({kName}, gate_up, {}), scales = values;
    values.options = values.options.dtype(at::kFloat8_e4m3fn);
    scales.options = scales.options.dtype(at::kFloat);
    scales.sizes.back() = 1;
    return {values, scales};
  }

  static void run(at::TensorList outs, const Tensor& gate_up) {
    const Tensor &values = outs[0], &scales = outs[1];
    if (values.numel() == 0) return void(scales.zero_());
    const auto [gate, up] = halves_of(gate_up);
    QuantisedGluParams params{
        rows_of<QuantisedGluParams::Rows>(dtype_of(up), {{&values, &up, &gate}}, /*outputs=*/1),
        scales.mutable_data_ptr<float>()};
    add_side(params.rows.layout, params.kScale, scales, scales.dim() - 1);
    params.rows.layout.simplify();
    run_on(kName, up.device(), params);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(infini, library) { define_operator<SiluAndMulFp8>(library, "Tensor gate_up"); }

}  // namespace infini
