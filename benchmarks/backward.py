"""The backward passes as workloads. Each calls what autograd would, so that its own time stays out."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from infini_ops._check import exact
from infini_ops._check.workloads import CausalSoftmax, MaskedSoftmax, RMSNorm, RoPE, SwiGLU, Tensors


@dataclass(frozen=True)
class SwiGLUBackward(SwiGLU):
    @property
    def name(self) -> str:
        return f"{super().name} backward"

    @property
    def elements_moved(self) -> int:
        return 5 * self.tokens * self.width

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        up, gate = super().inputs(dtype, device)
        return torch.randn_like(up), up, gate

    def ours(self, *inputs: Tensor) -> Tensors:
        return tuple(torch.ops.infini._swiglu_backward(*inputs))

    def eager(self, *inputs: Tensor) -> Tensors:
        grad, up, gate = inputs
        return grad * F.silu(gate), torch.ops.aten.silu_backward(grad * up, gate)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        grad, up, gate = inputs
        return exact.swiglu_backward(grad, up, gate)


@dataclass(frozen=True)
class CausalSoftmaxBackward(CausalSoftmax):
    @property
    def name(self) -> str:
        return f"{super().name} backward"

    @property
    def elements_moved(self) -> int:
        return self.batch * (3 * self.seq * self.total - 2 * math.comb(self.seq, 2))

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x, hidden = super().inputs(dtype, device)
        return torch.randn_like(x), *super().eager(x, hidden), hidden

    def ours(self, *inputs: Tensor) -> Tensors:
        grad, y, _ = inputs
        return (torch.ops.infini._causal_softmax_backward(grad, y, 1.0),)

    def eager(self, *inputs: Tensor) -> Tensors:
        grad, y, hidden = inputs
        return (torch.ops.aten._softmax_backward_data(grad, y, -1, y.dtype).masked_fill(hidden, 0),)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return (exact.causal_softmax_backward(inputs[0], inputs[1]),)


@dataclass(frozen=True)
class MaskedSoftmaxBackward(MaskedSoftmax):
    @property
    def name(self) -> str:
        return f"{super().name} backward"

    @property
    def elements_moved(self) -> int:
        return (3 if self.softcap is None else 4) * self.batch * self.heads * self.seq**2

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x, *sides = super().inputs(dtype, device)
        return torch.randn_like(x), *super().ours(x, *sides), x

    def ours(self, *inputs: Tensor) -> Tensors:
        return (torch.ops.infini._masked_softmax_backward(*inputs, False, 1.0, None, self.softcap)[0],)

    def eager(self, *inputs: Tensor) -> Tensors:
        grad, y, x = inputs
        grad = torch.ops.aten._softmax_backward_data(grad, y, -1, y.dtype)
        return (
            grad
            if self.softcap is None
            else torch.ops.aten.tanh_backward(grad, torch.tanh(x / self.softcap)),
        )

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        grad, y, x = inputs
        return (exact.masked_softmax_backward(grad, y, x, softcap=self.softcap),)


@dataclass(frozen=True)
class RoPEBackward(RoPE):
    """Takes q and k as the gradients."""

    @property
    def name(self) -> str:
        return f"{super().name} backward"

    def ours(self, *inputs: Tensor) -> Tensors:
        positions, sin, cos, _, _, q, k = inputs
        return tuple(torch.ops.infini._rope_qk_backward(q, k, positions, sin, cos))

    def eager(self, *inputs: Tensor) -> Tensors:
        positions, sin, cos, wide_sin, wide_cos, q, k = inputs
        return super().eager(positions, sin, cos, -wide_sin, wide_cos, q, k)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        positions, sin, *rest = inputs
        return super().expected(positions, -sin, *rest)


@dataclass(frozen=True)
class RMSNormBackward(RMSNorm):
    """With `adds`, that of add_rms_norm, where the sum has a gradient too."""

    adds: bool = False

    @property
    def name(self) -> str:
        return f"{'add_' * self.adds}{super().name} backward"

    @property
    def elements_moved(self) -> int:
        return ((3 + self.adds) * self.rows + 2) * self.width

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        x, weight = super().inputs(dtype, device)
        return torch.randn_like(x), x, weight, *[torch.randn_like(x)] * self.adds

    def ours(self, *inputs: Tensor) -> Tensors:
        grad_sum = inputs[3] if self.adds else None
        return tuple(torch.ops.infini._rms_norm_backward(*inputs[:3], grad_sum, 1e-6, 0.0, True))

    def eager(self, *inputs: Tensor) -> Tensors:
        dtype = inputs[0].dtype
        grad, x, weight, *grad_sum = (t.to(torch.promote_types(dtype, torch.float32)) for t in inputs)
        inverse_rms = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        normed, weighted = x * inverse_rms, grad * weight
        grad_x = inverse_rms * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
        return sum(grad_sum, grad_x).to(dtype), (grad * normed).sum(0).to(dtype)

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        grad, x, weight = inputs[:3]
        return exact.rms_norm_backward(grad, x, weight, inputs[3] if self.adds else None)
