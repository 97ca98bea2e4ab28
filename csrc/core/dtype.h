// Element types as run-time values, and the way back to C++ types.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/portable.h"

namespace infini {

enum class DType : uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

// The type in which arithmetic on stored T is done.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
struct TypeTag {
  using type = T;
};

// Calls visit(TypeTag<T>) for the dtype. The CPU and the GPU each bring their own 16-bit types.
template <class Float16, class BFloat16, class Visit>
void visit_dtype(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::kFloat16:
      return visit(TypeTag<Float16>{});
    case DType::kBFloat16:
      return visit(TypeTag<BFloat16>{});
    case DType::kFloat32:
      return visit(TypeTag<float>{});
    case DType::kFloat64:
      return visit(TypeTag<double>{});
  }
}

// For side inputs such as tables, which have either the main input's type T or float32.
template <class T, class Visit>
void visit_same_or_float(DType dtype, Visit&& visit) {
  dtype == DType::kFloat32 ? visit(TypeTag<float>{}) : visit(TypeTag<T>{});
}

// Calls visit(TypeTag<T>, TypeTag<SideType>) for a main input and such a side.
template <class Float16, class BFloat16, class Visit>
void visit_dtype(DType dtype, DType side_dtype, Visit&& visit) {
  visit_dtype<Float16, BFloat16>(dtype, [&](auto tag) {
    visit_same_or_float<typename decltype(tag)::type>(side_dtype,
                                                      [&](auto side_tag) { visit(tag, side_tag); });
  });
}

// A side input whose type is a run-time switch within a kernel: bool, float32 or the main input's.
struct Side {
  enum class Type : uint8_t { kAbsent, kBool, kFloat32, kMain };

  const void* data = nullptr;
  Type type = Type::kAbsent;

  // Returns visit(pointer to the elements), for a side that is known to be floating.
  template <class Main, class Visit>
  INFINI_INLINE auto visit_present(Visit visit) const {
    if constexpr (!std::is_same_v<Main, float>) {
      if (type == Type::kFloat32) return visit(static_cast<const float*>(data));
    }
    return visit(static_cast<const Main*>(data));
  }

  // The same for any side; one that is absent or bool is not visited.
  template <class Main, class Visit>
  INFINI_INLINE void visit_floats(Visit visit) const {
    if (type == Type::kMain || type == Type::kFloat32) visit_present<Main>(visit);
  }
};

// Integers of any of the eight dtypes. Their type is a run-time switch: a template parameter would
// multiply the kernels by eight for the sake of one load per token.
struct Integers {
  const void* data = nullptr;
  uint8_t bytes = 0;
  bool is_signed = false;

  // A uint64 past INT64_MAX comes out negative, which is as invalid an index as the original.
  INFINI_INLINE int64_t operator[](int64_t i) const {
    if (bytes == 8) return read<int64_t>(i);
    if (bytes == 4) return is_signed ? read<int32_t>(i) : read<uint32_t>(i);
    if (bytes == 2) return is_signed ? read<int16_t>(i) : read<uint16_t>(i);
    return is_signed ? read<int8_t>(i) : read<uint8_t>(i);
  }

  INFINI_INLINE const void* address(int64_t i) const { return static_cast<const char*>(data) + i * bytes; }

  // The low word, past any cache that could keep a value which is still being written; 0 for narrower types.
  INFINI_INLINE uint32_t guess(int64_t i) const {
    return bytes < 4 ? 0 : *static_cast<const volatile uint32_t*>(address(i));
  }

  template <class Int>
  INFINI_INLINE int64_t read(int64_t i) const {
    return static_cast<const Int*>(data)[i];
  }
};

}  // namespace infini
