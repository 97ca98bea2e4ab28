// What normalising a row takes on the CPU.
#pragma once

#include "cpu/rows.h"
#include "ops/norm/arithmetic.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

template <class T>
INFINI_INLINE Vector<T> load_weights(const NormWeight& weight, int64_t start, int64_t count) {
  return weight.values.visit_present<T>([&](const auto* all) {
    return Run<std::remove_pointer_t<decltype(all)>, Acc<T>>{all, weight.stride}.load(start, count);
  });
}

template <class T, class A>
INFINI_INLINE auto sum_of_squares(Run<T, A> x, int64_t length) {
  using V = at::vec::Vectorized<A>;
  return V(sum_vectors<V>(length, [&](int64_t start, int64_t count) {
    const V values = x.load(start, count);
    return values * values;
  }));
}

}  // namespace CPU_CAPABILITY
}  // namespace infini::cpu
