// Helpers for kernels that work row by row.
#pragma once

#include "core/rows.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

// Calls body(operands, visible) for each row, which writes the visible columns; the others become 0.
template <class T, int kOperands, class Body>
void for_each_row(const Rows<kOperands>& rows, const Body& body) {
  parallel_stretches(1, rows.layout.count(), rows.columns, [&](int64_t, int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) {
      const auto at = rows.layout.offsets(row);
      Array<Run<T>, kOperands> runs;
      for (int k = 0; k < kOperands; ++k)
        runs[k] = {static_cast<T*>(rows.data[k]) + at[k], rows.column_strides[k]};
      const int64_t visible = at[Rows<kOperands>::kVisible];
      body(runs, visible);
      runs[0].from(visible).clear(rows.columns - visible);
    }
  });
}

// Adds up term(start, count) over the vectors of [0, length). Short runs are added in registers and their
// sums in a wider type, which keeps the rounding error from growing with the length.
template <class V, class Term>
INFINI_INLINE double sum_vectors(int64_t length, Term&& term) {
  constexpr int64_t kRun = 16 * V::size();
  std::conditional_t<std::is_same_v<typename V::value_type, float>, double, long double> total = 0;
  for (int64_t run = 0; run < length; run += kRun) {
    V sum(0);
    for_each_vector<V>(std::min(kRun, length - run),
                       [&](int64_t start, int64_t count) { sum = sum + term(run + start, count); });
    total += at::vec::vec_reduce_all<typename V::value_type>(std::plus<V>{}, sum);
  }
  return total;
}

}  // namespace CPU_CAPABILITY
}  // namespace infini::cpu
