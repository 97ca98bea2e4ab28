"""The operators as layers."""

from ._gated import GatedMLP, SwiGLU
from ._rotary import RotaryEmbedding
from ._softmax import CausalSoftmax

__all__ = ["CausalSoftmax", "GatedMLP", "RotaryEmbedding", "SwiGLU"]
