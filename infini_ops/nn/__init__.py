"""The operators as layers."""

from ._gated import GatedMLP, SwiGLU
from ._rotary import RotaryEmbedding
from ._softmax import CausalSoftmax

__all__ = ["CausalSoftmax", "GatedMLP", "RotaryEmbedding", "SwiGLU"]

# Pickles then name the public place, and outlast a move of the files.
for _layer in (CausalSoftmax, GatedMLP, RotaryEmbedding, SwiGLU):
    _layer.__module__ = __name__
