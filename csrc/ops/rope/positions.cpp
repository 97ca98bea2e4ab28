#include "ops/rope/positions.h"

#include <cstdlib>

#include "binding/checks.h"
#include "binding/define.h"
#include "binding/tensors.h"

namespace infini {
namespace {

Tensor checked_positions(const Tensor& pos_ids, c10::SymInt table_length, std::string_view op) {
  const std::string name(op);
  const Checks check{name.c_str()};
  check.ordinary("pos_ids", pos_ids);
  check.integer({"pos_ids", pos_ids});
  check_positions(check.op, pos_ids, table_length.expect_int());
  return pos_ids.to(at::kLong, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
}

}  // namespace

bool checks_indices_in(const Tensor& indices) {
  if (indices.is_cpu()) return true;
  const char* setting = std::getenv("INFINI_OPS_CHECK_POSITIONS");
  return setting && std::string_view(setting) == "1";
}

void check_position(const char* op, Integers positions, int64_t offset, int64_t table_length) {
  const int64_t position = positions[offset];
  if (position >= 0 && position < table_length) return;
  const std::string value =
      positions.is_signed ? c10::str(position) : c10::str(static_cast<uint64_t>(position));
  throw_bad_index(
      op, c10::str("pos_ids must lie in [0, ", table_length, "), the rows of the tables, got ", value));
}

void check_positions(const char* op, const at::Tensor& pos_ids, int64_t table_length) {
  if (!checks_indices_in(pos_ids)) return;
  const at::Tensor on_host = pos_ids.cpu();
  const Integers positions = integers_of(on_host);
  const auto layout = Operands<1>{{&on_host}}.layout(on_host.dim());
  for (int64_t i = 0; i < on_host.numel(); ++i)
    check_position(op, positions, layout.offsets(i)[0], table_length);
}

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define(library, CheckedPositionsOp::kName, "(Tensor pos_ids, SymInt table_length, str op) -> Tensor",
         kEveryDevice, torch::CppFunction(checked_positions));
}

}  // namespace infini
