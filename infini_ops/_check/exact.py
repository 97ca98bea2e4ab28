"""The operators' formulas in float64, and the accuracy that results must have against them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

FLUSHABLE = 1e-30
LARGEST_FLOAT8 = 448
_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Exact:
    value: Tensor
    terms: Tensor | float = 0.0  # the size of what was added up, where terms can cancel
    exponent: Tensor | float = 0.0  # the size of an exponent that was rounded before its use

    def error_of(self, actual: Tensor) -> Tensor:
        """The error of each element as a share of what is allowed, so that anything above 1 is wrong."""
        if actual.shape != self.value.shape:
            raise ValueError(f"expected shape {self.value.shape}, got {actual.shape}")
        is_double = actual.dtype == torch.float64
        size, got = self.value.detach().abs(), actual.detach().double()
        if actual.element_size() <= 2:
            info = torch.finfo(actual.dtype)
            powers_of_two = (size.clamp_min(info.tiny).view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
            allowed = powers_of_two.mul_(info.eps)  # one ulp
        else:
            allowed = (size * (1e-12 if is_double else 2e-5)).clamp_min_(math.ulp(0))
        if isinstance(self.terms, Tensor) or self.terms:
            allowed = allowed + self.terms * (1e-14 if is_double else 1e-6)
        if isinstance(self.exponent, Tensor) or self.exponent:
            allowed = allowed + size * self.exponent * 2.0 ** (-50 if is_double else -21)

        error = (got - self.value).detach().abs_().div_(allowed.detach())
        if error.numel() == 0 or error.max() <= 1:
            return error
        agrees = (got == self.value.to(actual.dtype).double()) | (got.isnan() & self.value.isnan())
        flushed = (size < FLUSHABLE) & (got.abs() < FLUSHABLE)
        return error.nan_to_num(nan=torch.inf).masked_fill((agrees & ~(error <= 1)) | flushed, 0)


def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + torch.exp(-x))


def swiglu(
    up: Tensor, gate: Tensor, alpha: float = 1, limit: float | None = None, up_bias: float = 0
) -> Exact:
    up, gate = up.double(), gate.double()
    if limit is not None:
        up, gate = up.clamp(-limit, limit), gate.clamp(max=limit)
    activated = gate * _sigmoid(alpha * gate)
    return Exact((up + up_bias) * activated, (up_bias * activated).abs() if up_bias else 0)


def swiglu_backward(
    grad: Tensor, up: Tensor, gate: Tensor, alpha: float = 1, limit: float | None = None, up_bias: float = 0
) -> tuple[Exact, Exact]:
    """The gradients of up and gate."""
    bound = math.inf if limit is None else limit
    grad, up, gate = grad.double(), up.double(), gate.double()
    up_is_clamped, gate_is_capped = up.abs() > bound, gate > bound
    up, gate = up.clamp(-bound, bound), gate.clamp(max=bound)
    direct = _sigmoid(alpha * gate)
    indirect = direct * alpha * gate * _sigmoid(-alpha * gate)
    of_gate = grad * (up + up_bias) * (direct + indirect)
    terms = grad.abs() * (up.abs() + abs(up_bias)) * (direct + indirect.abs())
    return Exact((grad * gate * direct).masked_fill(up_is_clamped, 0)), Exact(
        of_gate.masked_fill(gate_is_capped, 0), terms
    )


def _gelu_parts(gate: Tensor, approximate: str) -> tuple[Tensor, Tensor]:
    """The function `f` in `gelu(g) = g * (1 + f(g)) / 2`, and its derivative."""
    if approximate == "none":
        return torch.erf(gate / math.sqrt(2)), math.sqrt(2 / math.pi) * torch.exp(-(gate**2) / 2)
    inner = math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)
    return inner.tanh(), math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * gate**2) / inner.cosh() ** 2


def geglu(up: Tensor, gate: Tensor, approximate: str = "none") -> Exact:
    odd, _ = _gelu_parts(gate.double(), approximate)
    half = up.double() * gate.double() / 2
    return Exact(half * (1 + odd), half.abs() * (1 + odd.abs()))


def geglu_backward(grad: Tensor, up: Tensor, gate: Tensor, approximate: str = "none") -> tuple[Exact, Exact]:
    """The gradients of up and gate."""
    odd, slope = _gelu_parts(gate.double(), approximate)
    half, indirect = grad.double() * up.double() / 2, gate.double() * slope
    of_gate = Exact(half * (1 + odd + indirect), half.abs() * (1 + odd.abs() + indirect.abs()))
    return geglu(grad, gate, approximate), of_gate


def up_and_gate(gate_up: Tensor) -> tuple[Tensor, Tensor]:
    width = gate_up.shape[-1] // 2
    return gate_up[..., width:], gate_up[..., :width]


def silu_and_mul(gate_up: Tensor, **options: Any) -> Exact:
    return swiglu(*up_and_gate(gate_up), **options)


def silu_and_mul_fp8(gate_up: Tensor) -> tuple[Exact, Exact]:
    """The values and the scales."""
    y = silu_and_mul(gate_up).value
    scales = torch.nn.functional.pad(y.abs(), (0, 1)).amax(-1, keepdim=True) / LARGEST_FLOAT8
    return Exact((y / scales).masked_fill(scales == 0, 0)), Exact(scales)


def gelu_and_mul(gate_up: Tensor, **options: Any) -> Exact:
    return geglu(*up_and_gate(gate_up), **options)


@dataclass(frozen=True)
class Probabilities(Exact):
    of_sink: Tensor | float = 0.0  # for each row


def visible_columns(x: Tensor, window: int | None = None) -> Tensor:
    seq, total = x.shape[-2:]
    visible = torch.ones(seq, total, dtype=torch.bool, device=x.device).tril(total - seq)
    return visible if window is None else visible.triu(total - seq - min(window, total) + 1)


def causal_softmax(
    x: Tensor, scale: float = 1.0, mask: Tensor | None = None, window: int | None = None, **options: Any
) -> Probabilities:
    return masked_softmax(x, mask, scale, hidden=~visible_columns(x, window), **options)


def masked_softmax(
    x: Tensor,
    mask: Tensor | None,
    scale: float = 1.0,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    hidden: Tensor | None = None,
) -> Probabilities:
    """`hidden` columns are 0 even in a row of NaN."""
    if x.numel() == 0:
        return Probabilities(x.double())
    hidden = removed = x.new_zeros((), dtype=torch.bool) if hidden is None else hidden
    bias = mask.double() if mask is not None and mask.is_floating_point() else None
    if mask is not None:
        removed = hidden | (~mask if bias is None else bias == -torch.inf)

    # Tensor.softmax cannot judge float64: its sum drifts in long rows, and scaling first loses digits.
    z, unit, size = x.double() * ((scale > 0) - (scale < 0)), abs(scale), None
    if softcap is not None or bias is not None:
        z, unit = x.double() * scale, 1
        z = z if softcap is None else softcap * torch.tanh(z / softcap)
        z, size = (z, z.abs()) if bias is None else (z + bias, torch.maximum(z.abs(), (z + bias).abs()))
    z = z.masked_fill(removed, -torch.inf)
    largest = z.detach().amax(-1, keepdim=True)
    nothing_left = largest == -torch.inf
    weights = ((z - largest) * (unit or 1)).exp()
    of_sink = torch.zeros_like(largest)
    if sinks is not None:  # an infinite one would be the row's maximum, and be subtracted from itself
        of_sink = (
            sinks.double().masked_fill(sinks == torch.inf, torch.nan)[:, None, None] - largest * unit
        ).exp()
    total = weights.sum(-1, keepdim=True)
    y = (weights / (total + of_sink)).masked_fill(hidden | nothing_left, 0)
    exponent = 0 if size is None else size.where(y > FLUSHABLE, 0).amax(-1, keepdim=True)
    return Probabilities(
        y, exponent=exponent, of_sink=(1 / (1 + total / of_sink)).masked_fill(nothing_left, 0)
    )


def _softmax_backward(grad: Tensor, y: Tensor, removed: Tensor, slope: Tensor | float) -> Exact:
    grad, y = grad.double().masked_fill(removed, 0), y.double()
    value = slope * y * (grad - (y * grad).sum(-1, keepdim=True))
    terms = (slope * y).abs() * (grad.abs() + (y * grad).abs().sum(-1, keepdim=True))
    return Exact(value.masked_fill(removed, 0), terms)


def causal_softmax_backward(grad: Tensor, y: Tensor, scale: float = 1.0) -> Exact:
    """Starts from the output `y` as it was returned, as those below do."""
    return _softmax_backward(grad, y, ~visible_columns(y), scale)


def masked_softmax_backward(
    grad: Tensor, y: Tensor, x: Tensor, scale: float = 1.0, softcap: float | None = None
) -> Exact:
    """The gradient of `x`, for either softmax with options."""
    slope = scale if softcap is None else scale / torch.cosh(x.double() * scale / softcap) ** 2
    return _softmax_backward(grad, y, y == 0, slope)


def mask_gradient(grad: Tensor, y: Tensor, mask: Tensor) -> Exact:
    whole = _softmax_backward(grad, y, y == 0, 1.0)
    return Exact(whole.value.sum_to_size(mask.shape), torch.as_tensor(whole.terms).sum_to_size(mask.shape))


def sinks_gradient(grad: Tensor, y: Tensor, forward: Probabilities) -> Exact:
    """The sink has no returned output, so its probability is the exact one."""

    def per_head(rows: Tensor) -> Tensor:
        return rows.sum(-1).sum_to_size(y.shape[-3])

    products = (y.double() * grad.double()).masked_fill(y == 0, 0) * forward.of_sink
    # That probability may be as far off as an output, on top of what any terms are allowed.
    terms = products.abs() * (21 + torch.as_tensor(forward.exponent) / 2)
    return Exact(per_head(-products.sum(-1)), per_head(terms.sum(-1)))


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


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    return 1 / (x.double().square().mean(-1, keepdim=True) + eps).sqrt()


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6, weight_offset: float = 0.0) -> Exact:
    normed = x.double() * _inverse_rms(x, eps)
    return Exact(
        normed * (weight.double() + weight_offset), (normed * weight_offset).abs() if weight_offset else 0
    )


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, **options: float) -> tuple[Exact, Exact]:
    total = x.double() + residual.double()
    return rms_norm(total.to(residual.dtype), weight, **options), Exact(total)


def rms_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    grad_sum: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
) -> tuple[Exact, Exact]:
    """The gradients of x and of the weight. For add_rms_norm, x is the sum as it was returned."""
    inverse_rms, grad = _inverse_rms(x, eps), grad.double()
    normed = x.double() * inverse_rms
    weighted, size = (
        grad * (weight.double() + weight_offset),
        grad.abs() * (weight.double().abs() + abs(weight_offset)),
    )
    of_x = inverse_rms * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
    terms = inverse_rms * (size + normed.abs() * (size * normed.abs()).mean(-1, keepdim=True))
    if grad_sum is not None:
        of_x, terms = of_x + grad_sum.double(), terms + grad_sum.double().abs()
    products = grad * normed
    return Exact(of_x, terms), Exact(
        products.sum_to_size(weight.shape), products.abs().sum_to_size(weight.shape)
    )


def norm_and_rope(x: Tensor, weight: Tensor | None, *angles: Any, **norm_options: float) -> Exact:
    """What rope_and_cache_ makes of q or k. `angles` are the arguments of `rope` that follow x."""
    if weight is None:
        return rope(x, *angles)
    normed = rms_norm(x, weight, **norm_options)
    turned = rope(normed.value, *angles)
    if not isinstance(normed.terms, Tensor):
        return turned
    of_offset = rope(normed.terms, *angles)
    return Exact(
        turned.value, turned.terms + torch.maximum(of_offset.value, torch.as_tensor(of_offset.terms))
    )
