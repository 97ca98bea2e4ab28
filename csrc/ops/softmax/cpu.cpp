#include "cpu/rows.h"
#include "ops/softmax/params.h"

namespace infini {
namespace {

template <class T>
void softmax_row(const Logits<Acc<T>> logits, cpu::Run<T> y, cpu::Run<T> x, int64_t visible) {
  using A = Acc<T>;
  using V = cpu::Vector<T>;
  const auto logits_at = [&](int64_t start, int64_t count) {
    const V values = logits.logit(x.load(start, count));
    return count == V::size() ? values : V::set(V(Logits<A>::kHidden), values, count);
  };

  // A NaN may get lost in the maximum; it still reaches the sum.
  const auto larger = [](V a, V b) { return at::vec::clamp_min(a, b); };
  V maxima(Logits<A>::kLowest);
  cpu::for_each_vector<V>(
      visible, [&](int64_t start, int64_t count) { maxima = larger(logits_at(start, count), maxima); });
  const V max(at::vec::vec_reduce_all<A>(larger, maxima));
  const auto weights_at = [&](int64_t start, int64_t count) {
    return logits.weight(logits_at(start, count), max);
  };

  // Weights wait on the stack for their sum. Those of a longer row are computed again.
  constexpr int64_t kKept = 65536 / sizeof(A);
  A kept[kKept];
  const double sum = cpu::sum_vectors<V>(visible, [&](int64_t start, int64_t count) {
    const V weights = weights_at(start, count);
    if (start < kKept) weights.store(kept + start);
    return weights;
  });

  const V normaliser(sum == 0 ? 0 : 1 / sum);
  cpu::for_each_vector<V>(visible, [&](int64_t start, int64_t count) {
    y.store(start, count, (start < kKept ? V::loadu(kept + start) : weights_at(start, count)) * normaliser);
  });
}

template <class T>
void softmax_backward_row(Acc<T> scale, cpu::Run<T> grad_x, cpu::Run<T> grad, cpu::Run<T> y,
                          int64_t visible) {
  using V = cpu::Vector<T>;
  const V mean(cpu::sum_vectors<V>(
      visible, [&](int64_t start, int64_t count) { return y.load(start, count) * grad.load(start, count); }));
  cpu::for_each_vector<V>(visible, [&](int64_t start, int64_t count) {
    grad_x.store(start, count,
                 softmax_gradient(grad.load(start, count), y.load(start, count), mean, V(scale)));
  });
}

}  // namespace

template <Isa isa>
void run_kernel(const SoftmaxParams& params, CpuTarget<isa>) {
  cpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const auto logits = Logits<Acc<T>>::scaled_by(params.scale);
    cpu::for_each_row<T>(params.rows, [&](const auto& runs, int64_t visible) {
      softmax_row(logits, runs[0], runs[1], visible);
    });
  });
}

template <Isa isa>
void run_kernel(const SoftmaxBackwardParams& params, CpuTarget<isa>) {
  cpu::visit_dtype(params.rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    cpu::for_each_row<T>(params.rows, [&](const auto& runs, int64_t visible) {
      softmax_backward_row<T>(params.scale, runs[0], runs[1], runs[2], visible);
    });
  });
}

template void run_kernel(const SoftmaxParams&, cpu::ThisTarget);
template void run_kernel(const SoftmaxBackwardParams&, cpu::ThisTarget);

}  // namespace infini
