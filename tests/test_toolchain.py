"""Which GPU kernels a build chooses, for each kind of torch, against stand-ins for the compilers."""

import os
from types import SimpleNamespace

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
    sdks = [
        f"{sdk}_{suffix}" for sdk in ("CUDA", "ROCM", "MACA", "HPCC", "CUCC") for suffix in ("HOME", "PATH")
    ]
    for name in (
        *sdks,
        "TORCH_CUDA_ARCH_LIST",
        "PYTORCH_ROCM_ARCH",
        "INFINI_OPS_CPU_ONLY",
        "INFINI_OPS_AS_METAX",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch, "__version__", "2.10.0")
    monkeypatch.setattr(torch._utils_internal, "USE_MACA", False, raising=False)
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
        (None, {}, "is not a build for GPUs"),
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


def programs(toolkit, *names):
    (toolkit / "bin").mkdir(parents=True)
    for name in names:
        (toolkit / "bin" / name).touch(mode=0o755)
    return str(toolkit)


def test_nvidia_as_metax(monkeypatch):
    assert not any("METAX" in flag for flag in find_gpu_toolchain().flags)
    monkeypatch.setenv("INFINI_OPS_AS_METAX", "512")
    assert "-DINFINI_AS_METAX=512" in find_gpu_toolchain().flags
    monkeypatch.setenv("INFINI_OPS_AS_METAX", "1")
    with pytest.raises(ValueError, match="must be 512 or 1024"):
        find_gpu_toolchain()


@pytest.mark.parametrize("told_by", ["version", "USE_MACA"])
@pytest.mark.parametrize("variable", ["MACA_PATH", "HPCC_PATH", "CUCC_PATH", "CUDA_PATH"])
def test_metax_builds_through_its_bridge_even_beside_nvcc(told_by, variable, tmp_path, monkeypatch):
    if told_by == "version":
        monkeypatch.setattr(torch, "__version__", "2.10.0+metax3.8.1.0")
    else:
        monkeypatch.setattr(torch._utils_internal, "USE_MACA", True)
    if variable != "CUDA_PATH":
        monkeypatch.setenv("CUDA_HOME", programs(tmp_path / "nvidia", "nvcc"))
    bridge = programs(tmp_path / "sdk" / "tools" / "cu-bridge", "cucc", "gnu")
    monkeypatch.setenv(variable, bridge if variable.startswith("CU") else str(tmp_path / "sdk"))

    gpu = find_gpu_toolchain()
    assert (gpu.vendor, gpu.flags) == ("metax", ["-O3", "-DINFINI_METAX"])
    assert (gpu.environment["CUDA_HOME"], gpu.environment["TORCH_CUDA_ARCH_LIST"]) == (bridge, "8.0")
    assert (os.environ | gpu.environment)["MACA_PATH"] == str(tmp_path / "sdk")  # its torch fails without


def test_metax_without_its_bridge_says_so(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.10.0+metax3.8.1.0")
    monkeypatch.setattr("shutil.which", lambda _: None)
    with pytest.raises(RuntimeError, match="cu-bridge was not found; set MACA_PATH"):
        find_gpu_toolchain()


@pytest.mark.parametrize(
    ("listed", "visible", "expected"),
    [
        ("gfx90a gfx1030", ["gfx942"], "gfx90a;gfx1030"),
        ("", ["gfx942:sramecc+:xnack-", "gfx1100", "gfx942"], "gfx1100;gfx942"),
        ("", [], "gfx908;gfx90a"),
    ],
    ids=["listed", "visible", "torch's own"],
)
def test_rocm(listed, visible, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.1.0")
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: "gfx908 gfx90a", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda i: SimpleNamespace(gcnArchName=visible[i])
    )
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", listed)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    assert "hipcc was not found" in find_gpu_toolchain().reason

    toolkit = programs(tmp_path / "rocm", "hipcc")
    gpu = find_gpu_toolchain()
    assert (gpu.vendor, gpu.toolkit, gpu.flags) == ("rocm", toolkit, ["-O3", "-fvisibility=hidden"])
    assert gpu.environment == {"PYTORCH_ROCM_ARCH": expected}
