"""What a bug report must say about the build and the machine."""

import platform

import torch

from .._native import build_info


def describe_system(device: torch.device) -> str:
    info = build_info()
    runtime = f"HIP {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    gpu_kernels = f"none, because {info['no_gpu_reason']}"
    if info["gpu_vendor"]:
        gpu_kernels = f"{info['gpu_vendor']} {' '.join(info['gpu_architectures'])}, {runtime}"
    if info["as_metax"]:
        gpu_kernels += f", on MetaX's code paths with {info['as_metax']} threads a block"
    lines = [
        f"infini_ops {info['version']}, built against torch {info['torch']}",
        f"System:      Python {platform.python_version()}, {platform.platform()}",
        f"GPU kernels: {gpu_kernels}",
        f"CPU kernels: {info['cpu_isa']}, {torch.get_num_threads()} threads",
        f"Running on:  {_describe_gpu(device) if device.type == 'cuda' else device}",
    ]
    return "\n".join(lines)


def _describe_gpu(device: torch.device) -> str:
    gpu = torch.cuda.get_device_properties(device)
    architecture = gpu.gcnArchName if torch.version.hip else f"{gpu.major}.{gpu.minor}"
    # Not every build of torch has all of these.
    names = ["multi_processor_count", "warp_size", "max_threads_per_block", "shared_memory_per_block"]
    limits = [f"{name}={getattr(gpu, name)}" for name in names if hasattr(gpu, name)]
    return ", ".join([f"{gpu.name} ({architecture})", f"{gpu.total_memory / 2**30:.0f} GiB", *limits])
