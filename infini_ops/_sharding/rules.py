"""Which dimensions of each operator may be sharded. Importing this registers the rules."""

import functools
from typing import Any

from torch import Tensor

from .._native import ops
from .dispatch import Labelling, register, register_replicated
from .plan import WHOLE, Heads


def rowwise(*arguments: Any, whole_dims: int, outputs: int = 1) -> Labelling:
    """For tensors of one rank, of which any dimension but the last `whole_dims` may be split."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    labels = [*range(tensors[0].dim() - whole_dims), *[WHOLE] * whole_dims]
    return Labelling([labels] * outputs, [labels] * len(tensors))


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


for _name, _rule in {
    "rope": functools.partial(rope, names="x"),
    "_rope_backward": functools.partial(rope, names="x"),
    "rope_qk": functools.partial(rope, names="qk"),
    "_rope_qk_backward": functools.partial(rope, names="qk"),
    "causal_softmax": functools.partial(rowwise, whole_dims=2),
    "_causal_softmax_backward": functools.partial(rowwise, whole_dims=2),
    "swiglu": functools.partial(rowwise, whole_dims=0),
    "_swiglu_backward": functools.partial(rowwise, whole_dims=0, outputs=2),
    "silu_and_mul": functools.partial(rowwise, whole_dims=1),
    "_silu_and_mul_backward": functools.partial(rowwise, whole_dims=1),
}.items():
    register(_name, _rule)
register_replicated(ops._checked_positions.default)
