"""Loads the extension, which registers the operators, and says how it was built."""

import mmap
from importlib.util import find_spec
from typing import Any

import torch

__version__ = "0.1.0"

_REBUILD = "Build it from the source with `pip install --force-reinstall --no-deps --no-cache-dir .`"


def _torch_of_the_build() -> str | None:
    """Read from the file, because loading it into another torch ends in an undefined symbol or a crash."""
    spec, marker = find_spec(f"{__package__}._C"), b"infini_ops built against torch "
    if spec is None or spec.origin is None:
        return None
    with open(spec.origin, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
        start = binary.find(marker)
        return None if start < 0 else binary[start + len(marker) : binary.find(b"\0", start)].decode()


_BUILT_AGAINST = _torch_of_the_build()
if _BUILT_AGAINST is None:
    raise ImportError(f"infini_ops has no extension for this Python, or an outdated one. {_REBUILD}")
if str(torch.__version__) != _BUILT_AGAINST:
    raise ImportError(
        f"infini_ops was built against torch {_BUILT_AGAINST}, but this is {torch.__version__}. {_REBUILD}"
    )

try:
    from . import _C as _C
except ImportError as error:
    raise ImportError(
        f"infini_ops' extension does not load in torch {torch.__version__}. {_REBUILD}"
    ) from error

ops: Any = torch.ops.infini


def build_info() -> dict[str, Any]:
    """How this copy was built, and which instruction set its CPU kernels use on this machine.

    Without GPU kernels, `gpu_vendor` is None and `no_gpu_reason` says why. `as_metax` is the value of
    INFINI_OPS_AS_METAX in an NVIDIA build that was made with it.
    """
    return {
        "version": __version__,
        "torch": _BUILT_AGAINST,
        "gpu_vendor": _C.gpu_vendor or None,
        "gpu_architectures": _C.gpu_architectures.split(),
        "as_metax": _C.block_cap_as_metax or None,
        "no_gpu_reason": _C.no_gpu_reason or None,
        "cpu_isa": _C.cpu_isa(),
    }
