// From a valid RMSNorm call to its kernel.
#include <ATen/ops/empty.h>

#include "binding/device.h"
#include "binding/rows.h"
#include "ops/norm/call.h"
#include "ops/norm/params.h"

namespace infini {
namespace {

template <bool kAdds, class... Tensors>
void run_forward(const NormCall& call, const Tensors&... operands) {
  using Params = NormParams<kAdds>;
  Params params{rows_of<typename Params::Rows>(dtype_of(call.x), {{&operands...}}, sizeof...(operands) / 2),
                dtype_of(kAdds ? *call.residual : call.x), describe_weight(call.weight, call.x),
                call.options};
  params.rows.layout.simplify();
  run_on(call.op, call.x.device(), params);
}

}  // namespace

NormWeight describe_weight(const Tensor& weight, const Tensor& x) {
  return {side_of(weight, x), weight.stride(0)};
}

void run_call(at::TensorList outs, const NormCall& call) {
  if (call.x.numel() == 0) return;
  call.residual ? run_forward<true>(call, outs[0], outs[1], call.x, *call.residual)
                : run_forward<false>(call, outs[0], call.x);
}

void run_call(at::TensorList outs, const NormBackwardCall& call) {
  const Tensor &grad_residual = outs[call.keeps_residual_apart], &grad_weight = outs.back();
  if (call.sum.numel() == 0) return void(grad_weight.zero_());

  c10::SmallVector<Tensor, 2> scratch;
  const auto borrow = [&](int64_t bytes) {
    return scratch.emplace_back(at::empty({bytes}, call.sum.options().dtype(at::kByte))).mutable_data_ptr();
  };
  const Tensor& grad_sum = call.grad_sum ? *call.grad_sum : grad_residual;  // whose layout rules out nothing
  const Operands<5> operands{{&outs[0], &grad_residual, &call.grad, &grad_sum, &call.sum}};
  NormBackwardParams params{rows_of<NormBackwardParams::Rows>(dtype_of(call.grad), operands, /*outputs=*/2),
                            dtype_of(call.sum),
                            call.grad_sum.has_value(),
                            describe_weight(call.weight, call.grad),
                            call.options,
                            dtype_of(call.weight),
                            call.weight_learns ? grad_weight.mutable_data_ptr() : nullptr,
                            borrow};
  params.rows.layout.simplify();
  run_on(call.op, call.sum.device(), params);
}

}  // namespace infini
