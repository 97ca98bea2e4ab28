"""Fast, exact kernels for the memory-bound steps of a transformer layer."""

from . import _lazy_sharding, nn  # noqa: F401
from ._descriptor import TensorDescriptor
from ._errors import DescriptorError, Status
from ._gated import SwiGLUDescriptor, geglu, gelu_and_mul, silu_and_mul, swiglu
from ._models.patching import patch, unpatch
from ._native import __version__, build_info
from ._rope import RoPEAlgo, RoPEDescriptor, rope, rope_qk
from ._rope_tables import rope_tables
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
    "nn",
    "patch",
    "rope",
    "rope_qk",
    "rope_tables",
    "silu_and_mul",
    "swiglu",
    "unpatch",
]
