// The schemas of rope and rope_qk.
#include "binding/define.h"
#include "ops/rope/call.h"

namespace infini {
namespace {

template <auto kStep>
auto rope(at::TensorList outs, const at::Tensor& x, const std::optional<at::Tensor>& pos_ids,
          const at::Tensor& sin, const at::Tensor& cos, int64_t algo, std::optional<int64_t> rotary_dim) {
  return kStep({"rope",
                {{"x", x}},
                name_outs(outs, {"out"}),
                pos_ids,
                {"sin_table", sin},
                {"cos_table", cos},
                algo,
                rotary_dim});
}

template <auto kStep>
auto rope_qk(at::TensorList outs, const at::Tensor& q, const at::Tensor& k,
             const std::optional<at::Tensor>& pos_ids, const at::Tensor& sin, const at::Tensor& cos,
             int64_t algo, std::optional<int64_t> rotary_dim) {
  return kStep({"rope_qk",
                {{"q", q}, {"k", k}},
                name_outs(outs, {"q_out", "k_out"}),
                pos_ids,
                {"sin_table", sin},
                {"cos_table", cos},
                algo,
                rotary_dim});
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  const std::string angles =
      "Tensor? pos_ids, Tensor sin_table, Tensor cos_table, int algo=1, int? rotary_dim=None";
  define_operator<1, rope<check_rope>, rope<run_rope>>(library, {"rope", {"out"}, "Tensor x, " + angles});
  define_operator<2, rope_qk<check_rope>, rope_qk<run_rope>>(
      library, {"rope_qk", {"q_out", "k_out"}, "Tensor q, Tensor k, " + angles});
}

}  // namespace
}  // namespace infini
