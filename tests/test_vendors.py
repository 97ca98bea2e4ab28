"""What can be shown about other vendors' code, and about GPUs that a build does not fit."""

import ctypes
import re
import shutil
import subprocess

import pytest
import torch

import infini_ops
from helpers import ROOT

CSRC = ROOT / "csrc"


def files_that_match(pattern):
    code = {path: re.sub(r"//.*", "", path.read_text()) for path in CSRC.rglob("*.*")}
    return {str(path.relative_to(CSRC)) for path, text in code.items() if re.search(pattern, text)}


def test_what_is_a_vendors_own_stays_in_its_header():
    assert files_that_match(r"\basm\b|__CUDA_ARCH__|__cluster|LaunchKernelEx") == {"gpu/vendor/nvidia.h"}
    assert all(
        name.startswith("gpu/vendor") for name in files_that_match(r"__shfl|METAX\)|__HIP|\bhip[A-Z]|__nv_")
    )
    assert not files_that_match(r"warpSize|__syncwarp|\b(mc|hc)[A-Z]|MACA|HPCC")


def test_shared_memory_that_is_sized_at_launch_is_declared_beside_its_limit():
    assert files_that_match(r"extern __shared__") == {"gpu/shared_memory.h"}


def test_hipify_finds_no_minimum_to_narrow():
    """In a .cu file it turns std::min( into ::min(, which on the host takes ints."""
    assert not [name for name in files_that_match(r"std::(min|max)\(") if name.endswith(".cu")]


def rounded_in_software(expression, tmp_path):
    """Floats with every upper half and the lower halves that decide a rounding, and their results."""
    source = f"""#include "core/bfloat16.h"
    #include "core/float8.h"
    using namespace infini;
    extern "C" void round_all(uint32_t* bits, int count) {{
      for (int i = 0; i < count; ++i) bits[i] = {expression};
    }}"""
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{CSRC}", "-xc++", "-", f"-o{tmp_path}/round.so"]
    subprocess.run(command, input=source, text=True, check=True)

    lows = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)
    bits = (torch.arange(-(2**15), 2**15, dtype=torch.int32)[:, None] << 16 | lows).flatten()
    floats = bits.view(torch.float32).clone()
    ctypes.CDLL(str(tmp_path / "round.so")).round_all(ctypes.c_void_p(bits.data_ptr()), len(bits))
    return floats, bits


def test_bfloat16_rounding_in_software(tmp_path):
    floats, bits = rounded_in_software("nearest_bfloat16(bits[i])", tmp_path)
    torch.testing.assert_close(
        bits.short().view(torch.bfloat16), floats.bfloat16(), rtol=0, atol=0, equal_nan=True
    )


def test_float8_rounding_in_software(tmp_path):
    floats, bits = rounded_in_software("nearest_float8(same_bits<float>(bits[i]))", tmp_path)
    actual, expected = bits.byte().view(torch.float8_e4m3fn), floats.clamp(-448, 448).to(torch.float8_e4m3fn)
    torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


PROBE = """
#include <cstdio>
#include "gpu/device.cu"

__global__ void nothing(int) {}

int main() {
  try {
    const auto limits = infini::gpu::device_limits(0);
    std::printf("%d threads, %d blocks; ", limits.block_threads, limits.cluster_blocks);
    infini::gpu::launch(nothing, 1, 4096, {0, nullptr}, 0);
  } catch (const infini::KernelError& error) {
    std::printf("status %d: %s; then %d", static_cast<int>(error.status), error.what(), cudaGetLastError());
  }
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "-arch=native -DINFINI_AS_METAX=512",
            r"512 threads, 1 blocks; status 1: cudaErrorInvalid\w+: invalid",
        ),
        ("-arch=native -DINFINI_AS_METAX=256", "status 8: the GPU must allow 512 threads a block, got 256"),
        ("-gencode=arch=compute_75,code=compute_75", "1024 threads, 1 blocks"),
        ("-gencode=arch=compute_{0},code=sm_{0}", r"status 8: .* no code .* TORCH_CUDA_ARCH_LIST={1}\.{2}"),
    ],
    ids=["a cap, and a failed launch", "too few threads", "old code gets no clusters", "no code"],
)
def test_the_limits_and_errors_of_a_device(flags, expected, tmp_path):
    if infini_ops.build_info()["gpu_vendor"] != "nvidia" or not shutil.which("nvcc"):
        pytest.skip("needs nvcc and an NVIDIA GPU")
    major, minor = torch.cuda.get_device_capability()
    values = 80 if major == 7 else 75, major, minor
    (tmp_path / "probe.cu").write_text(PROBE)
    command = ["nvcc", "-std=c++17", f"-I{CSRC}", *flags.format(*values).split(), "probe.cu", "-o", "probe"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert re.fullmatch(
        f"{expected.format(*values)}.*; then 0", subprocess.check_output(tmp_path / "probe", text=True)
    )
