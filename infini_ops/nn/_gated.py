"""The gated activation and the MLP around it."""

import torch
from torch import Tensor

from .._activations import GATINGS
from .._descriptor import DeviceLike
from .._errors import value_error
from .._gated import silu_and_mul, swiglu


class SwiGLU(torch.nn.Module):
    """`swiglu(up, gate)`. One argument is a packed projection, with the gate in its first half."""

    def forward(self, up: Tensor, gate: Tensor | None = None) -> Tensor:
        return silu_and_mul(up) if gate is None else swiglu(up, gate)


class GatedMLP(torch.nn.Module):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`, with the state dict of transformers' LlamaMLP.

    `activation` is "silu" ("swish"), "gelu", or "gelu_tanh" ("gelu_pytorch_tanh", "gelu_new").
    """

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        *,
        activation: str = "silu",
        bias: bool = False,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if activation not in GATINGS:
            problem = f"activation must be one of {list(GATINGS)}, got {activation!r}"
            raise value_error("GatedMLP", problem)
        self.hidden_size, self.intermediate_size, self.activation = hidden_size, intermediate_size, activation
        self.gate_proj = torch.nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.up_proj = torch.nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.down_proj = torch.nn.Linear(intermediate_size, hidden_size, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate_proj(x)
        y: Tensor = self.down_proj(GATINGS[self.activation].separate(self.up_proj(x), gate))
        return y

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"
