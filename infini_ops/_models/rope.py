"""Replacements for `apply_rotary_pos_emb`. They use the model's own tables, which covers every scaling."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._operator import entry
from .._rope import RoPEAlgo, rope
from .replacement import Part, Replacement, sample

NAME = "apply_rotary_pos_emb"


def of_q_and_k(algo: RoPEAlgo, *, is_partial: bool, copies: int) -> Replacement:
    """For tables that hold each angle `copies` times."""

    operator, pairing = entry("_rope_heads_first"), int(algo)

    def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
        if unsqueeze_dim != 1:  # then the heads come after the tokens
            return tuple(x.transpose(1, 2) for x in rotate(q.transpose(1, 2), k.transpose(1, 2), cos, sin))
        return operator(q, k, sin, cos, pairing, copies)

    def trial(function: Callable[..., Any]) -> Any:
        angles = sample(2, 3, 2 if is_partial else 4).repeat(1, 1, copies)
        return function(sample(2, 4, 3, 8), sample(2, 2, 3, 8), angles.cos(), angles.sin())

    return Replacement(Part.ROPE, NAME, rotate, trial)


def _rotate_one(tensor: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    return rope(tensor, None, sin, cos, RoPEAlgo.GPT_J)


def _try_one(function: Callable[..., Any]) -> Any:
    angles = sample(2, 3, 4)
    return function(sample(2, 3, 2, 8), angles.sin(), angles.cos())


OF_ONE_TENSOR = Replacement(Part.ROPE, NAME, _rotate_one, _try_one)
