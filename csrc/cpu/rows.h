// Helpers for kernels that work row by row.
#pragma once

#include "core/rows.h"
#include "cpu/parallel.h"
#include "cpu/vector.h"

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

// The visible part of a row.
template <class T, class Rows>
struct Row {
  Array<Run<T>, Rows::kOperands> operands;
  Offsets<Rows::kOffsets> offsets;  // of the whole row
  int64_t first_column;
  int64_t length;
};

// Calls body(Row) for each row, which writes the visible columns; the others become 0.
template <class T, class Rows, class Body>
void for_each_row(const Rows& rows, const Body& body) {
  parallel_stretches(1, rows.layout.count(), rows.columns, [&](int64_t, int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      const auto at = rows.layout.offsets(index);
      const auto whole = [&](int k) {
        return Run<T>{static_cast<T*>(rows.data[k]) + at[k], rows.column_strides[k]};
      };
      const int64_t end = at[Rows::kVisibleEnd], begin = std::max<int64_t>(0, end - rows.window);
      Row<T, Rows> row{{}, at, begin, end - begin};
      for (int k = 0; k < Rows::kOperands; ++k) row.operands[k] = whole(k).from(begin);
      body(row);
      whole(0).clear(begin);
      whole(0).from(end).clear(rows.columns - end);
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
