// Loops on torch's thread pool.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>

namespace infini::cpu {
inline namespace CPU_CAPABILITY {

// Splits a grid of `rows` by `columns` items among the threads, and calls body(row, first_column, count) for
// each stretch of a row. Threads may share a row, so that one long row still uses them all.
template <class Body>
void parallel_stretches(int64_t rows, int64_t columns, int64_t elements_per_item, const Body& body) {
  constexpr int64_t kElementsWorthAThread = 16384;
  const int64_t grain = std::max<int64_t>(1, kElementsWorthAThread / elements_per_item);
  at::parallel_for(0, rows * columns, grain, [&](int64_t begin, int64_t end) {
    int64_t row = begin / columns, column = begin % columns;
    for (int64_t left = end - begin; left > 0; ++row, column = 0) {
      const int64_t count = std::min(left, columns - column);
      body(row, column, count);
      left -= count;
    }
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace infini::cpu
