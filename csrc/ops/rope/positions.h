// The check of positions against the tables' length.
#pragma once

#include "binding/operator.h"

namespace infini {

// Raises for a position outside the tables, where that needs no synchronisation or the user asks for one.
void check_positions(const char* op, const Tensor& pos_ids, int64_t table_length);

// The same as an operator that returns the positions as int64, for a formula, which cannot look at values.
struct CheckedPositionsOp {
  static constexpr const char* kName = "_checked_positions";
  using Call = Tensor(const Tensor& pos_ids, c10::SymInt table_length, std::string_view op);
};

}  // namespace infini
