"""The operators' formulas in float64, and the accuracy that results must have against them."""

from dataclasses import dataclass

import torch
from torch import Tensor

FLUSHABLE = 1e-30


@dataclass(frozen=True)
class Exact:
    value: Tensor
    terms: Tensor | float = 0.0  # the size of what was added up, where terms can cancel

    def error_of(self, actual: Tensor) -> Tensor:
        """The error of each element as a share of what is allowed, so that anything above 1 is wrong."""
        if actual.shape != self.value.shape:
            raise ValueError(f"expected shape {self.value.shape}, got {actual.shape}")
        is_double = actual.dtype == torch.float64
        size = self.value.abs()
        if actual.element_size() == 2:
            info = torch.finfo(actual.dtype)
            allowed = info.eps * size.clamp_min(info.tiny).log2().floor().exp2()  # one ulp
        else:
            allowed = size * (1e-12 if is_double else 2e-5)
        allowed = allowed + self.terms * (1e-14 if is_double else 1e-6)

        error = ((actual.double() - self.value).abs() / allowed).nan_to_num(nan=torch.inf)
        agrees = (actual == self.value.to(actual.dtype)) | (actual.isnan() & self.value.isnan())
        flushed = (size < FLUSHABLE) & (actual.double().abs() < FLUSHABLE)
        return error.masked_fill((agrees & ~(error <= 1)) | flushed, 0)


def swiglu(up: Tensor, gate: Tensor) -> Exact:
    return Exact(up.double() * gate.double() / (1 + torch.exp(-gate.double())))


def swiglu_backward(grad: Tensor, up: Tensor, gate: Tensor) -> tuple[Exact, Exact]:
    """The gradients of up and gate."""
    grad, up, gate = grad.double(), up.double(), gate.double()
    sigmoid, complement = 1 / (1 + torch.exp(-gate)), 1 / (1 + torch.exp(gate))
    direct = grad * up * sigmoid
    indirect = direct * gate * complement
    return Exact(grad * gate * sigmoid), Exact(direct + indirect, direct.abs() + indirect.abs())


def silu_and_mul(gate_up: Tensor) -> Exact:
    width = gate_up.shape[-1] // 2
    return swiglu(gate_up[..., width:], gate_up[..., :width])


def visible_columns(x: Tensor) -> Tensor:
    seq, total = x.shape[-2:]
    return torch.ones(seq, total, dtype=torch.bool, device=x.device).tril(total - seq)


def causal_softmax(x: Tensor, scale: float = 1.0) -> Exact:
    # Tensor.softmax cannot judge float64: its sum drifts in long rows, and scaling first loses digits.
    hidden = ~visible_columns(x)
    signed = (x.double() * ((scale > 0) - (scale < 0))).masked_fill(hidden, -torch.inf)
    nothing_left = (signed == -torch.inf).all(-1, keepdim=True)
    largest = signed.detach().amax(-1, keepdim=True) if x.numel() else 0
    weights = ((signed - largest) * (abs(scale) or 1)).exp()
    return Exact((weights / weights.sum(-1, keepdim=True)).masked_fill(hidden | nothing_left, 0))


def causal_softmax_backward(grad: Tensor, y: Tensor, scale: float = 1.0) -> Exact:
    """Starts from the output `y` as it was returned."""
    hidden = ~visible_columns(y)
    grad, y = grad.double().masked_fill(hidden, 0), y.double()
    value = scale * y * (grad - (y * grad).sum(-1, keepdim=True))
    terms = abs(scale) * y * (grad.abs() + (y * grad).abs().sum(-1, keepdim=True))
    return Exact(value.masked_fill(hidden, 0), terms)


def rope(
    x: Tensor,
    pos_ids: Tensor | None,
    sin_table: Tensor,
    cos_table: Tensor,
    algo: int = 1,
    rotary_dim: int | None = None,
) -> Exact:
    rows = slice(None) if pos_ids is None else pos_ids.long()
    sin, cos = (table[rows].double().unsqueeze(-2) for table in (sin_table, cos_table))
    width = x.shape[-1] if rotary_dim is None else rotary_dim
    if algo == 0:
        first, second = slice(0, width, 2), slice(1, width, 2)
    else:
        first, second = slice(0, width // 2), slice(width // 2, width)

    a, b = x[..., first].double(), x[..., second].double()
    value = x.to(torch.float64, copy=True)
    value[..., first] = a * cos - b * sin
    value[..., second] = a * sin + b * cos
    terms = torch.zeros_like(value)
    terms[..., first] = (a * cos).abs() + (b * sin).abs()
    terms[..., second] = (a * sin).abs() + (b * cos).abs()
    return Exact(value, terms)
