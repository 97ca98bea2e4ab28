"""Which GPU kernels a build chooses, against a stand-in for nvcc."""

import pytest
import torch

from toolchain import Gpu, find_gpu_toolchain

NVCC = """#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release 12.4, V12.4.131" ;;
  --list-gpu-arch) echo compute_75 compute_80 compute_86 compute_89 compute_90 ;;
  --dryrun) echo '#$ _HERE_={toolkit}/bin' >&2 ;;
esac
"""


@pytest.fixture(autouse=True)
def toolkit(tmp_path, monkeypatch):
    """A CUDA build of torch with no GPU in sight, and an nvcc on PATH that lies outside its toolkit."""
    toolkit, nvcc = tmp_path.resolve() / "cuda", tmp_path / "nvcc"
    nvcc.write_text(NVCC.format(toolkit=toolkit))
    nvcc.chmod(0o755)
    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "INFINI_OPS_CPU_ONLY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    return str(toolkit)


def test_without_a_visible_gpu_it_builds_all_that_nvcc_knows(toolkit):
    assert find_gpu_toolchain() == Gpu("nvidia", toolkit, ["7.5", "8.0", "9.0+PTX"])


@pytest.mark.parametrize(
    ("visible", "expected"),
    [([(8, 9), (8, 6), (8, 9)], ["8.6", "8.9+PTX"]), ([(12, 0)], ["7.5", "8.0", "9.0+PTX"])],
    ids=["known", "newer than nvcc"],
)
def test_visible_gpus_decide(visible, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible))
    monkeypatch.setattr(torch.cuda, "get_device_capability", visible.__getitem__)
    assert find_gpu_toolchain().architectures == expected


def test_a_list_of_architectures_is_taken_as_given(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;8.6 9.0+PTX")
    assert find_gpu_toolchain().architectures == ["8.0", "8.6", "9.0+PTX"]


@pytest.mark.parametrize(
    ("cuda", "environment", "reason"),
    [
        (None, {}, "is not a build for NVIDIA GPUs"),
        ("13.0", {}, "is from CUDA 12.4, but torch was built with CUDA 13.0"),
        ("12.8", {"CUDA_HOME": "/nonexistent"}, "nvcc was not found"),
        ("12.8", {"INFINI_OPS_CPU_ONLY": "1"}, "INFINI_OPS_CPU_ONLY is set"),
    ],
)
def test_a_cpu_build_says_why(cuda, environment, reason, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert reason in find_gpu_toolchain().reason
