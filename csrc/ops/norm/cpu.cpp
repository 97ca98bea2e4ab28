#include "ops/norm/cpu_row.h"
#include "ops/norm/params.h"

namespace infini {
namespace {

template <class T, class Sum, bool kAdds>
void run(const NormParams<kAdds>& params) {
  using A = Acc<T>;
  using V = cpu::Vector<T>;
  const auto norm = Norm<A>::of(params.options, params.rows.columns);
  cpu::for_each_row<T>(params.rows, [&](const auto& row) {
    const auto y = cpu::operand<T>(row, params.kY);
    const auto sum = cpu::operand<Sum, A>(row, kAdds ? params.kSum : params.kX);
    if constexpr (kAdds) {
      const auto x = cpu::operand<T>(row, params.kX);
      const auto residual = cpu::operand<Sum, A>(row, params.kResidual);
      cpu::for_each_vector<V>(row.length, [&](int64_t start, int64_t count) {
        sum.store(start, count, x.load(start, count) + residual.load(start, count));
      });
    }
    const V inverse_rms = norm.inverse_rms(cpu::sum_of_squares(sum, row.length));
    params.weight.values.template visit_present<T>([&](const auto* all) {
      const cpu::Run<std::remove_pointer_t<decltype(all)>, A> weight{all, params.weight.stride};
      const auto scale = [=](int64_t start, int64_t count, auto to, auto from,
                             auto by) __attribute__((always_inline)) {
        to.store(start, count, norm.normed(from.load(start, count), inverse_rms, by.load(start, count)));
      };
      cpu::for_each_vector_of<V>(row.length, scale, y, sum, weight);
    });
  });
}

// Adds the row's part of the weight's gradient to `grad_weight`, unless that is null.
template <class T, class Sum>
void backward_of_row(const NormBackwardParams& params, int64_t index, cpu::Run<Acc<T>> grad_weight) {
  using A = Acc<T>;
  using V = cpu::Vector<T>;
  const cpu::Row row(params.rows, index);
  const auto grad_x = cpu::operand<T>(row, params.kGradX), grad = cpu::operand<T>(row, params.kGrad);
  const auto grad_residual = cpu::operand<Sum, A>(row, params.kGradResidual),
             grad_sum = cpu::operand<Sum, A>(row, params.kGradSum),
             sum = cpu::operand<Sum, A>(row, params.kSum);
  const auto norm = Norm<A>::of(params.options, row.length);
  const auto gains = [&](int64_t start, int64_t count) {
    return norm.gain(cpu::load_weights<T>(params.weight, start, count));
  };

  const double products = cpu::sum_vectors<V>(row.length, [&](int64_t start, int64_t count) {
    return grad.load(start, count) * gains(start, count) * sum.load(start, count);
  });
  const NormSlope<V> slope(norm, cpu::sum_of_squares(sum, row.length), V(products));
  cpu::for_each_vector<V>(row.length, [&](int64_t start, int64_t count) {
    const V g = grad.load(start, count), x = sum.load(start, count);
    V result = slope.of_x(g, x, gains(start, count));
    if (params.has_grad_sum) result = result + grad_sum.load(start, count);
    grad_x.store(start, count, result);
    if constexpr (!std::is_same_v<T, Sum>) grad_residual.store(start, count, result);
    if (grad_weight.first)
      grad_weight.store(start, count, grad_weight.load(start, count) + slope.of_weight(g, x));
  });
}

// Overwrites the table. Adding halves keeps the rounding error down.
template <class A, class Out>
void sum_columns(A* table, int64_t rows, int64_t columns, Out* sums) {
  cpu::parallel_stretches(1, columns, rows, [&](int64_t, int64_t first, int64_t count) {
    for (int64_t left = rows; left > 1; left -= left / 2) {
      for (int64_t row = 0; row < left / 2; ++row) {
        A* const to = table + row * columns + first;
        std::transform(to, to + count, to + (left - left / 2) * columns, to, std::plus<A>{});
      }
    }
    std::copy_n(table + first, count, sums + first);
  });
}

// Rows are grouped by their number alone, so that no bit of the weight's gradient depends on the threads.
template <class T, class Sum>
void run(const NormBackwardParams& params) {
  using A = Acc<T>;
  constexpr int64_t kShortestRun = 16, kEnoughGroups = 128;
  const int64_t rows = params.rows.layout.count(), columns = params.rows.columns;
  const int64_t run = std::clamp(rows / kEnoughGroups, kShortestRun, params.kLongestRun),
                groups = ceil_div(rows, run);
  A* const partials =
      params.grad_weight ? static_cast<A*>(params.borrow(groups * columns * sizeof(A))) : nullptr;

  cpu::parallel_stretches(1, groups, run * columns, [&](int64_t, int64_t first, int64_t count) {
    for (int64_t group = first; group < first + count; ++group) {
      const cpu::Run<A> partial{partials ? partials + group * columns : nullptr, 1};
      if (partials) partial.clear(columns);
      for (int64_t row = group * run; row < std::min(rows, (group + 1) * run); ++row)
        backward_of_row<T, Sum>(params, row, partial);
    }
  });
  if (!partials) return;
  visit_same_or_float<T>(params.weight_dtype, [&](auto tag) {
    sum_columns(partials, groups, columns, static_cast<typename decltype(tag)::type*>(params.grad_weight));
  });
}

template <bool kSumMayDiffer, class Params>
void run_in_dtypes(const Params& params) {
  cpu::visit_dtype(params.rows.dtype, params.sum_dtype, [&](auto tag, auto sum_tag) {
    using T = typename decltype(tag)::type;
    run<T, std::conditional_t<kSumMayDiffer, typename decltype(sum_tag)::type, T>>(params);
  });
}

}  // namespace

template <bool kAdds, Isa isa>
void run_kernel(const NormParams<kAdds>& params, CpuTarget<isa>) {
  run_in_dtypes<kAdds>(params);
}

template <Isa isa>
void run_kernel(const NormBackwardParams& params, CpuTarget<isa>) {
  run_in_dtypes<true>(params);
}

template void run_kernel(const NormParams<false>&, cpu::ThisTarget);
template void run_kernel(const NormParams<true>&, cpu::ThisTarget);
template void run_kernel(const NormBackwardParams&, cpu::ThisTarget);

}  // namespace infini
