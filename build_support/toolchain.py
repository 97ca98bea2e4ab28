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


@dataclass(frozen=True)
class Gpu:
    vendor: str
    toolkit: str
    architectures: list[str]  # as in TORCH_CUDA_ARCH_LIST


@dataclass(frozen=True)
class NoGpu:
    reason: str


def find_gpu_toolchain() -> Gpu | NoGpu:
    if os.environ.get("INFINI_OPS_CPU_ONLY") == "1":
        return NoGpu("INFINI_OPS_CPU_ONLY is set")
    if torch.version.cuda is None or "metax" in torch.__version__:
        return NoGpu(f"torch {torch.__version__} is not a build for NVIDIA GPUs")
    nvcc = _find_nvcc()
    if nvcc is None:
        return NoGpu("nvcc was not found; put it on PATH or set CUDA_HOME")
    release = _search(r"release (\d+\.\d+)", nvcc, "--version")
    if release.split(".")[0] != torch.version.cuda.split(".")[0]:
        return NoGpu(f"{nvcc} is from CUDA {release}, but torch was built with CUDA {torch.version.cuda}")
    return Gpu("nvidia", _toolkit_of(nvcc), _architectures(nvcc))


def _output(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def _search(pattern: str, *command: str) -> str:
    match = re.search(pattern, _output(*command))
    if match is None:
        raise RuntimeError(f"`{' '.join(command)}` printed nothing that matches {pattern!r}")
    return match[1]


def _named_toolkit() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")


def _find_nvcc() -> str | None:
    if toolkit := _named_toolkit():
        return shutil.which(f"{toolkit}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def _toolkit_of(nvcc: str) -> str:
    """Asks nvcc itself, because the one on PATH may be a script that lives elsewhere."""
    here = _search(r"_HERE_=(.+)", nvcc, "--dryrun", "-E", "-x", "cu", os.devnull)
    return _named_toolkit() or str(Path(here).resolve().parent)


def _architectures(nvcc: str) -> list[str]:
    if listed := os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split():
        return listed
    known = _output(nvcc, "--list-gpu-arch").split()

    def compilable(names: list[str]) -> list[str]:
        return [name for name in names if f"compute_{name.replace('.', '')}" in known]

    visible = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    names = compilable([f"{major}.{minor}" for major, minor in sorted(visible)])
    *older, newest = names or compilable(DEFAULT_ARCHITECTURES)
    return [*older, f"{newest}+PTX"]
