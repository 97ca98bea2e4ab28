"""What rope_and_cache_ becomes in a graph: an operator that writes to no argument, and PyTorch's own writes.

The reason is that of NAME_out in _tracing.py. With dynamic shapes, PyTorch's own handling gets even the two
halves of one KV buffer wrong.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._native import ops
from ._operator import on_meta


def register_cache_tracing() -> None:
    torch.library.register_fake(ops.rope_and_cache_.default, ops._check_rope_and_cache.default)
    torch.library.register_fake(ops._rope_and_stage.default, _fake_stage)
    torch.library.register_torch_dispatch(ops.rope_and_cache_.default, FunctionalTensorMode, _functionalise)


def _fake_stage(*arguments: Any) -> tuple[Tensor, ...]:
    ops._check_rope_and_cache(*map(on_meta, arguments))
    q, k, v, _, _, _, k_cache, v_cache = arguments[:8]
    return q.new_empty(q.shape), k.new_empty(k.shape), k_cache.new_empty(k.shape), v_cache.new_empty(v.shape)


def _functionalise(mode: Any, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> Any:
    if any(map(is_traceable_wrapper_subclass, arguments)):
        return NotImplemented  # a DTensor comes back with its local shard
    q, k, _, _, _, _, k_cache, v_cache, slots = arguments[:9]
    with mode:
        new_q, new_k, k_rows, v_rows = ops._rope_and_stage.default(*arguments)
        q.copy_(new_q)
        k.copy_(new_k)
        _store(slots, (k_cache, k_rows), (v_cache, v_rows))
    return None


def _store(slots: Tensor, *caches_and_rows: tuple[Tensor, Tensor]) -> None:
    """An indexed write cannot leave a token out. So a token without a slot repeats the write of one that has
    a slot, and if none has, all put back what the first slot holds."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # which is slow to import

    pages, page_size = caches_and_rows[0][0].shape[:2]
    if guard_or_false(slots.numel() * pages * page_size == 0):
        return
    has_slot = (slots >= 0) & (slots < pages * page_size)
    tokens = torch.arange(slots.numel(), device=slots.device)
    # Padded, because a graph that was traced with tokens may be run without.
    last_with_slot = F.pad(tokens.where(has_slot, -1), (0, 1), value=-1).amax()
    sources, any_has = tokens.where(has_slot, last_with_slot.clamp_min(0)), last_with_slot >= 0
    targets = slots[sources].where(any_has, 0).long()
    for cache, rows in caches_and_rows:
        # Inductor cannot choose between float8s.
        wide = torch.float32 if cache.element_size() == 1 else cache.dtype
        stored = rows[sources].to(wide).where(any_has, cache[0, 0].to(wide))
        _put(cache, targets // page_size, targets % page_size, stored.to(cache.dtype))


def _put(cache: Tensor, pages: Tensor, offsets: Tensor, rows: Tensor) -> None:
    """Inductor would copy a whole buffer to write to a view of it, so the write goes to the buffer."""
    from torch._higher_order_ops.auto_functionalize import get_base

    buffer = get_base(cache)
    is_dense = torch.ops.aten.is_non_overlapping_and_dense
    if buffer is None or cache.numel() == 0 or buffer.dtype != cache.dtype or not is_dense(buffer):
        cache.index_put_((pages, offsets), rows)
        return

    def unravel(place: Any) -> list[Any]:
        strides = (torch.sym_max(stride, 1) for stride in buffer.stride())  # that of a size of 1 may be 0
        return [place // stride % size for size, stride in zip(buffer.shape, strides, strict=True)]

    def ravel(indices: Iterable[Any], like: Tensor) -> Any:
        return sum(index * stride for index, stride in zip(indices, like.stride(), strict=True))

    # As constants, since a graph would read one storage offset at run time and assume the other.
    start = ravel(map(int, unravel(cache.storage_offset() - buffer.storage_offset())), buffer)
    heads, channels = (torch.arange(size, device=cache.device) for size in cache.shape[2:])
    places = start + ravel([pages[:, None, None], offsets[:, None, None], heads[:, None], channels], cache)
    buffer.index_put_(tuple(unravel(places)), rows)
