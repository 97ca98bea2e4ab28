"""Compiles the GPU code as each vendor would get it, without a GPU, and fails on any error or warning."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import cpp_extension
from torch.utils.hipify import hipify_python

import sources
from toolchain import DEFAULT_ARCHITECTURES, Gpu

NVIDIA_ARCHITECTURES = [DEFAULT_ARCHITECTURES[0], "9.0", DEFAULT_ARCHITECTURES[-1]]
AMD_ARCHITECTURES = ["gfx90a", "gfx1030"]  # waves of 64 and of 32
UNOPTIMISED = {"nvcc": ["-Ofc=max", "-Xptxas=-O0"], "hipcc": ["-O0"]}


@dataclass(frozen=True)
class Job:
    target: str
    source: Path
    command: list[str]

    def run(self, scratch: Path, optimises: bool) -> bool:
        extra = [] if optimises else UNOPTIMISED.get(self.command[0], [])
        with tempfile.TemporaryDirectory(dir=scratch) as output:
            command = [*self.command, *extra, "-c", str(self.source), "-o", f"{output}/object"]
            # hipcc would hand the work to nvcc wherever there is one.
            environment = os.environ | {"HIP_PLATFORM": "amd"}
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
        failed = process.returncode != 0
        print(
            f"{'FAILED' if failed else 'ok':<8}{self.target:<28}{str(self.source).split('csrc/')[-1]}",
            flush=True,
        )
        if failed:
            print(process.stdout + process.stderr, flush=True)
        return not failed


def nvidia_jobs(architectures: list[str]) -> Iterator[Job]:
    flags = [
        "-std=c++17",
        *cpp_extension.COMMON_NVCC_FLAGS,
        *Gpu("nvidia", "", []).flags,
        f"-I{sources.CSRC}",
        "-Werror=all-warnings",
    ]
    numbers = [name.replace(".", "") for name in architectures]
    flags += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
    for source in sources.find("gpu_sources"):
        yield Job(" ".join(f"sm_{number}" for number in numbers), source, ["nvcc", *flags])

    # The glue that a CPU build leaves out. A CPU build of torch has its headers, but for a generated one.
    glue = ["-std=c++20", "-x", "c++", "-DINFINI_WITH_GPU", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    includes = [f"-I{sources.CSRC}", f"-isystem={torch.__path__[0]}/include"]
    yield Job("torch's CUDA headers", sources.CSRC / "binding" / "device.cpp", ["nvcc", *glue, *includes])


def rocm_jobs(architectures: list[str], scratch: Path) -> Iterator[Job]:
    """hipify is called as torch's CUDAExtension calls it."""
    tree = sources.copy_for_hipify(scratch)
    originals = [str(path) for path in sources.find("gpu_sources", tree)]
    results = hipify_python.hipify(
        project_directory=str(scratch),
        output_directory=str(scratch),
        header_include_dirs=[str(tree)],
        includes=[f"{scratch}/*"],
        extra_files=originals,
        show_progress=False,
        is_pytorch_extension=True,
        hipify_extra_files_only=True,
    )
    flags = [*cpp_extension.COMMON_HIP_FLAGS, *cpp_extension.COMMON_HIPCC_FLAGS, *Gpu("rocm", "", []).flags]
    flags += ["-std=c++17", "-Werror", f"-I{tree}", *(f"--offload-arch={name}" for name in architectures)]
    for original in originals:
        yield Job(" ".join(architectures), Path(results[original].hipified_path), ["hipcc", *flags])


def metax_jobs(old_cuda: Path, scratch: Path) -> Iterator[Job]:
    """MetaX's compiler is not to be had. It is a clang with the names of CUDA 11.6, which this comes near."""
    toolkit = scratch / "old-cuda"
    for package in ("cuda_runtime", "cuda_nvcc"):
        shutil.copytree(old_cuda / "nvidia" / package, toolkit, dirs_exist_ok=True)
    # clang looks for these, and our code needs neither.
    (toolkit / "include" / "curand_mtgp32_kernel.h").touch()
    (toolkit / "nvvm" / "libdevice").mkdir(parents=True, exist_ok=True)

    clang = max(Path(str(shutil.which("hipcc"))).resolve().parent.glob("clang++*"), default="clang++")
    flags = ["-std=c++17", *Gpu("metax", "", []).flags, f"-I{sources.CSRC}", "-Werror", "-fsyntax-only"]
    cuda = ["-x", "cuda", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_80", "-nocudalib"]
    excused = ["-Wno-unknown-cuda-version", "-Wno-constant-conversion"]  # NVIDIA's lane masks have 32 bits
    for source in sources.find("gpu_sources"):
        yield Job("MetaX's path, CUDA 11.7", source, [str(clang), *flags, *cuda, *excused])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old_cuda", type=Path, help="where CUDA 11.7's runtime and nvcc wheels are installed")
    parser.add_argument("--unoptimised", action="store_true", help="is faster; needs CUDA 12.9")
    for vendor, architectures in (("nvidia", NVIDIA_ARCHITECTURES), ("amd", AMD_ARCHITECTURES)):
        parser.add_argument(
            f"--{vendor}",
            type=lambda names: names.split(","),
            default=",".join(architectures),
            help="the architectures to compile for (default: %(default)s)",
        )
    options = parser.parse_args()
    if missing := [compiler for compiler in ("nvcc", "hipcc") if not shutil.which(compiler)]:
        parser.error(f"{' and '.join(missing)} must be on PATH")

    workers = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(workers) as pool:
        scratch = Path(directory)
        jobs = [
            *rocm_jobs(options.amd, scratch),
            *nvidia_jobs(options.nvidia),
            *metax_jobs(options.old_cuda, scratch),
        ]
        passed = list(pool.map(lambda job: job.run(scratch, not options.unoptimised), jobs))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
