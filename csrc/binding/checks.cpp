#include "binding/checks.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include <cmath>
#include <optional>

#include "core/overlap.h"

namespace infini {
namespace {

bool has_memory(const at::Tensor& tensor) { return tensor.storage().device_type() != c10::kMeta; }

// Nothing for an empty tensor, or for one with symbolic strides, which is checked when its graph runs.
std::optional<StridedView> view_of(const at::Tensor& tensor) {
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || tensor.numel() == 0) return std::nullopt;
  const auto base = has_memory(tensor) ? reinterpret_cast<intptr_t>(tensor.storage().data()) : 0;
  return StridedView{base + tensor.storage_offset() * tensor.element_size(), tensor.element_size(),
                     tensor.dim(), tensor.sizes().data(), tensor.strides().data()};
}

enum class Sharing { kNone, kSome, kSameElements };

Sharing sharing(const at::Tensor& a, const at::Tensor& b) {
  // Real storages may wrap the same memory, so only their addresses can tell.
  if (!has_memory(a) && !a.is_alias_of(b)) return Sharing::kNone;
  const auto view_a = view_of(a), view_b = view_of(b);
  if (!view_a || !view_b) return Sharing::kNone;
  if (same_elements(*view_a, *view_b)) return Sharing::kSameElements;
  return overlap(*view_a, *view_b) ? Sharing::kSome : Sharing::kNone;
}

std::string describe_view(const Argument& argument) {
  const at::Tensor& tensor = argument.tensor;
  return c10::str(argument.name, " of shape ", tensor.sizes(), " with strides ", tensor.strides(),
                  " at offset ", tensor.storage_offset());
}

}  // namespace

bool same_sizes(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const c10::SymInt& m, const c10::SymInt& n) { return holds(m.sym_eq(n)); });
}

std::string dtype_name(const at::Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

Arguments Checks::name_outs(at::TensorList outs, std::initializer_list<const char*> names) const {
  if (!outs.empty() && outs.size() != names.size())
    fail(op, Status::kBadParam, "outs must be none or ", names.size(), " tensors, got ", outs.size());
  Arguments named;
  for (const at::Tensor& out : outs) named.push_back({names.begin()[named.size()], out});
  return named;
}

void Checks::finite(const char* name, double value) const {
  if (!std::isfinite(value)) fail(op, Status::kBadParam, name, " must be finite, got ", value);
}

void Checks::positive(const char* name, double value) const {
  if (!(value > 0)) fail(op, Status::kBadParam, name, " must be positive, got ", value);
}

void Checks::ordinary(const char* name, const at::Tensor& tensor) const {
  if (!tensor.defined()) fail(op, Status::kBadParam, name, " must be a tensor, got None");
  if (tensor.is_nested()) fail(op, Status::kBadParam, name, " must be a strided tensor, got a nested one");
  if (tensor.layout() != c10::kStrided)
    fail(op, Status::kBadParam, name, " must be a strided tensor, got layout ", tensor.layout());

  // FSDP and offloading free a tensor's memory and leave its shape. A wrapper is checked once it is
  // unwrapped.
  if (at::isTensorSubclassLike(tensor) || !tensor.has_storage()) return;
  const size_t needed = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                                         tensor.storage_offset());
  if (needed > tensor.storage().nbytes()) {
    fail(op, Status::kBadParam, name, " must have the ", needed, " bytes of storage that it spans, got ",
         tensor.storage().nbytes(), ". Was its memory freed?");
  }
}

void Checks::same_device(const Arguments& arguments) const {
  const Argument& first = arguments.front();
  for (const auto& [name, tensor] : arguments) {
    ordinary(name, tensor);
    if (tensor.device() != first.tensor.device()) {
      fail(op, Status::kBadParam, name, " must be on the device of ", first.name, ", ", first.tensor.device(),
           ", got ", tensor.device());
    }
  }
}

void Checks::same_floating_dtype(const Arguments& arguments) const {
  const Argument& first = arguments.front();
  const auto dtype = first.tensor.scalar_type();
  if (dtype != at::kHalf && dtype != at::kBFloat16 && dtype != at::kFloat && dtype != at::kDouble) {
    fail(op, Status::kBadTensorDtype, first.name, " must be float16, bfloat16, float32 or float64, got ",
         dtype_name(first.tensor));
  }
  for (const Argument& argument : arguments) same_dtype(argument, first);
}

void Checks::integer(const Argument& argument) const {
  if (c10::isIntegralType(argument.tensor.scalar_type(), /*includeBool=*/false)) return;
  fail(op, Status::kBadTensorDtype, argument.name, " must have an integer dtype of 8 to 64 bits, got ",
       dtype_name(argument.tensor));
}

void Checks::same_dtype(const Argument& argument, const Argument& model) const {
  if (argument.tensor.dtype() == model.tensor.dtype()) return;
  fail(op, Status::kBadTensorDtype, argument.name, " must have the dtype of ", model.name, ", ",
       dtype_name(model.tensor), ", got ", dtype_name(argument.tensor));
}

void Checks::same_dtype_or_float32(const Argument& argument, const Argument& model) const {
  if (argument.tensor.dtype() == model.tensor.dtype() || argument.tensor.dtype() == at::kFloat) return;
  fail(op, Status::kBadTensorDtype, argument.name, " must be float32 or have the dtype of ", model.name, ", ",
       dtype_name(model.tensor), ", got ", dtype_name(argument.tensor));
}

void Checks::shape(const Argument& argument, c10::SymIntArrayRef expected, const char* source) const {
  if (same_sizes(argument.tensor.sym_sizes(), expected)) return;
  fail(op, Status::kBadTensorShape, argument.name, " must have the shape of ", source, ", ", expected,
       ", got ", argument.tensor.sym_sizes());
}

void Checks::same_shape(const Argument& argument, const Argument& model) const {
  shape(argument, model.tensor.sym_sizes(), model.name);
}

void Checks::writable(const Argument& out, const Arguments& inputs) const {
  const auto view = view_of(out.tensor);
  if (view && !out.tensor.is_contiguous() && overlaps_itself(*view)) {
    fail(op, Status::kBadTensorStrides, out.name, " must not overlap itself, got ", describe_view(out));
  }
  for (const Argument& input : inputs) {
    if (sharing(out.tensor, input.tensor) != Sharing::kSome) continue;
    fail(op, Status::kBadTensorStrides, out.name, " must either be ", input.name, " or not overlap it, got ",
         describe_view(out), " and ", describe_view(input));
  }
}

void Checks::apart(const Argument& out, const Argument& other) const {
  if (sharing(out.tensor, other.tensor) == Sharing::kNone) return;
  fail(op, Status::kBadTensorStrides, out.name, " must not overlap ", other.name, ", got ",
       describe_view(out), " and ", describe_view(other));
}

void Checks::alike(const Arguments& arguments) const {
  same_device(arguments);
  same_floating_dtype(arguments);
  for (const Argument& argument : arguments) same_shape(argument, arguments.front());
}

}  // namespace infini
