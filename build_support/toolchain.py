"""Decides which GPU kernels to build, from the installed torch and the compilers at hand."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

# Each also runs on the later GPUs of its major version.
DEFAULT_ARCHITECTURES = ["7.5", "8.0", "9.0", "10.0", "12.0"]

# MetaX's bridge takes NVIDIA's names for architectures, and its torch poses as an A100.
METAX_ARCHITECTURE = "8.0"
METAX_SDKS = ("MACA", "HPCC")


@dataclass(frozen=True)
class Gpu:
    vendor: str
    toolkit: str
    architectures: list[str]
    block_cap_as_metax: int | None = None  # an NVIDIA build that takes MetaX's code paths

    @property
    def environment(self) -> dict[str, str]:
        """What torch's cpp_extension must find, some of it already when it is imported."""
        architectures = ";".join(self.architectures)
        if self.vendor == "rocm":  # torch knows more places for this toolkit than we do
            return {"PYTORCH_ROCM_ARCH": architectures}
        environment = {"CUDA_HOME": self.toolkit, "TORCH_CUDA_ARCH_LIST": architectures}
        if self.vendor == "metax":
            sdk = str(Path(self.toolkit).parent.parent)
            usual = {"CUCC_PATH": self.toolkit, **{f"{name}_PATH": sdk for name in METAX_SDKS}}
            environment |= {name: path for name, path in usual.items() if name not in os.environ}
        return environment

    @property
    def flags(self) -> list[str]:
        """For the GPU's compiler, besides torch's own."""
        if self.vendor == "metax":
            return ["-O3", "-DINFINI_METAX"]
        if self.vendor == "rocm":
            return ["-O3", "-fvisibility=hidden"]
        as_metax = [f"-DINFINI_AS_METAX={self.block_cap_as_metax}"] if self.block_cap_as_metax else []
        return ["-O3", "-Xcompiler=-fvisibility=hidden", *as_metax]


@dataclass(frozen=True)
class NoGpu:
    reason: str


def find_gpu_toolchain() -> Gpu | NoGpu:
    if os.environ.get("INFINI_OPS_CPU_ONLY") == "1":
        return NoGpu("INFINI_OPS_CPU_ONLY is set")
    if _is_metax_torch():  # first, since it has a CUDA version too
        return _metax()
    if torch.version.hip is not None:
        return _rocm()
    if torch.version.cuda is not None:
        return _nvidia()
    return NoGpu(f"torch {torch.__version__} is not a build for GPUs")


def _is_metax_torch() -> bool:
    """Its version says so, unless it was built from source or for the other SDK."""
    internals = vars(torch._utils_internal)
    return "+metax" in torch.__version__ or any(internals.get(f"USE_{sdk}") for sdk in METAX_SDKS)


def _is_cu_bridge(toolkit: str) -> bool:
    """torch needs the bridge's host compiler, `gnu`, which a real CUDA toolkit lacks."""
    gnu, cucc, nvcc = (shutil.which(f"{toolkit}/bin/{name}") for name in ("gnu", "cucc", "nvcc"))
    return bool(gnu and (cucc or nvcc))


def _metax() -> Gpu:
    named_sdks = [os.environ.get(f"{sdk}_PATH") for sdk in METAX_SDKS]
    usual_sdks = [f"/opt/{sdk.lower()}" for sdk in METAX_SDKS]
    in_sdks = [f"{sdk}/tools/cu-bridge" for sdk in (*named_sdks, *usual_sdks) if sdk]
    for bridge in (_named_toolkit(), os.environ.get("CUCC_PATH"), *in_sdks):
        if bridge and _is_cu_bridge(bridge):
            return Gpu("metax", bridge, _listed("TORCH_CUDA_ARCH_LIST") or [METAX_ARCHITECTURE])
    # Its torch cannot compile even the CPU kernels without it.
    raise RuntimeError("MetaX's cu-bridge was not found; set MACA_PATH or HPCC_PATH to the SDK")


def _rocm() -> Gpu | NoGpu:
    named = os.environ.get("ROCM_HOME") or os.environ.get("ROCM_PATH")
    hipcc = _find_compiler("hipcc", named, "/opt/rocm")
    if hipcc is None:
        return NoGpu("hipcc was not found; put it on PATH or set ROCM_HOME")
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    visible = sorted({gpu.gcnArchName.split(":")[0] for gpu in gpus})
    toolkit = named or str(Path(hipcc).resolve().parent.parent)
    return Gpu(
        "rocm",
        toolkit,
        _listed("PYTORCH_ROCM_ARCH") or visible or (torch._C._cuda_getArchFlags() or "").split(),
    )


def _nvidia() -> Gpu | NoGpu:
    nvcc = _find_compiler("nvcc", _named_toolkit(), "/usr/local/cuda")
    if nvcc is None:
        return NoGpu("nvcc was not found; put it on PATH or set CUDA_HOME")
    release = _search(r"release (\d+\.\d+)", nvcc, "--version")
    if release.split(".")[0] != str(torch.version.cuda).split(".")[0]:
        return NoGpu(f"{nvcc} is from CUDA {release}, but torch was built with CUDA {torch.version.cuda}")
    return Gpu("nvidia", _toolkit_of(nvcc), _architectures(nvcc), _block_cap_as_metax())


def _block_cap_as_metax() -> int | None:
    cap = os.environ.get("INFINI_OPS_AS_METAX")
    if cap and cap not in ("512", "1024"):
        raise ValueError(f"INFINI_OPS_AS_METAX must be 512 or 1024, the threads in a block, got {cap!r}")
    return int(cap) if cap else None


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(";", " ").split()


def _output(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def _search(pattern: str, *command: str) -> str:
    match = re.search(pattern, _output(*command))
    if match is None:
        raise RuntimeError(f"`{' '.join(command)}` printed nothing that matches {pattern!r}")
    return match[1]


def _named_toolkit() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")


def _find_compiler(name: str, named_toolkit: str | None, usual_toolkit: str) -> str | None:
    if named_toolkit:
        return shutil.which(f"{named_toolkit}/bin/{name}")
    return shutil.which(name) or shutil.which(f"{usual_toolkit}/bin/{name}")


def _toolkit_of(nvcc: str) -> str:
    """Asks nvcc itself, because the one on PATH may be a script that lives elsewhere."""
    here = _search(r"_HERE_=(.+)", nvcc, "--dryrun", "-E", "-x", "cu", os.devnull)
    return _named_toolkit() or str(Path(here).resolve().parent)


def _architectures(nvcc: str) -> list[str]:
    if listed := _listed("TORCH_CUDA_ARCH_LIST"):
        return listed
    known = _output(nvcc, "--list-gpu-arch").split()

    def compilable(names: list[str]) -> list[str]:
        return [name for name in names if f"compute_{name.replace('.', '')}" in known]

    visible = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    names = compilable([f"{major}.{minor}" for major, minor in sorted(visible)])
    *older, newest = names or compilable(DEFAULT_ARCHITECTURES)
    return [*older, f"{newest}+PTX"]
