"""Replacements for the forward of an RMSNorm. Each gives the dtype that the original does."""

from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._norm import rms_norm
from .replacement import Part, Replacement, sample


def _in_dtype_of(x: Tensor, weight: Tensor, eps: float, weight_offset: float = 0.0) -> Tensor:
    return rms_norm(
        x, weight if weight.dtype == x.dtype else weight.float(), eps, weight_offset=weight_offset
    )


def _promoting(self: Any, hidden_states: Tensor) -> Tensor:
    weight = self.weight
    if weight.dtype != hidden_states.dtype:
        hidden_states = hidden_states.to(torch.promote_types(hidden_states.dtype, weight.dtype))
    return _in_dtype_of(hidden_states, weight, self.variance_epsilon)


def _keeping_dtype(self: Any, hidden_states: Tensor) -> Tensor:
    return _in_dtype_of(hidden_states, self.weight, self.variance_epsilon)


def _around_zero(self: Any, x: Tensor) -> Tensor:
    return _in_dtype_of(x, self.weight, self.eps, weight_offset=1.0)


def _trial(function: Callable[..., Any], **helpers: Callable[..., Any]) -> Any:
    """Also with a weight wider than its input, since families differ in the dtype that they then return."""
    module = SimpleNamespace(weight=sample(8), variance_epsilon=3.0, eps=3.0)
    vars(module).update({name: MethodType(helper, module) for name, helper in helpers.items()})
    return function(module, sample(2, 3, 8)), function(module, sample(3, 8).bfloat16()).new_zeros(())


PROMOTING = Replacement(Part.NORM, "forward", _promoting, _trial)
KEEPING_DTYPE = Replacement(Part.NORM, "forward", _keeping_dtype, _trial)
AROUND_ZERO = Replacement(Part.NORM, "forward", _around_zero, _trial, helpers=("_norm",))
