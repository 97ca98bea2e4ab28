"""Operator calls of a given size, each with its eager PyTorch counterpart and its float64 result."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

import infini_ops

from . import exact

Tensors = tuple[Tensor, ...]


class Workload(abc.ABC):
    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    @abc.abstractmethod
    def elements_moved(self) -> int:
        """How many elements any implementation has to read and write."""

    def bytes_moved(self, dtype: torch.dtype) -> int:
        return self.elements_moved * dtype.itemsize

    @abc.abstractmethod
    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors: ...

    @abc.abstractmethod
    def ours(self, *inputs: Tensor) -> Tensors: ...

    @abc.abstractmethod
    def eager(self, *inputs: Tensor) -> Tensors: ...

    @abc.abstractmethod
    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]: ...


def random_tensor(*shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device).normal_(std=3)


@dataclass(frozen=True)
class SwiGLU(Workload):
    tokens: int
    width: int

    operator: ClassVar[str] = "swiglu"
    activation: ClassVar[Callable[[Tensor], Tensor]] = F.silu

    @property
    def is_packed(self) -> bool:
        return self.operator.endswith("_and_mul")

    @property
    def shape(self) -> tuple[int, int]:
        return self.tokens, 2 * self.width if self.is_packed else self.width

    @property
    def name(self) -> str:
        return f"{self.operator} {self.shape[0]}x{self.shape[1]}"

    @property
    def elements_moved(self) -> int:
        return 3 * self.tokens * self.width

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        return tuple(
            random_tensor(*self.shape, dtype=dtype, device=device) for _ in range(1 if self.is_packed else 2)
        )

    def ours(self, *inputs: Tensor) -> Tensors:
        return (getattr(infini_ops, self.operator)(*inputs),)

    def eager(self, *inputs: Tensor) -> Tensors:
        up, gate = exact.up_and_gate(*inputs) if self.is_packed else inputs
        return (type(self).activation(gate) * up,)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return (getattr(exact, self.operator)(*inputs),)


class PackedSwiGLU(SwiGLU):
    operator = "silu_and_mul"


class GeGLU(SwiGLU):
    operator, activation = "geglu", F.gelu


class PackedGeGLU(GeGLU):
    operator = "gelu_and_mul"


@dataclass(frozen=True)
class CausalSoftmax(Workload):
    batch: int
    seq: int
    total: int

    @property
    def name(self) -> str:
        return f"causal_softmax {self.batch}x{self.seq}x{self.total}"

    @property
    def elements_moved(self) -> int:
        return self.batch * (2 * self.seq * self.total - math.comb(self.seq, 2))

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        """The scores, and the mask that a model would keep at hand for eager PyTorch."""
        x = random_tensor(self.batch, self.seq, self.total, dtype=dtype, device=device)
        return x, ~exact.visible_columns(x)

    def ours(self, *inputs: Tensor) -> Tensors:
        return (infini_ops.causal_softmax(inputs[0]),)

    def eager(self, *inputs: Tensor) -> Tensors:
        x, hidden = inputs
        return (x.masked_fill(hidden, -torch.inf).softmax(-1),)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return (exact.causal_softmax(inputs[0]),)


@dataclass(frozen=True)
class MaskedSoftmax(Workload):
    """With the additive mask that transformers makes: causal, and the same for all heads."""

    batch: int
    heads: int
    seq: int
    softcap: float | None = None
    has_sinks: bool = False

    @property
    def name(self) -> str:
        options = " softcap" * (self.softcap is not None) + " sinks" * self.has_sinks
        return f"masked_softmax {self.batch}x{self.heads}x{self.seq}x{self.seq}{options}"

    @property
    def elements_moved(self) -> int:
        return self.batch * (2 * self.heads + 1) * self.seq**2

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x = random_tensor(self.batch, self.heads, self.seq, self.seq, dtype=dtype, device=device)
        mask = torch.full_like(x[:, :1], torch.finfo(dtype).min).triu(1)
        return x, mask, random_tensor(self.heads, dtype=dtype, device=device)

    def options(self, sinks: Tensor) -> dict[str, Any]:
        return {"softcap": self.softcap, "sinks": sinks if self.has_sinks else None}

    def ours(self, *inputs: Tensor) -> Tensors:
        x, mask, sinks = inputs
        return (infini_ops.masked_softmax(x, mask, **self.options(sinks)),)

    def eager(self, *inputs: Tensor) -> Tensors:
        x, mask, sinks = inputs
        z = (x if self.softcap is None else torch.tanh(x / self.softcap) * self.softcap) + mask
        if self.has_sinks:
            z = torch.cat([z, sinks[:, None, None].expand(*z.shape[:-1], 1)], dim=-1)
        return (z.softmax(-1)[..., : self.seq],)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        x, mask, sinks = inputs
        return (exact.masked_softmax(x, mask, **self.options(sinks)),)


def eager_rope(x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    """The tables have a row for each token, with each angle twice."""
    a, b = x.chunk(2, dim=-1)
    return x * cos.unsqueeze(-2) + torch.cat((-b, a), dim=-1) * sin.unsqueeze(-2)


@dataclass(frozen=True)
class RoPE(Workload):
    """Rotates q and k, or q alone where k has no heads."""

    tokens: int
    q_heads: int
    k_heads: int
    dim: int

    @property
    def name(self) -> str:
        if self.k_heads == 0:
            return f"rope {self.tokens}x{self.q_heads}x{self.dim}"
        return f"rope_qk {self.tokens}x({self.q_heads}+{self.k_heads})x{self.dim}"

    @property
    def elements_moved(self) -> int:
        return 2 * self.tokens * (self.q_heads + self.k_heads) * self.dim

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        """Positions and tables; then the tables as transformers hands them to a layer; then q and k."""
        positions = torch.arange(self.tokens, device=device)
        angles = (positions[:, None] + 1.0) * 10000 ** -torch.linspace(0, 1, self.dim // 2, device=device)
        sin, cos = angles.sin().to(dtype), angles.cos().to(dtype)
        counts = filter(None, (self.q_heads, self.k_heads))
        heads = (
            random_tensor(1, self.tokens, count, self.dim, dtype=dtype, device=device) for count in counts
        )
        return positions, sin, cos, sin.repeat(1, 1, 2), cos.repeat(1, 1, 2), *heads

    def ours(self, *inputs: Tensor) -> Tensors:
        positions, sin, cos, _, _, *heads = inputs
        if self.k_heads == 0:
            return (infini_ops.rope(heads[0], positions, sin, cos),)
        return infini_ops.rope_qk(heads[0], heads[1], positions, sin, cos)

    def eager(self, *inputs: Tensor) -> Tensors:
        _, _, _, sin, cos, *heads = inputs
        return tuple(eager_rope(x, sin, cos) for x in heads)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        positions, sin, cos, _, _, *heads = inputs
        return tuple(exact.rope(x, positions, sin, cos) for x in heads)


def eager_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    """As models write it."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(weight.dtype)


