"""Causal softmax as a layer."""

import torch
from torch import Tensor

from .._softmax import causal_softmax


class CausalSoftmax(torch.nn.Module):
    """`causal_softmax` with its scalar options fixed."""

    def __init__(
        self, scale: float = 1.0, *, window: int | None = None, softcap: float | None = None
    ) -> None:
        super().__init__()
        self.scale, self.window, self.softcap = scale, window, softcap
        # A bad option is refused here, and not on first use.
        causal_softmax(torch.empty(0, 0, device="cpu"), scale=scale, window=window, softcap=softcap)

    def forward(self, x: Tensor, mask: Tensor | None = None, sinks: Tensor | None = None) -> Tensor:
        return causal_softmax(
            x, scale=self.scale, mask=mask, window=self.window, softcap=self.softcap, sinks=sinks
        )

    def extra_repr(self) -> str:
        options = {"scale": self.scale, "window": self.window, "softcap": self.softcap}
        return ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
