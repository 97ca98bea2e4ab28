"""The operators as layers."""

from ._gated import GatedMLP, SwiGLU
from ._norm import RMSNorm
from ._rotary import RotaryEmbedding
from ._softmax import CausalSoftmax

__all__ = ["CausalSoftmax", "GatedMLP", "RMSNorm", "RotaryEmbedding", "SwiGLU"]
