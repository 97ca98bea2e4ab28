"""Each kernel of the gated activations, with its float64 formula."""

from dataclasses import dataclass

import torch

import infini_ops
from example_calls import CLAMPED
from infini_ops._check import exact


@dataclass(frozen=True)
class GatedKind:
    name: str
    options: dict

    def __str__(self):
        return "-".join([self.name, *map(str, self.options.values())])

    def separate(self, up, gate, out=None):
        return getattr(infini_ops, self.name)(up, gate, **self.options, out=out)

    def packed(self, gate_up):
        function = infini_ops.silu_and_mul if self.name == "swiglu" else infini_ops.gelu_and_mul
        return function(gate_up, **self.options)

    def exact(self, up, gate):
        return getattr(exact, self.name)(up, gate, **self.options)

    def exact_backward(self, grad, up, gate):
        return getattr(exact, f"{self.name}_backward")(grad, up, gate, **self.options)

    def every_gate(self, dtype, device):
        """All 16-bit values, but for those whose product with an option is beyond float32."""
        gates = torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(dtype)
        return gates[~(gates.isfinite() & (gates.float() * self.options.get("alpha", 1)).isinf())]


GATED_KINDS = [
    GatedKind("swiglu", {}),
    GatedKind("swiglu", CLAMPED),
    GatedKind("swiglu", {"alpha": -0.3, "up_bias": -0.1}),
    GatedKind("geglu", {}),
    GatedKind("geglu", {"approximate": "tanh"}),
]
