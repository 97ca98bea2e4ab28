"""Replacements for the methods that gate an activation. They call the projections, adapters and all."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._activations import GATINGS, Gating
from .._gated import swiglu
from .instances import is_hooked, stock_class
from .replacement import Part, Replacement, sample

ACTIVATION_ATTRIBUTES = ("act_fn", "activation_fn")

_BY_CLASS = {
    ("torch.nn.modules.activation", "SiLU"): GATINGS["silu"],
    ("transformers.activations", "SiLUActivation"): GATINGS["silu"],
    ("transformers.activations", "GELUActivation"): GATINGS["gelu"],
    ("transformers.activations", "GELUTanh"): GATINGS["gelu_tanh"],
    ("transformers.activations", "NewGELUActivation"): GATINGS["gelu_tanh"],
}


def gating_for(activation: Any) -> Gating | None:
    """None unless we fuse this activation and it has no hook. Either may change after patching."""
    gating = _BY_CLASS.get((type(activation).__module__, type(activation).__name__))
    return None if gating is None or is_hooked(activation) else gating


def _separate(self: Any, x: Tensor) -> Any:
    gating = gating_for(self.act_fn)
    if gating is None:
        return stock_class(self).forward(self, x)
    gate = self.gate_proj(x)  # first, as in transformers: an adapter's dropout draws in this order
    return self.down_proj(gating.separate(self.up_proj(x), gate))


def _packed(self: Any, hidden_states: Tensor) -> Any:
    gating = gating_for(self.activation_fn)
    if gating is None:
        return stock_class(self).forward(self, hidden_states)
    return self.down_proj(gating.packed(self.gate_up_proj(hidden_states)))


def _interleaved(self: Any, gate_up: Tensor) -> Tensor:
    # Unlike two slices, this costs the backward one copy and no sum.
    gate, up = gate_up.unflatten(-1, (-1, 2)).unbind(-1)
    return swiglu(up, gate, alpha=self.alpha, limit=self.limit, up_bias=1.0)


def _trial(function: Callable[..., Any]) -> Any:
    projections = {
        "gate_proj": torch.neg,
        "up_proj": torch.cos,
        "gate_up_proj": torch.sin,
        "down_proj": torch.atan,
    }
    activations = dict.fromkeys(ACTIVATION_ATTRIBUTES, torch.nn.SiLU())
    return function(SimpleNamespace(**projections, **activations, alpha=1.5, limit=2.0), sample(5, 8))


SEPARATE = Replacement(Part.ACTIVATION, "forward", _separate, _trial)
PACKED = Replacement(Part.ACTIVATION, "forward", _packed, _trial)
INTERLEAVED_EXPERTS = Replacement(Part.ACTIVATION, "_apply_gate", _interleaved, _trial)
