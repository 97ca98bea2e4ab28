"""Checks each operator against float64 on LLM-sized tensors, and times it beside eager PyTorch."""

import argparse
import sys

import torch

from . import build_info
from ._check import timing
from ._check.workloads import (
    CausalSoftmax,
    GeGLU,
    MaskedSoftmax,
    PackedGeGLU,
    PackedSwiGLU,
    RoPE,
    SwiGLU,
    Workload,
)

DTYPES = {name: getattr(torch, name) for name in ("float16", "bfloat16", "float32", "float64")}

# One layer of Llama 3 8B on a prompt of 1024 tokens.
WORKLOADS = [
    RoPE(1024, 32, 0, 128),
    RoPE(1024, 32, 8, 128),
    CausalSoftmax(32, 1024, 1024),
    MaskedSoftmax(1, 32, 1024),
    SwiGLU(1024, 14336),
    PackedSwiGLU(1024, 14336),
    GeGLU(1024, 14336),
    PackedGeGLU(1024, 14336),
]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() and build_info()["gpu_vendor"] else "cpu")


def print_build(device: torch.device) -> None:
    info = build_info()
    print(f"infini_ops {info['version']}, built against torch {info['torch']}")
    if info["gpu_vendor"]:
        print(f"GPU kernels: {info['gpu_vendor']} {' '.join(info['gpu_architectures'])}")
    else:
        print(f"GPU kernels: none, because {info['no_gpu_reason']}")
    print(f"CPU kernels: {info['cpu_isa']}, {torch.get_num_threads()} threads")
    print(f"Running on:  {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}\n")


def check(workload: Workload, dtype: torch.dtype, device: torch.device) -> bool:
    """Prints the workload's line of the table, and says whether its result is right."""
    inputs = workload.inputs(dtype, device)
    pairs = zip(workload.expected(*inputs), workload.ours(*inputs), strict=True)
    error = max(float(expected.error_of(actual).max()) for expected, actual in pairs)

    measure: timing.Measure = timing.gpu_time if device.type == "cuda" else timing.wall_time
    spare_sets = timing.input_sets_needed(workload.elements_moved * dtype.itemsize) - 1
    input_sets = [inputs, *(tuple(map(torch.clone, inputs)) for _ in range(spare_sets))]
    ours, eager = measure(workload.ours, input_sets), measure(workload.eager, input_sets)

    is_right = error <= 1
    verdict = "ok" if is_right else "WRONG"
    print(
        f"{workload.name:<32}{ours:>10.1f}{eager:>10.1f}{eager / ours:>9.1f}x{error:>8.2f}  {verdict}",
        flush=True,
    )
    return is_right


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m infini_ops", description=__doc__)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], help="default: the GPU, if this build can use one"
    )
    parser.add_argument("--dtype", choices=DTYPES, default="bfloat16", help="default: %(default)s")
    options = parser.parse_args(argv)
    device = torch.device(options.device or best_device())
    if device.type == "cuda" and best_device().type != "cuda":
        parser.error(f"no GPU to run on: {build_info()['no_gpu_reason'] or 'torch sees none'}")

    print_build(device)
    print(f"{options.dtype:<32}{'ours, us':>10}{'eager, us':>10}{'speed-up':>10}{'error':>8}")
    torch.manual_seed(0)
    results = [check(workload, DTYPES[options.dtype], device) for workload in WORKLOADS]
    print("\nerror: the largest difference from float64, as a share of what is allowed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
