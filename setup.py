"""Builds infini_ops._C: the CPU kernels, and the GPU kernels where torch and a compiler allow."""

import contextlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from setuptools import Extension, setup

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "build_support"))

import sources  # noqa: E402
from toolchain import Gpu, NoGpu, find_gpu_toolchain  # noqa: E402

GPU = find_gpu_toolchain()
if isinstance(GPU, Gpu):
    os.environ.update(GPU.environment)

from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension  # noqa: E402

# Without OpenMP, at::parallel_for silently runs on one thread.
OPENMP = ["-fopenmp"] if sys.platform == "linux" else []
IS_SANITIZED = os.environ.get("INFINI_OPS_SANITIZE") == "1"
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"] * IS_SANITIZED
# Python's own flags would make signed overflow legal, and so hide it from UBSan.
OPTIMISATION = ["-O1", "-g1", "-fno-wrapv"] if IS_SANITIZED else ["-O3", "-g0"]
CXX_FLAGS = [*OPTIMISATION, "-fvisibility=hidden", "-Wno-unknown-pragmas", *OPENMP, *SANITIZERS]
BUILD = (
    ROOT / "build" / f"{sys.implementation.cache_tag}-torch-{torch.__version__}{'-sanitized' * IS_SANITIZED}"
)


def make_extension() -> Extension:
    with_gpu = isinstance(GPU, Gpu)
    # For ROCm, CUDAExtension runs hipify.
    tree = sources.copy_for_hipify(BUILD) if isinstance(GPU, Gpu) and GPU.vendor == "rocm" else sources.CSRC
    files = sources.find("cxx_sources", tree) + (sources.find("gpu_sources", tree) if with_gpu else [])
    features = {"INFINI_WITH_GPU": with_gpu, "INFINI_WITH_AVX": bool(sources.VECTOR_ISAS)}
    kind: Any = CUDAExtension if with_gpu else CppExtension
    extension: Extension = kind(
        "infini_ops._C",
        relative(files),
        include_dirs=[str(tree)],
        define_macros=[(name, "1") for name, enabled in features.items() if enabled],
        extra_compile_args={"cxx": list(CXX_FLAGS), "nvcc": GPU.flags if isinstance(GPU, Gpu) else []},
        extra_link_args=[*OPENMP, *SANITIZERS],
    )
    return extension


def relative(paths: list[Path]) -> list[str]:
    return [str(path.relative_to(ROOT)) for path in paths]


def write_build_header(directory: Path) -> None:
    facts = {
        "TORCH_VERSION": str(torch.__version__),
        "GPU_VENDOR": GPU.vendor if isinstance(GPU, Gpu) else "",
        "GPU_ARCHITECTURES": " ".join(GPU.architectures) if isinstance(GPU, Gpu) else "",
        "BLOCK_CAP_AS_METAX": (GPU.block_cap_as_metax or 0) if isinstance(GPU, Gpu) else 0,
        "NO_GPU_REASON": GPU.reason if isinstance(GPU, NoGpu) else "",
    }
    text = "".join(f"#define INFINI_{name} {json.dumps(value)}\n" for name, value in facts.items())
    sources.write_if_changed(directory / "infini_build.h", text)


def announce(message: str) -> None:
    """Prints to the terminal too, because pip shows a build's output only when it fails."""
    print(message, file=sys.stderr)
    if not sys.stderr.isatty():
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(f"\n{message}", file=terminal)


class Build(BuildExtension):
    def finalize_options(self) -> None:
        super().finalize_options()
        # ninja knows what is out of date, and a lasting directory lets editable installs profit from it.
        self.force = True
        self.build_temp = str(BUILD)

    def build_extension(self, extension: Extension) -> None:
        if isinstance(GPU, NoGpu):
            announce(f"infini_ops: building the CPU kernels only, because {GPU.reason}.")
        write_build_header(Path(self.build_temp))
        extension.include_dirs.append(self.build_temp)

        compile_once = self.compiler.compile

        def compile_every_isa(
            files: list[str], output_dir: str, extra_postargs: Any, **rest: Any
        ) -> list[str]:
            units = sources.joined_by_directory([ROOT / file for file in files], BUILD / "units")

            def compile_isa(isa: str) -> list[str]:
                flags = [*extra_postargs["cxx"], f"-DCPU_CAPABILITY={isa}", f"-DCPU_CAPABILITY_{isa}"]
                objects: list[str] = compile_once(
                    relative(sources.find("per_isa_sources") if isa in sources.VECTOR_ISAS else units),
                    output_dir=os.path.join(output_dir, isa.lower()),
                    extra_postargs={**extra_postargs, "cxx": flags + sources.VECTOR_ISAS.get(isa, [])},
                    **rest,
                )
                return objects

            isas = ["DEFAULT", *sources.VECTOR_ISAS]
            side_by_side = self.use_ninja and "MAX_JOBS" not in os.environ
            with ThreadPoolExecutor(len(isas) if side_by_side else 1) as pool:
                return [path for objects in pool.map(compile_isa, isas) for path in objects]

        self.compiler.compile = compile_every_isa
        super().build_extension(extension)


if __name__ == "__main__":
    # The extension loads in no other torch. An index would not know a local part such as +cpu or +metax.
    torch_pin = f"torch=={torch.__version__.split('+')[0]}"
    setup(ext_modules=[make_extension()], cmdclass={"build_ext": Build}, install_requires=[torch_pin])