def random_weight(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(width, dtype=dtype, device=device).normal_(1, 0.1)


@dataclass(frozen=True)
class RMSNorm(Workload):
    rows: int
    width: int

    @property
    def name(self) -> str:
        return f"rms_norm {self.rows}x{self.width}"

    @property
    def elements_moved(self) -> int:
        return (2 * self.rows + 1) * self.width

    def input_x(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        return random_tensor(self.rows, self.width, dtype=dtype, device=device)

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        return self.input_x(dtype, device), random_weight(self.width, dtype, device)

    def ours(self, *inputs: Tensor) -> Tensors:
        x, weight = inputs
        return (infini_ops.rms_norm(x, weight),)

    def eager(self, *inputs: Tensor) -> Tensors:
        return (eager_rms_norm(*inputs),)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        x, weight = inputs
        return (exact.rms_norm(x, weight),)


class AddRMSNorm(RMSNorm):
    @property
    def name(self) -> str:
        return f"add_{super().name}"

    @property
    def elements_moved(self) -> int:
        return (4 * self.rows + 1) * self.width

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x, weight = super().inputs(dtype, device)
        return x, torch.randn_like(x), weight

    def ours(self, *inputs: Tensor) -> Tensors:
        x, residual, weight = inputs
        return infini_ops.add_rms_norm(x, residual, weight)

    def eager(self, *inputs: Tensor) -> Tensors:
        x, residual, weight = inputs
        total = x + residual
        return eager_rms_norm(total, weight), total

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return exact.add_rms_norm(*inputs)
