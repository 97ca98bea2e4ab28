"""Causal softmax."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from ._descriptor import BoundCall, Describable, DeviceLike, OperatorDescriptor, Status, status_error
from ._native import ops
from ._tracing import register_tracing

register_tracing("causal_softmax", "_causal_softmax_backward")


def _require_number(scale: float) -> None:
    """The schema would take a tensor's value, and silently leave it without a gradient."""
    if isinstance(scale, Tensor):
        problem = "scale must be a number, got a tensor; multiply x by it instead"
        raise status_error("causal_softmax", Status.BAD_PARAM, problem)


def causal_softmax(x: Tensor, *, scale: float = 1.0, out: Tensor | None = None) -> Tensor:
    """Computes the softmax of `x * scale` over the columns that each row may see.

    Row `i` sees columns `j <= i + total - seq`, as a query sees a KV cache that ends with the last query.
    Other columns come out as exactly 0, whatever they hold. So does a row whose visible columns are all -inf.

    Args:
        x: `[..., seq, total]` with `seq <= total`.
        scale: A finite factor, usually `head_dim ** -0.5`.
        out: Receives the result, and may be `x`.
    """
    _require_number(scale)
    if out is None:
        return cast(Tensor, ops.causal_softmax.default(x, scale))
    ops.causal_softmax_out.default(out, x, scale)
    return out


@dataclass(frozen=True)
class CausalSoftmaxInfo:
    dtype: torch.dtype
    batch: int  # all leading dimensions together
    seq_len: int
    total_seq_len: int


@dataclass(frozen=True)
class CausalSoftmaxDescriptor(OperatorDescriptor[CausalSoftmaxInfo]):
    """A validated layout for `causal_softmax`."""

    @classmethod
    def create(
        cls, y: Describable, x: Describable, *, scale: float = 1.0, device: DeviceLike | None = None
    ) -> "CausalSoftmaxDescriptor":
        _require_number(scale)
        call = BoundCall.validate("causal_softmax", {"y": y, "x": x}, scale, device=device)
        *leading, seq, total = x.shape
        return cls(CausalSoftmaxInfo(x.dtype, math.prod(leading), seq, total), call)

    def calculate(self, y: Tensor, x: Tensor, *, stream: torch.cuda.Stream | None = None) -> Tensor:
        return self._call.run(y, x, stream=stream)
