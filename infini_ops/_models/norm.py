"""Replacements for the forward of an RMSNorm. Each gives the dtype that the original does."""

from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._norm import rms_norm
from .instances import stock_class
from .replacement import Part, Replacement, sample


def _normalise(x: Tensor, weight: Tensor, eps: float, weight_offset: float, promotes: bool) -> Tensor:
    if promotes and weight.dtype != x.dtype:
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
    if torch.is_grad_enabled() and not torch.compiler.is_compiling() and x.is_inference():
        x = x.clone()  # autograd cannot save it, and stock saves a copy
    return rms_norm(
        x, weight if weight.dtype == x.dtype else weight.float(), eps, weight_offset=weight_offset
    )


torch.fx.wrap("_normalise")  # symbolic tracing cannot follow its branches


def _forward(module: Any, x: Tensor, eps: float, weight_offset: float = 0.0, promotes: bool = False) -> Any:
    # Inductor fuses the stock norm with the residual's addition, and cannot do that with ours.
    if torch.compiler.is_dynamo_compiling():
        return stock_class(module).forward(module, x)
    return _normalise(x, module.weight, eps, weight_offset, promotes)


def _promoting(self: Any, hidden_states: Tensor) -> Any:
    return _forward(self, hidden_states, self.variance_epsilon, promotes=True)


def _keeping_dtype(self: Any, hidden_states: Tensor) -> Any:
    return _forward(self, hidden_states, self.variance_epsilon)


def _around_zero(self: Any, x: Tensor) -> Any:
    return _forward(self, x, self.eps, weight_offset=1.0)


def _trial(function: Callable[..., Any], **helpers: Callable[..., Any]) -> Any:
    """Also with a weight wider than its input, since families differ in the dtype that they then return."""
    module = SimpleNamespace(weight=sample(8), variance_epsilon=3.0, eps=3.0)
    vars(module).update({name: MethodType(helper, module) for name, helper in helpers.items()})
    return function(module, sample(2, 3, 8)), function(module, sample(3, 8).bfloat16()).new_zeros(())


PROMOTING = Replacement(Part.NORM, "forward", _promoting, _trial)
KEEPING_DTYPE = Replacement(Part.NORM, "forward", _keeping_dtype, _trial)
AROUND_ZERO = Replacement(Part.NORM, "forward", _around_zero, _trial, helpers=("_norm",))
