"""RMSNorm as a layer."""

import torch
from torch import Tensor

from .._descriptor import DeviceLike
from .._norm import rms_norm


class RMSNorm(torch.nn.Module):
    """`rms_norm` with a learnt weight, which starts at `1 - weight_offset`.

    It has the state dict of `torch.nn.RMSNorm`, of transformers' LlamaRMSNorm, and with `weight_offset=1` of
    Gemma's.
    """

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-6,
        *,
        weight_offset: float = 0.0,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.hidden_size, self.eps, self.weight_offset = hidden_size, eps, weight_offset
        # A bad option is refused here, and not on first use.
        nothing = torch.empty(0, device="cpu")
        rms_norm(nothing, nothing, eps, weight_offset=weight_offset)
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 1 - self.weight_offset)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps, weight_offset=self.weight_offset)

    def extra_repr(self) -> str:
        offset = f", weight_offset={self.weight_offset}" if self.weight_offset else ""
        return f"{self.hidden_size}, eps={self.eps}{offset}"
