// From a valid call of rope_and_cache_ to its kernel.
#include "binding/device.h"
#include "binding/tensors.h"
#include "ops/rope/positions.h"
#include "ops/rope_cache/call.h"
#include "ops/rope_cache/params.h"

namespace infini {
namespace {

void check_indices(const RopeCacheCall& call, int64_t capacity) {
  if (!checks_indices_in(call.slots)) return;
  const Tensor slots = call.slots.cpu(),
               positions = call.angles.pos_ids ? call.angles.pos_ids->cpu() : Tensor();
  for (int64_t token = 0; token < slots.size(0); ++token) {
    const int64_t slot = integers_of(slots)[token * slots.stride(0)];
    if (slot >= capacity) {
      throw_bad_index(kRopeAndCache,
                      c10::str("slots must lie below ", capacity, ", the size of the caches, got ", slot));
    }
    if (slot >= 0 && positions.defined())
      check_position(kRopeAndCache, integers_of(positions), token * positions.stride(-1),
                     call.angles.sin.size(0));
  }
}

PagedCache describe_cache(const Tensor& cache, const OptionalTensor& scale) {
  const bool is_paged = cache.dim() == 4;
  return {{cache.mutable_data_ptr(), step_of(cache, -2), cache.stride(-1)},
          is_paged ? step_of(cache, 0) : 0,
          is_paged ? step_of(cache, 1) : 0,
          is_paged ? 0 : step_of(cache, 0),
          cache.dtype() == at::kFloat8_e4m3fn,
          scale ? scale->const_data_ptr<float>() : nullptr};
}

Projection describe_projection(const Tensor& x, void* data, const OptionalTensor& weight, PagedCache cache) {
  return {{data, step_of(x, 1), x.stride(2)},
          step_of(x, 0),
          x.size(1),
          x.size(2),
          weight ? describe_weight(*weight, x) : NormWeight{},
          cache};
}

}  // namespace

void run_rope_cache(const RopeCacheCall& call, const Written& written) {
  const auto& [q, k, k_cache, v_cache] = written;
  if (call.q.numel() == 0 && call.k.numel() == 0 && call.v.numel() == 0) return;
  const int64_t page_size = call.k_cache.size(1), capacity = call.k_cache.size(0) * page_size;
  check_indices(call, capacity);

  const RopeAngles& angles = call.angles;
  RopeCacheParams params{
      dtype_of(call.q),
      dtype_of(angles.sin),
      static_cast<Pairing>(angles.algo),
      {describe_projection(q, q.mutable_data_ptr(), call.q_weight, {}),
       describe_projection(k, k.mutable_data_ptr(), call.k_weight, describe_cache(k_cache, call.k_scale)),
       describe_projection(call.v, input_data(call.v), {}, describe_cache(v_cache, call.v_scale))},
      call.norm,
      describe_angles(angles, /*turns_back=*/false),
      integers_of(call.slots),
      call.q.size(0)};
  if (angles.pos_ids) {
    params.position_stride = angles.pos_ids->stride(-1);
  } else {
    params.sin_stride = step_of(angles.sin, -2);
    params.cos_stride = step_of(angles.cos, -2);
  }
  params.slots_stride = call.slots.stride(0);
  params.page_size = page_size;
  params.capacity = capacity;
  run_on(kRopeAndCache, call.q.device(), params);
}

}  // namespace infini
