"""What setup.py hands to the compilers for each vendor, and what goes into the sdist."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import sources
from helpers import ROOT

# Makes torch pose as the vendor's build, and prints the extension that setup.py describes.
DESCRIBE = """
import json, os, sys, torch
vendor, toolkit = sys.argv[1:]
os.environ["ROCM_HOME"] = toolkit
torch.version.cuda, torch.version.hip = (None, "7.1.0") if vendor == "rocm" else ("12.8", None)
torch.cuda._is_compiled, torch.cuda.is_available = lambda: True, lambda: False
sys.path.insert(0, "build_support")
import toolchain
gpu = toolchain.Gpu(vendor, toolkit, ["gfx90a" if vendor == "rocm" else "8.0"])
toolchain.find_gpu_toolchain = lambda: gpu
import setup
print(json.dumps(vars(setup.make_extension())))
"""


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)


def run_in(checkout, *arguments):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment, text=True)


def files_of(checkout):
    return {str(path.relative_to(checkout)) for path in checkout.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("vendor", "suffix", "runtime"),
    [("nvidia", ".cu", "cudart"), ("metax", ".cu", "cudart"), ("rocm", ".hip", "amdhip64")],
)
def test_the_extension_of_each_vendor(vendor, suffix, runtime, checkout, tmp_path):
    before = files_of(checkout)
    extension = json.loads(run_in(checkout, "-c", DESCRIBE, vendor, str(tmp_path)).splitlines()[-1])
    assert {name for name in files_of(checkout) if not name.startswith("build/")} == before

    kernels = [name for name in extension["sources"] if not name.endswith(".cpp")]
    assert len(extension["sources"]) == sum(
        name.endswith((".cpp", ".cu")) for name in before if "csrc" in name
    )
    assert all(name.endswith(suffix) for name in kernels) and kernels
    assert ["INFINI_WITH_GPU", "1"] in extension["define_macros"]
    assert ("-DINFINI_METAX" in extension["extra_compile_args"]["nvcc"]) == (vendor == "metax")
    assert runtime in extension["libraries"]
    assert any(directory.startswith(f"{tmp_path}/include") for directory in extension["include_dirs"])

    files = [checkout / name for name in extension["sources"]]
    units = sources.joined_by_directory(files, tmp_path / "units")
    alone = [unit for unit in units if unit in files]
    joined = [Path(name) for unit in set(units) - set(alone) for name in unit.read_text().split('"')[1::2]]
    assert sorted(alone + joined) == sorted(files)
    assert sorted(alone) == sorted(file for file in files if file.suffix == suffix or "cpu" in file.stem)


def test_the_sdist_has_all_that_a_build_reads(checkout, tmp_path):
    pytest.importorskip("setuptools", "77")
    needed = {
        name for name in files_of(checkout) if name.startswith(("csrc/", "infini_ops/", "build_support/"))
    }
    needed |= {"LICENSE", "CMakeLists.txt", "setup.py", "examples/libtorch/main.cpp", "infini_ops/py.typed"}
    program = "import sys; sys.path.append('build_support'); import backend; print(backend.build_sdist('..'))"
    with tarfile.open(tmp_path / run_in(checkout, "-c", program).splitlines()[-1]) as sdist:
        assert needed <= {name.partition("/")[2] for name in sdist.getnames()}
