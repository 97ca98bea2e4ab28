"""Root-mean-square normalisation."""

from torch import Tensor

from ._errors import require_numbers, require_pair
from ._operator import GivesOne, GivesTwo, entry
from ._tracing import register_tracing

register_tracing("rms_norm", "add_rms_norm", "_rms_norm_backward", "_mixed_rms_norm_backward")

_rms_norm: GivesOne = entry("rms_norm")
_rms_norm_out = entry("rms_norm_out")
_add_rms_norm: GivesTwo = entry("add_rms_norm")
_add_rms_norm_out = entry("add_rms_norm_out")


def rms_norm(
    x: Tensor, weight: Tensor, eps: float = 1e-6, *, weight_offset: float = 0.0, out: Tensor | None = None
) -> Tensor:
    """Computes `x / sqrt(mean(x * x) + eps) * (weight + weight_offset)` over the last dimension.

    Args:
        x: `[..., width]`.
        weight: `[width]`, in the dtype of `x` or float32. The result has the dtype of `x`.
        eps: Is finite and not negative.
        weight_offset: 1 for Gemma, which stores its weights around 0.
        out: Receives the result, and may be `x`.
    """
    require_numbers("rms_norm", "eps weight_offset", eps, weight_offset)
    if out is None:
        return _rms_norm(x, weight, eps, weight_offset)
    _rms_norm_out(out, x, weight, eps, weight_offset)
    return out


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    weight_offset: float = 0.0,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `rms_norm` of `x + residual`, and that sum, in one pass.

    `residual` has the shape of `x`, and its dtype or float32. The sum has the dtype of `residual`, and is
    normalised as it is returned. `out=(x, residual)` is in place.
    """
    require_numbers("add_rms_norm", "eps weight_offset", eps, weight_offset)
    if out is None:
        return _add_rms_norm(x, residual, weight, eps, weight_offset)
    require_pair("add_rms_norm", "out, sum_out", out)
    _add_rms_norm_out(*out, x, residual, weight, eps, weight_offset)
    return out
