// The kinds of gated activation: their options and schemas.
#include "binding/define.h"
#include "ops/gated/forms.h"

namespace infini {

struct SwiGluKind {
  static constexpr const char *kSeparate = "swiglu", *kSeparateBackward = "_swiglu_backward";
  static constexpr const char *kPacked = "silu_and_mul", *kPackedBackward = "_silu_and_mul_backward";
  static constexpr const char* kOptions = "float alpha=1.0, float? limit=None, float up_bias=0.0";
  using Forms = GatedForms<SwiGluKind, double, std::optional<double>, double>;

  static void check(const Checks& check, double alpha, std::optional<double> limit, double up_bias) {
    check.finite("alpha", alpha);
    if (limit) check.positive("limit", *limit);
    check.finite("up_bias", up_bias);
  }

  template <class Visit>
  static auto with_functor(Visit visit, double alpha, std::optional<double> limit, double up_bias) {
    if (alpha == 1 && !limit && up_bias == 0) return visit(Glu<Silu>{});
    return visit(ClampedSwiGlu{{{alpha}}, limit.value_or(INFINITY), up_bias});
  }
};

struct GeGluKind {
  static constexpr const char *kSeparate = "geglu", *kSeparateBackward = "_geglu_backward";
  static constexpr const char *kPacked = "gelu_and_mul", *kPackedBackward = "_gelu_and_mul_backward";
  static constexpr const char* kOptions = "str approximate=\"none\"";
  using Forms = GatedForms<GeGluKind, std::string_view>;

  static void check(const Checks& check, std::string_view approximate) {
    if (approximate == "none" || approximate == "tanh") return;
    fail(check.op, Status::kBadParam, "approximate must be 'none' or 'tanh', got '", approximate, "'");
  }

  template <class Visit>
  static auto with_functor(Visit visit, std::string_view approximate) {
    return approximate == "tanh" ? visit(Glu<TanhGelu>{}) : visit(Glu<Gelu>{});
  }
};

namespace {

template <class Kind>
void define_kind(torch::Library& library) {
  using Forms = typename Kind::Forms;
  const std::string options = Kind::kOptions;
  define_operator<typename Forms::Separate>(library, "Tensor up, Tensor gate, " + options, {"out"});
  define_operator<typename Forms::SeparateBackward>(library,
                                                    "Tensor grad, Tensor up, Tensor gate, " + options);
  define_operator<typename Forms::Packed>(library, "Tensor gate_up, " + options, {"out"});
  define_operator<typename Forms::PackedBackward>(library, "Tensor grad, Tensor gate_up, " + options);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(infini, library) {
  define_kind<SwiGluKind>(library);
  define_kind<GeGluKind>(library);
}

}  // namespace infini
