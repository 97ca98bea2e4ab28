"""Which dimensions of each operator may be sharded. Importing this registers the rules."""

import functools
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from .._errors import value_error
from .._native import ops
from .dispatch import Labelling, register, register_in_place, register_replicated
from .plan import SUMMED, WHOLE, Heads, Labels


def leading(x: Tensor, whole_dims: int) -> Labels:
    return [*range(x.dim() - whole_dims), *[WHOLE] * whole_dims]


def rowwise(*arguments: Any, whole_dims: int, outputs: int = 1) -> Labelling:
    """For tensors of one rank, of which any dimension but the last `whole_dims` may be split."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    labels = leading(tensors[0], whole_dims)
    return Labelling([labels] * outputs, [labels] * len(tensors))


def scores(x: Tensor, is_causal: bool) -> Labels:
    """A row finds its diagonal from its index, so rows are split only where there is none."""
    return leading(x, 2 if is_causal else 1)


def broadcast(mask: Tensor | None, labels: Labels) -> Labels:
    shape = () if mask is None else mask.shape
    return [WHOLE if size == 1 else labels[dim - len(shape)] for dim, size in enumerate(shape)]


def causal_softmax(x: Tensor, _scale: float = 1.0, mask: Tensor | None = None, *_rest: Any) -> Labelling:
    labels = scores(x, is_causal=True)
    return Labelling([labels], [labels], [(), broadcast(mask, labels), (), (), labels[-3:-2]])


def masked_softmax(x: Tensor, mask: Tensor | None, *_rest: Any) -> Labelling:
    labels = scores(x, is_causal=False)
    return Labelling([labels], [labels], [broadcast(mask, labels), (), (), labels[-3:-2]])


def softmax_with_sink_shares(
    x: Tensor, mask: Tensor | None, _sinks: Any, is_causal: bool, *_rest: Any
) -> Labelling:
    labels = scores(x, is_causal)
    return Labelling([labels, labels[:-1]], [labels], [broadcast(mask, labels), labels[-3:-2]])


def masked_softmax_backward(_grad: Tensor, y: Tensor, _x: Any, is_causal: bool, *_rest: Any) -> Labelling:
    labels = scores(y, is_causal)
    return Labelling([labels, labels[:-1]], [labels, labels], [labels])


def rope(*arguments: Any, names: str) -> Labelling:
    x, (pos_ids, sin_table) = arguments[0], arguments[len(names) :][:2]
    tokens = ["batch", "seq"][4 - x.dim() :]
    heads = [[*tokens, Heads(name), WHOLE] for name in names]

    def per_token(shape: tuple[int, ...]) -> list[str]:
        return ["seq"] if len(shape) == 1 else [WHOLE if shape[0] == 1 else "batch", "seq"]

    if pos_ids is None:
        positions, table = [], [*per_token(sin_table.shape[:-1]), WHOLE]
    else:
        positions, table = per_token(pos_ids.shape), [WHOLE, WHOLE]
    return Labelling(heads, heads, [positions, table, table])


def rope_and_cache(*arguments: Any) -> Labelling:
    """Tokens are never split: each rank's copy of a cache must get all of them."""
    q, kv = ([WHOLE, Heads(name), WHOLE] for name in ("q", "kv"))
    cache = [WHOLE, *kv]
    return Labelling(
        [q, kv, cache, cache], [q, kv, kv], [(), (), (), cache, cache, *[()] * len(arguments[8:])]
    )


def rms_norm(x: Tensor, *_rest: Any, rows: int) -> Labelling:
    labels = leading(x, 1)
    return Labelling([labels] * rows, [labels] * rows, [[WHOLE]])


def rms_norm_backward(grad: Tensor, _sum: Tensor, weight: Tensor, *rest: Any, rows: int) -> Labelling:
    *_, weight_learns = rest
    if weight_learns and not isinstance(weight, DTensor):
        raise value_error("rms_norm", "a weight that learns must be a DTensor if x is, got a plain tensor")
    labels = leading(grad, 1)
    return Labelling([*[labels] * rows, [SUMMED]], [labels, labels], [[WHOLE], labels])


for _name, _heads in [("rope", "x"), ("rope_qk", "qk")]:
    register(_name, functools.partial(rope, names=_heads))
    register(f"_{_name}_backward", functools.partial(rope, names=_heads))
register("causal_softmax", causal_softmax)
register("_causal_softmax_backward", functools.partial(rowwise, whole_dims=2))
register("masked_softmax", masked_softmax)
register("_softmax_with_sink_shares", softmax_with_sink_shares)
register("_masked_softmax_backward", masked_softmax_backward)
for _separate, _packed in [("swiglu", "silu_and_mul"), ("geglu", "gelu_and_mul")]:
    register(_separate, functools.partial(rowwise, whole_dims=0))
    register(f"_{_separate}_backward", functools.partial(rowwise, whole_dims=0, outputs=2))
    register(_packed, functools.partial(rowwise, whole_dims=1))
    register(f"_{_packed}_backward", functools.partial(rowwise, whole_dims=1))
register("silu_and_mul_fp8", functools.partial(rowwise, whole_dims=1, outputs=2))
register("rms_norm", functools.partial(rms_norm, rows=1))
register("add_rms_norm", functools.partial(rms_norm, rows=2))
register("_rms_norm_backward", functools.partial(rms_norm_backward, rows=1))
register("_mixed_rms_norm_backward", functools.partial(rms_norm_backward, rows=2))
register_in_place(ops.rope_and_cache_.default, ops._check_rope_and_cache.default, rope_and_cache)
register_replicated(ops._checked_positions.default)
