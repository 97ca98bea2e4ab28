"""Rotary position embedding."""

import enum
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ._descriptor import BoundCall, Describable, DeviceLike, OperatorDescriptor
from ._errors import require_pair
from ._native import ops
from ._operator import GivesOne, GivesTwo, entry
from ._tracing import register_tracing

register_tracing("rope", "_rope_backward", "rope_qk", "_rope_qk_backward")
torch.library.register_fake(
    "infini::_checked_positions", lambda ids, *_: ids.new_empty(ids.shape, dtype=torch.int64)
)
torch.library.register_vmap(
    "infini::_checked_positions",
    lambda _info, dims, *arguments: (ops._checked_positions(*arguments), dims[0]),
)

_rope: GivesOne = entry("rope")
_rope_out = entry("rope_out")
_rope_qk: GivesTwo = entry("rope_qk")
_rope_qk_out = entry("rope_qk_out")


class RoPEAlgo(enum.IntEnum):
    """Which channels form the i-th pair."""

    GPT_J = 0  # (2i, 2i + 1)
    GPT_NEOX = 1  # (i, i + rotary_dim / 2)
    DEFAULT = GPT_NEOX


def rope(
    x: Tensor,
    pos_ids: Tensor | None,
    sin_table: Tensor,
    cos_table: Tensor,
    algo: RoPEAlgo | int = RoPEAlgo.GPT_NEOX,
    *,
    rotary_dim: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Turns each pair of channels `(a, b)` into `(a * cos - b * sin, a * sin + b * cos)`.

    A position outside the tables raises IndexError on the CPU. On a GPU that token's rotated channels become
    NaN, unless INFINI_OPS_CHECK_POSITIONS=1 is set, which makes the call synchronise and raise.

    Args:
        x: `[seq, heads, dim]` or `[batch, seq, heads, dim]`.
        pos_ids: `[seq]`, `[1, seq]` or `[batch, seq]`, in any integer dtype. None means that the tables
            have a row for each token, under those same leading dimensions.
        sin_table: `[length, rotary_dim / 2]`, in the dtype of `x` or float32.
        cos_table: Has the shape and dtype of `sin_table`.
        algo: Which channels form a pair.
        rotary_dim: How many leading channels turn; by default all. The rest pass through.
        out: Receives the result, and may be `x`.
    """
    if out is None:
        return _rope(x, pos_ids, sin_table, cos_table, algo, rotary_dim)
    _rope_out(out, x, pos_ids, sin_table, cos_table, algo, rotary_dim)
    return out


def rope_qk(
    q: Tensor,
    k: Tensor,
    pos_ids: Tensor | None,
    sin_table: Tensor,
    cos_table: Tensor,
    algo: RoPEAlgo | int = RoPEAlgo.GPT_NEOX,
    *,
    rotary_dim: int | None = None,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Applies `rope` to `q` and `k` in one launch. They may differ in their number of heads.

    `out=(q, k)` is in place, also where both are slices of one fused projection.
    """
    if out is None:
        return _rope_qk(q, k, pos_ids, sin_table, cos_table, algo, rotary_dim)
    require_pair("rope_qk", "q_out, k_out", out)
    _rope_qk_out(*out, q, k, pos_ids, sin_table, cos_table, algo, rotary_dim)
    return out


@dataclass(frozen=True)
class RoPEInfo:
    dtype: torch.dtype
    batch: int
    seqlen: int
    nhead: int
    dhead: int
    table_len: int
    table_dim: int
    algo: RoPEAlgo


@dataclass(frozen=True)
class RoPEDescriptor(OperatorDescriptor[RoPEInfo]):
    """A validated layout for `rope`."""

    @classmethod
    def create(
        cls,
        y: Describable,
        x: Describable,
        pos_ids: Describable | None,
        sin_table: Describable,
        cos_table: Describable,
        algo: RoPEAlgo | int = RoPEAlgo.GPT_NEOX,
        *,
        rotary_dim: int | None = None,
        device: DeviceLike | None = None,
    ) -> "RoPEDescriptor":
        tensors = {"y": y, "x": x, "pos_ids": pos_ids, "sin_table": sin_table, "cos_table": cos_table}
        call = BoundCall.validate("rope", tensors, algo, rotary_dim, device=device, optional=["pos_ids"])
        *batch, seq, heads, dim = x.shape
        *_, rows, pairs = sin_table.shape
        return cls(RoPEInfo(x.dtype, math.prod(batch), seq, heads, dim, rows, pairs, RoPEAlgo(algo)), call)

    def calculate(
        self,
        y: Tensor,
        x: Tensor,
        pos_ids: Tensor | None,
        sin_table: Tensor,
        cos_table: Tensor,
        *,
        stream: torch.cuda.Stream | None = None,
    ) -> Tensor:
        return self._call.run(y, x, pos_ids, sin_table, cos_table, stream=stream)
