"""Workloads for options that the main job leaves out."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import infini_ops
from backward import RMSNormBackward
from infini_ops._check import exact
from infini_ops._check.workloads import (
    CausalSoftmax,
    GeGLU,
    PackedSwiGLU,
    RMSNorm,
    RoPE,
    Tensors,
    random_tensor,
)


class TanhGeGLU(GeGLU):
    @property
    def name(self) -> str:
        return f"{super().name} tanh"

    def ours(self, *inputs: Tensor) -> Tensors:
        return (infini_ops.geglu(*inputs, approximate="tanh"),)

    def eager(self, *inputs: Tensor) -> Tensors:
        up, gate = inputs
        return (F.gelu(gate, approximate="tanh") * up,)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        up, gate = inputs
        return (exact.geglu(up, gate, "tanh"),)


class ClampedSwiGLU(PackedSwiGLU):
    """As in gpt-oss, which also interleaves gate and up."""

    ALPHA, LIMIT = 1.702, 7.0

    @property
    def name(self) -> str:
        return f"swiglu {self.tokens}x{self.width} clamped, interleaved"

    def ours(self, *inputs: Tensor) -> Tensors:
        (x,) = inputs
        return (infini_ops.swiglu(x[:, 1::2], x[:, ::2], alpha=self.ALPHA, limit=self.LIMIT, up_bias=1.0),)

    def eager(self, *inputs: Tensor) -> Tensors:
        (x,) = inputs
        up, gate = x[:, 1::2].clamp(-self.LIMIT, self.LIMIT), x[:, ::2].clamp(max=self.LIMIT)
        return ((up + 1) * (gate * torch.sigmoid(gate * self.ALPHA)),)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        (x,) = inputs
        return (exact.swiglu(x[:, 1::2], x[:, ::2], self.ALPHA, self.LIMIT, 1.0),)


@dataclass(frozen=True)
class WindowedSoftmax(CausalSoftmax):
    window: int

    @property
    def name(self) -> str:
        return f"{super().name} window {self.window}"

    @property
    def elements_moved(self) -> int:
        visible = sum(min(self.window, self.total - row) for row in range(self.seq))
        return self.batch * (self.seq * self.total + visible)

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x, _ = super().inputs(dtype, device)
        return x, ~exact.visible_columns(x, self.window)

    def ours(self, *inputs: Tensor) -> Tensors:
        return (infini_ops.causal_softmax(inputs[0], window=self.window),)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return (exact.causal_softmax(inputs[0], window=self.window),)


@dataclass(frozen=True)
class ProjectedRoPE(RoPE):
    """Takes q and k as slices of a fused QKV projection."""

    algo: infini_ops.RoPEAlgo
    rotary_dim: int

    @property
    def name(self) -> str:
        return f"{super().name} of QKV, {self.algo.name}, {self.rotary_dim} turn"

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        heads = [self.q_heads, self.k_heads, self.k_heads]
        q, k, _ = random_tensor(self.tokens, sum(heads), self.dim, dtype=dtype, device=device).split(heads, 1)
        tables = infini_ops.rope_tables(self.tokens, self.rotary_dim, dtype=dtype, device=device)
        return torch.arange(self.tokens, device=device), *tables, q, k

    def ours(self, *inputs: Tensor) -> Tensors:
        positions, sin, cos, q, k = inputs
        return infini_ops.rope_qk(q, k, positions, sin, cos, self.algo, rotary_dim=self.rotary_dim)

    def eager(self, *inputs: Tensor) -> Tensors:
        positions, *tables, q, k = inputs
        sin, cos = (table[positions, None] for table in tables)
        shape, members = ((-1, 2), -1) if self.algo == infini_ops.RoPEAlgo.GPT_J else ((2, -1), -2)

        def rotated(x: Tensor) -> Tensor:
            a, b = x[..., : self.rotary_dim].unflatten(-1, shape).unbind(members)
            turned = torch.stack([a * cos - b * sin, a * sin + b * cos], members).flatten(-2)
            return torch.cat([turned, x[..., self.rotary_dim :]], -1)

        return rotated(q), rotated(k)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        positions, sin, cos, *heads = inputs
        return tuple(exact.rope(x, positions, sin, cos, self.algo, self.rotary_dim) for x in heads)


class SlicedRMSNorm(RMSNorm):
    """x is a slice, whose rows are aligned otherwise than the result's."""

    GAP = 3

    @property
    def name(self) -> str:
        return f"{super().name}, of {self.width + self.GAP} columns"

    def input_x(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        return random_tensor(self.rows, self.width + self.GAP, dtype=dtype, device=device)[:, : self.width]


class SlicedRMSNormBackward(SlicedRMSNorm, RMSNormBackward):
    pass


class SlicedGradientRMSNormBackward(RMSNormBackward):
    """The gradient is such a slice, as the backward of torch.cat makes it."""

    @property
    def name(self) -> str:
        return f"{super().name}, gradient of {self.width + SlicedRMSNorm.GAP} columns"

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        grad = SlicedRMSNorm(self.rows, self.width).input_x(dtype, device)
        return grad, *super().inputs(dtype, device)[1:]
