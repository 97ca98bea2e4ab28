"""Loads the extension, which registers the operators, and says how it was built."""

from typing import Any

import torch

__version__ = "0.1.0"

_REBUILD = "Build it from the source with `pip install --force-reinstall --no-deps --no-cache-dir .`"

try:
    from . import _C
except ImportError as error:
    raise ImportError(
        f"infini_ops has no extension that loads in torch {torch.__version__}. {_REBUILD}"
    ) from error

if _C.torch_version != str(torch.__version__):
    raise ImportError(
        f"infini_ops was built against torch {_C.torch_version}, but this is {torch.__version__}. {_REBUILD}"
    )

ops: Any = torch.ops.infini


def build_info() -> dict[str, Any]:
    """How this copy was built, and which instruction set its CPU kernels use on this machine.

    Without GPU kernels, `gpu_vendor` is None and `no_gpu_reason` says why.
    """
    return {
        "version": __version__,
        "torch": _C.torch_version,
        "gpu_vendor": _C.gpu_vendor or None,
        "gpu_architectures": _C.gpu_architectures.split(),
        "no_gpu_reason": _C.no_gpu_reason or None,
        "cpu_isa": _C.cpu_isa(),
    }
