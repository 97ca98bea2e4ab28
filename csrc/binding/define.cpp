#include "binding/define.h"

#include "binding/checks.h"

namespace infini {
namespace {

using c10::DispatchKey;

const char* unqualified_name(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  return name.c_str() + name.rfind(':') + 1;
}

// Calls visit(schema's argument, value) for each tensor that a boxed call has on its stack.
template <class Visit>
void for_each_tensor(const c10::OperatorHandle& op, torch::jit::Stack& stack, Visit visit) {
  const auto& arguments = op.schema().arguments();
  auto value = stack.end() - arguments.size();
  for (const c10::Argument& argument : arguments) {
    if (value->isTensor() && value->toTensor().defined()) visit(argument, *value);
    ++value;
  }
}

void without_gradients(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  for_each_tensor(op, *stack, [&](const c10::Argument& argument, const c10::IValue& value) {
    const at::Tensor& tensor = value.toTensor();
    if (!needs_gradient(&tensor) && !has_tangent(&tensor)) return;
    const std::string& name = op.schema().name();
    const bool is_out = name.rfind("_out") == name.size() - 4;
    const std::string problem =
        c10::str(name, is_out ? ": out=" : ": this operator",
                 " does not support automatic differentiation, but ", argument.name());
    TORCH_CHECK(!has_tangent(&tensor), problem, " has a forward-mode tangent");
    TORCH_CHECK(false, problem, " requires grad. ", is_out ? "Drop out=, or call" : "Call",
                " it under torch.no_grad()");
  });
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

void bump_versions(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  c10::SmallVector<at::Tensor, 4> written;
  for_each_tensor(op, *stack, [&](const c10::Argument& argument, const c10::IValue& value) {
    if (!argument.alias_info()) return;
    TORCH_CHECK(!value.toTensor().is_inference() || c10::InferenceMode::is_enabled(), op.schema().name(),
                ": ", argument.name(),
                " is an inference tensor, and can only be written inside torch.inference_mode()");
    written.push_back(value.toTensor());
  });
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  for (const at::Tensor& tensor : written) tensor.unsafeGetTensorImpl()->bump_version();
}

// torch's fallback for lazily negated views expects an operator to return what it writes, and ours do not.
void resolve_negations(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  for_each_tensor(op, *stack, [&](const c10::Argument& argument, c10::IValue& value) {
    if (argument.alias_info() && value.toTensor().is_neg()) {
      fail(unqualified_name(op), Status::kBadParam, argument.name(),
           " must be an ordinary tensor, got a negated view");
    }
    value = value.toTensor().resolve_neg();
  });
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::Negative),
                     stack);
}

// Nested tensors never reach an operator's own checks.
void refuse_nested(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Checks check{unqualified_name(op)};
  for_each_tensor(op, *stack, [&](const c10::Argument& argument, const c10::IValue& value) {
    check.ordinary(argument.name().c_str(), value.toTensor());
  });
  fail(check.op, Status::kBadParam, "no argument may be a nested tensor");
}

}  // namespace

void implement(torch::Library& library, const std::string& name, DispatchKey key, torch::CppFunction kernel) {
  library.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
}

void define(torch::Library& library, const std::string& name, const std::string& signature, DispatchKey key,
            torch::CppFunction kernel) {
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  implement(library, name, key, std::move(kernel));
  implement(library, name, DispatchKey::CompositeImplicitAutogradNestedTensor,
            torch::CppFunction::makeFromBoxedFunction<refuse_nested>());
}

void refuse_gradients(torch::Library& library, const std::string& name) {
  implement(library, name, DispatchKey::Autograd,
            torch::CppFunction::makeFromBoxedFunction<without_gradients>());
}

void define_writing(torch::Library& library, const std::string& name, const std::string& arguments,
                    torch::CppFunction kernel) {
  using torch::CppFunction;
  define(library, name, "(" + arguments + ") -> ()", kEveryDevice, std::move(kernel));
  refuse_gradients(library, name);
  implement(library, name, DispatchKey::ADInplaceOrView, CppFunction::makeFromBoxedFunction<bump_versions>());
  implement(library, name, DispatchKey::Negative, CppFunction::makeFromBoxedFunction<resolve_negations>());
}

void define_out(torch::Library& library, const std::string& name, const std::vector<std::string>& outputs,
                const std::string& arguments, torch::CppFunction kernel) {
  std::string written;
  char alias = 'a';
  for (const std::string& output : outputs) written += c10::str("Tensor(", alias++, "!) ", output, ", ");
  define_writing(library, name + "_out", written + arguments, std::move(kernel));
}

}  // namespace infini
