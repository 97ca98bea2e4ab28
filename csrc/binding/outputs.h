// New output tensors.
#pragma once

#include <vector>

#include "binding/operator.h"

namespace infini {

Tensor allocate(const OutputSpec& spec);
std::vector<Tensor> on_meta(const OutputSpecs& specs);

}  // namespace infini
