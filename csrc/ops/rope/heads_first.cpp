// rope_qk for tensors as transformers' attention has them. Made in Python, these views would take a decode
// step longer than the operator does.
#include "binding/define.h"
#include "ops/rope/call.h"

namespace infini {
namespace {

constexpr const char* kHeadsFirst = "_rope_heads_first";

void check_rank(const char* name, const Tensor& tensor, int64_t least) {
  Checks{kHeadsFirst}.ordinary(name, tensor);
  if (tensor.dim() >= least) return;
  fail(kHeadsFirst, Status::kBadTensorShape, name, " must have ", least, " or more dimensions, got ",
       tensor.sym_sizes());
}

// q and k are [batch, heads, seq, dim]. The tables have a row for each token, with each angle `copies` times.
TensorPair rope_heads_first(const Tensor& q, const Tensor& k, const Tensor& sin, const Tensor& cos,
                            int64_t algo, int64_t copies) {
  Checks{kHeadsFirst}.positive("copies", copies);
  check_rank("q", q, 3), check_rank("k", k, 3), check_rank("sin", sin, 1), check_rank("cos", cos, 1);
  const int64_t pairs = (sin.sym_size(-1) / copies).guard_int(__FILE__, __LINE__);
  const Results turned =
      dispatch_rope(/*turns_back=*/false, {q.transpose(1, 2), k.transpose(1, 2)},
                    {std::nullopt, sin.slice(-1, 0, pairs), cos.slice(-1, 0, pairs), algo, 2 * pairs});
  return {turned[0].transpose(1, 2), turned[1].transpose(1, 2)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(infini, library) {
  using c10::DispatchKey, torch::CppFunction;
  const std::string name = kHeadsFirst;
  define(library, name,
         "(Tensor q, Tensor k, Tensor sin, Tensor cos, int algo, int copies) -> (Tensor, Tensor)",
         DispatchKey::CompositeImplicitAutograd, CppFunction(&rope_heads_first));
  implement(library, name, DispatchKey::FuncTorchDynamicLayerFrontMode, CppFunction(&rope_heads_first));
}

}  // namespace infini
