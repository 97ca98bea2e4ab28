"""Gated activations."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from ._descriptor import BoundCall, Describable, DeviceLike, OperatorDescriptor
from ._native import ops
from ._tracing import register_tracing

register_tracing("swiglu", "_swiglu_backward", "silu_and_mul", "_silu_and_mul_backward")


def swiglu(up: Tensor, gate: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Computes `up * gate * sigmoid(gate)`. Mind the order: up comes first.

    Args:
        up: Any rank and strides.
        gate: Has the shape and dtype of `up`; broadcast with `expand`.
        out: Receives the result, and may be `up` or `gate`.
    """
    if out is None:
        return cast(Tensor, ops.swiglu.default(up, gate))
    ops.swiglu_out.default(out, up, gate)
    return out


def silu_and_mul(gate_up: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Computes `swiglu` of a packed projection.

    Args:
        gate_up: `[..., 2n]`, with the gate in the first half.
        out: `[..., n]`; receives the result, and may be either half of `gate_up`.
    """
    if out is None:
        return cast(Tensor, ops.silu_and_mul.default(gate_up))
    ops.silu_and_mul_out.default(out, gate_up)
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
        cls, out: Describable, up: Describable, gate: Describable, *, device: DeviceLike | None = None
    ) -> "SwiGLUDescriptor":
        call = BoundCall.validate("swiglu", {"out": out, "up": up, "gate": gate}, device=device)
        return cls(SwiGLUInfo(out.dtype, tuple(out.shape)), call)

    def calculate(
        self, out: Tensor, up: Tensor, gate: Tensor, *, stream: torch.cuda.Stream | None = None
    ) -> Tensor:
        return self._call.run(out, up, gate, stream=stream)
