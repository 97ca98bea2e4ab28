#include "binding/outputs.h"

#include <ATen/ops/empty.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/portable.h"

namespace infini {
namespace {

// Faulting in a large new buffer 4 KiB at a time takes several times as long as any of our kernels.
void prefer_huge_pages([[maybe_unused]] const c10::Storage& storage) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (storage.nbytes() < 2 * kHugePage) return;
  const auto begin = reinterpret_cast<uintptr_t>(storage.data());
  const uintptr_t first = ceil_div(begin, kHugePage), last = (begin + storage.nbytes()) / kHugePage;
  madvise(reinterpret_cast<void*>(first * kHugePage), (last - first) * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace

Tensor allocate(const OutputSpec& spec) {
  Tensor output = at::empty_symint(spec.sizes, spec.options);
  if (output.is_cpu()) prefer_huge_pages(output.storage());
  return output;
}

std::vector<Tensor> on_meta(const OutputSpecs& specs) {
  std::vector<Tensor> outputs;
  for (const OutputSpec& spec : specs)
    outputs.push_back(at::empty_symint(spec.sizes, spec.options.device(c10::kMeta)));
  return outputs;
}

}  // namespace infini
