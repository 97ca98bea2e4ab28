"""One of our functions that can stand in for one of transformers'."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


class Part(str, enum.Enum):
    ROPE = "RoPE"
    SOFTMAX = "softmax"
    ACTIVATION = "gated activation"
    NORM = "RMSNorm"


@dataclass(frozen=True)
class Replacement:
    part: Part
    name: str  # of a method, or of a global function that `forward` calls
    function: Callable[..., Any]  # takes the same parameters
    trial: Callable[..., Any]  # calls either of the two on a small example
    helpers: tuple[str, ...] = ()  # methods that only the original calls; the trial gets them by name


def sample(*shape: int) -> Tensor:
    """The same values each time, without drawing on the user's random numbers."""
    return 4 * torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float32)
