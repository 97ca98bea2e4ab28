"""Fast, exact kernels for the memory-bound steps of a transformer layer."""

from . import _lazy_sharding, nn  # noqa: F401
from ._descriptor import TensorDescriptor
from ._errors import DescriptorError, Status
from ._gated import SwiGLUDescriptor, geglu, gelu_and_mul, silu_and_mul, silu_and_mul_fp8, swiglu
from ._models.patching import patch, unpatch
from ._native import __version__, build_info
from ._norm import add_rms_norm, rms_norm
from ._rope import RoPEAlgo, RoPEDescriptor, rope, rope_qk
from ._rope_cache import rope_and_cache_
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
    "add_rms_norm",
    "build_info",
    "causal_softmax",
    "geglu",
    "gelu_and_mul",
    "masked_softmax",
    "nn",
    "patch",
    "rms_norm",
    "rope",
    "rope_and_cache_",
    "rope_qk",
    "rope_tables",
    "silu_and_mul",
    "silu_and_mul_fp8",
    "swiglu",
    "unpatch",
]
