// The host's choice of how wide a kernel's packs are.
#pragma once

#include "gpu/pack.h"

namespace infini::gpu {

// Finds the widest pack, up to kFull elements, that every address and count shown to it allows.
template <int kFull>
class PackWidth {
 public:
  void must_divide(int64_t elements) {
    while (elements % width_ != 0) width_ /= 2;
  }

  template <class Element>
  void must_align(const Element* first) {
    const auto address = reinterpret_cast<uintptr_t>(first);
    if (address % kWidestAccess != 0) must_divide(address / sizeof(Element));
  }

  template <class Main>
  void must_align(Side side) {
    side.type == Side::Type::kFloat32 ? must_align(static_cast<const float*>(side.data))
                                      : must_align(static_cast<const Main*>(side.data));
  }

  void must_be_dense(int64_t stride) {
    if (stride != 1) width_ = 1;
  }

  int value() const { return width_; }
  bool is_full() const { return width_ == kFull; }

 private:
  int width_ = kFull;
};

// Calls visit(std::integral_constant<int, value>) for a power of two up to kLargest.
template <int kLargest, class Visit>
void visit_power_of_two(int value, Visit&& visit) {
  if constexpr (kLargest > 1) {
    if (value < kLargest) return visit_power_of_two<kLargest / 2>(value, visit);
  }
  visit(std::integral_constant<int, kLargest>{});
}

}  // namespace infini::gpu
