// The check of positions against the tables' length.
#pragma once

#include "binding/operator.h"
#include "core/dtype.h"

namespace infini {

// Whether indices are looked at before a launch: where that needs no synchronisation, or the user asks for
// one.
bool checks_indices_in(const Tensor& indices);

// Raises for a position outside the tables, if checks_indices_in(pos_ids).
void check_positions(const char* op, const Tensor& pos_ids, int64_t table_length);

// Raises unless positions[offset], which is on the host, lies in the tables.
void check_position(const char* op, Integers positions, int64_t offset, int64_t table_length);

// check_positions as an operator that returns the positions as int64, for a formula, which cannot look at
// values.
struct CheckedPositionsOp {
  static constexpr const char* kName = "_checked_positions";
  using Call = Tensor(const Tensor& pos_ids, c10::SymInt table_length, std::string_view op);
};

}  // namespace infini
