"""Fast, exact kernels for the memory-bound steps of a transformer layer."""

from . import _lazy_sharding  # noqa: F401
from ._descriptor import DescriptorError, Status, TensorDescriptor
from ._gated import SwiGLUDescriptor, geglu, gelu_and_mul, silu_and_mul, swiglu
from ._native import __version__, build_info
from ._rope import RoPEAlgo, RoPEDescriptor, rope, rope_qk
from ._softmax import CausalSoftmaxDescriptor, causal_softmax, masked_softmax

__all__ = [
    "CausalSoftmaxDescriptor",
    "DescriptorError",
    "RoPEAlgo",
    "RoPEDescriptor",
    "Status",
    "SwiGLUDescriptor",
    "TensorDescriptor",
    "__version__",
    "build_info",
    "causal_softmax",
    "geglu",
    "gelu_and_mul",
    "masked_softmax",
    "rope",
    "rope_qk",
    "silu_and_mul",
    "swiglu",
]
