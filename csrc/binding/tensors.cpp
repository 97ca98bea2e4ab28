#include "binding/tensors.h"

#include <ATen/ops/empty.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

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

at::Tensor new_output(const at::Tensor& model, c10::SymIntArrayRef sizes) {
  at::Tensor output = at::empty_symint(sizes, model.options());
  // Not is_cpu(), which a fake tensor also claims.
  if (output.has_storage() && output.storage().device_type() == c10::kCPU)
    prefer_huge_pages(output.storage());
  return output;
}

}  // namespace infini
