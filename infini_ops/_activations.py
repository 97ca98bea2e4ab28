"""The gated activations by the names that Hugging Face configurations give them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from ._gated import geglu, gelu_and_mul, silu_and_mul, swiglu


class Gating(NamedTuple):
    separate: Callable[[Tensor, Tensor], Tensor]  # of up and gate
    packed: Callable[[Tensor], Tensor]


_SILU = Gating(swiglu, silu_and_mul)
_TANH_GELU = Gating(partial(geglu, approximate="tanh"), partial(gelu_and_mul, approximate="tanh"))

GATINGS = {
    "silu": _SILU,
    "swish": _SILU,
    "gelu": Gating(geglu, gelu_and_mul),
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu_new": _TANH_GELU,
    "gelu_tanh": _TANH_GELU,
}
