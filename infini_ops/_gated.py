"""Gated activations."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._descriptor import BoundCall, Describable, DeviceLike, OperatorDescriptor
from ._errors import require_numbers
from ._operator import GivesOne, GivesTwo, entry
from ._tracing import register_tracing

register_tracing("swiglu", "_swiglu_backward", "silu_and_mul", "_silu_and_mul_backward")
register_tracing("geglu", "_geglu_backward", "gelu_and_mul", "_gelu_and_mul_backward")
register_tracing("silu_and_mul_fp8")

_swiglu: GivesOne = entry("swiglu")
_swiglu_out = entry("swiglu_out")
_silu_and_mul: GivesOne = entry("silu_and_mul")
_silu_and_mul_out = entry("silu_and_mul_out")
_geglu: GivesOne = entry("geglu")
_geglu_out = entry("geglu_out")
_gelu_and_mul: GivesOne = entry("gelu_and_mul")
_gelu_and_mul_out = entry("gelu_and_mul_out")
_silu_and_mul_fp8: GivesTwo = entry("silu_and_mul_fp8")


def _swiglu_options(
    source: str, alpha: float, limit: float | None, up_bias: float
) -> tuple[float | None, ...]:
    """Nothing for the defaults, since each number that is passed adds to a call's time."""
    if limit is None and type(alpha) is float and type(up_bias) is float and alpha == 1 and up_bias == 0:
        return ()
    require_numbers(source, "alpha limit up_bias", alpha, limit, up_bias)
    return alpha, limit, up_bias


def swiglu(
    up: Tensor,
    gate: Tensor,
    *,
    alpha: float = 1.0,
    limit: float | None = None,
    up_bias: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """Computes `(up + up_bias) * gate * sigmoid(alpha * gate)`. Mind the order: up comes first.

    Args:
        up: Any rank and strides.
        gate: Has the shape and dtype of `up`; broadcast with `expand`.
        alpha: Steepens the sigmoid.
        limit: First caps `gate` above, and clamps `up` on both sides. It is positive.
        up_bias: Is added after the clamp.
        out: Receives the result, and may be `up` or `gate`.
    """
    options = _swiglu_options("swiglu", alpha, limit, up_bias)
    if out is None:
        return _swiglu(up, gate, *options)
    _swiglu_out(out, up, gate, *options)
    return out


def silu_and_mul(
    gate_up: Tensor,
    *,
    alpha: float = 1.0,
    limit: float | None = None,
    up_bias: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """Computes `swiglu` of a packed projection, `[..., 2n]` with the gate in the first half.

    `out` is `[..., n]`, and may be either half of `gate_up`.
    """
    options = _swiglu_options("silu_and_mul", alpha, limit, up_bias)
    if out is None:
        return _silu_and_mul(gate_up, *options)
    _silu_and_mul_out(out, gate_up, *options)
    return out


def silu_and_mul_fp8(gate_up: Tensor) -> tuple[Tensor, Tensor]:
    """Computes `silu_and_mul` and quantises each row, in one pass. It is for inference only.

    Returns:
        float8_e4m3fn values `[..., n]` and float32 scales `[..., 1]`, whose product is the result. A scale is
        its row's largest magnitude over 448. Both are as `torch._scaled_mm` takes them.
    """
    return _silu_and_mul_fp8(gate_up)


def geglu(up: Tensor, gate: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """Computes `up * gelu(gate)`, on tensors as for `swiglu`. `approximate` is "none" or "tanh"."""
    if out is None:
        return _geglu(up, gate, approximate)
    _geglu_out(out, up, gate, approximate)
    return out


def gelu_and_mul(gate_up: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """Computes `geglu` of a packed projection, on tensors as for `silu_and_mul`."""
    if out is None:
        return _gelu_and_mul(gate_up, approximate)
    _gelu_and_mul_out(out, gate_up, approximate)
    return out


@dataclass(frozen=True)
class SwiGLUInfo:
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SwiGLUDescriptor(OperatorDescriptor[SwiGLUInfo]):
    """A validated layout for `swiglu`."""

    @classmethod
    def create(
        cls,
        out: Describable,
        up: Describable,
        gate: Describable,
        *,
        alpha: float = 1.0,
        limit: float | None = None,
        up_bias: float = 0.0,
        device: DeviceLike | None = None,
    ) -> "SwiGLUDescriptor":
        options = _swiglu_options("swiglu", alpha, limit, up_bias)
        tensors = {"out": out, "up": up, "gate": gate}
        call = BoundCall.validate("swiglu", tensors, *options, device=device)
        return cls(SwiGLUInfo(out.dtype, tuple(out.shape)), call)

    def calculate(
        self, out: Tensor, up: Tensor, gate: Tensor, *, stream: torch.cuda.Stream | None = None
    ) -> Tensor:
        return self._call.run(out, up, gate, stream=stream)
