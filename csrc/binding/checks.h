// Validation that operators share. It works on symbolic sizes, so that traced calls meet the same rules.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "binding/errors.h"

namespace infini {

struct Argument {
  const char* name;
  at::Tensor tensor;
};

using Arguments = c10::SmallVector<Argument, 8>;

inline Arguments joined(Arguments first, const Arguments& second) {
  first.append(second);
  return first;
}

// Where the answer depends on a size that is unknown while tracing, it is yes, and the graph asserts it.
inline bool holds(const c10::SymBool& condition) { return condition.expect_true(__FILE__, __LINE__); }

bool same_sizes(c10::SymIntArrayRef a, c10::SymIntArrayRef b);

// A dtype as Python spells it.
std::string dtype_name(const at::Tensor& tensor);

// The checks of one operator, listed in the order in which it should make them.
struct Checks {
  const char* op;

  // Pairs the outputs that a call was given, all or none, with their names.
  Arguments name_outs(at::TensorList outs, std::initializer_list<const char*> names) const;

  void finite(const char* name, double value) const;
  void positive(const char* name, double value) const;

  // Strided, not nested, and with all of its memory.
  void ordinary(const char* name, const at::Tensor& tensor) const;
  // Also that all are ordinary.
  void same_device(const Arguments& arguments) const;

  // The first must be floating, and the others like it.
  void same_floating_dtype(const Arguments& arguments) const;
  void integer(const Argument& argument) const;
  void same_dtype(const Argument& argument, const Argument& model) const;
  void same_dtype_or_float32(const Argument& argument, const Argument& model) const;

  void shape(const Argument& argument, c10::SymIntArrayRef expected, const char* source) const;
  void same_shape(const Argument& argument, const Argument& model) const;

  // `out` must not overlap itself, nor any of `inputs` without being it.
  void writable(const Argument& out, const Arguments& inputs) const;
  void apart(const Argument& out, const Argument& other) const;

  // For the operands of an elementwise operator: one device, one floating dtype and one shape.
  void alike(const Arguments& arguments) const;
};

}  // namespace infini
