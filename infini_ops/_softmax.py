"""The softmax of attention scores."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ._descriptor import BoundCall, Describable, DeviceLike, OperatorDescriptor
from ._errors import require_numbers
from ._operator import GivesOne, entry
from ._tracing import register_tracing

register_tracing("causal_softmax", "_causal_softmax_backward", "masked_softmax", "_masked_softmax_backward")
register_tracing("_softmax_with_sink_shares")

_causal_softmax: GivesOne = entry("causal_softmax")
_causal_softmax_out = entry("causal_softmax_out")
_masked_softmax: GivesOne = entry("masked_softmax")
_masked_softmax_out = entry("masked_softmax_out")


def causal_softmax(
    x: Tensor,
    *,
    scale: float = 1.0,
    mask: Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Computes the softmax of `x * scale` over the columns that each row may see.

    Row `i` sees columns `j <= i + total - seq`, as a query sees a KV cache that ends with the last query.
    Other columns come out as exactly 0, whatever they hold. So does a row with no column left.

    Args:
        x: `[..., seq, total]` with `seq <= total`.
        scale: A finite factor, usually `head_dim ** -0.5`.
        mask: Broadcasts to `x`, and has its rank or at most two dimensions. A bool mask keeps where it is
            True. Any other has the dtype of `x` or float32, and is added after the scale and the cap.
        window: Keeps this many of the last visible columns, the diagonal included.
        softcap: Turns each scaled score `z` into `softcap * tanh(z / softcap)`.
        sinks: `[heads]` for `x` of `[..., heads, seq, total]`, in the dtype of `x` or float32. Each is one
            more logit in the denominator, neither scaled nor capped, with no column in the result.
        out: Receives the result, and may be `x`.
    """
    is_plain = mask is None and window is None and softcap is None and sinks is None
    if is_plain and out is None and type(scale) is float:  # each argument adds to a call's time
        return _causal_softmax(x, scale)
    require_numbers("causal_softmax", "scale softcap", scale, softcap)
    if out is None:
        return _causal_softmax(x, scale, mask, window, softcap, sinks)
    _causal_softmax_out(out, x, scale, mask, window, softcap, sinks)
    return out


def masked_softmax(
    x: Tensor,
    mask: Tensor | None,
    *,
    scale: float = 1.0,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`causal_softmax` without the diagonal: the mask alone says what is visible, and `seq` is free.

    Only False or -inf removes a column, and a mask of None removes none.
    """
    require_numbers("masked_softmax", "scale softcap", scale, softcap)
    if out is None:
        return _masked_softmax(x, mask, scale, softcap, sinks)
    _masked_softmax_out(out, x, mask, scale, softcap, sinks)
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
        cls,
        y: Describable,
        x: Describable,
        *,
        scale: float = 1.0,
        window: int | None = None,
        softcap: float | None = None,
        device: DeviceLike | None = None,
    ) -> "CausalSoftmaxDescriptor":
        require_numbers("causal_softmax", "scale softcap", scale, softcap)
        options = scale, None, window, softcap  # and no mask
        call = BoundCall.validate("causal_softmax", {"y": y, "x": x}, *options, device=device)
        *leading, seq, total = x.shape
        return cls(CausalSoftmaxInfo(x.dtype, math.prod(leading), seq, total), call)

    def calculate(self, y: Tensor, x: Tensor, *, stream: torch.cuda.Stream | None = None) -> Tensor:
        return self._call.run(y, x, stream=stream)
