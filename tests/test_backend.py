"""The build backend finds the user's torch from inside an installer's build environment."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch

import backend

REPORT = """
import backend, importlib.util
wanted = backend.get_requires_for_build_wheel()
print("fetches torch" if "torch>=2.10" in wanted else importlib.util.find_spec("torch").origin)
"""


@pytest.fixture
def bare(tmp_path):
    """The programs of an environment with nothing in it."""
    venv.create(tmp_path / "bare", symlinks=True)
    return tmp_path / "bare" / "bin"


def torch_for_build(python, *path, **environment):
    environment["PATH"] = os.pathsep.join(map(str, path))
    process = subprocess.run(
        [python, "-c", REPORT],
        cwd=Path(backend.__file__).parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    return process.stdout.strip() or process.stderr


def test_under_pip(tmp_path):
    isolation = tmp_path / "pip-build-env-1"
    isolation.mkdir()
    (isolation / "sitecustomize.py").write_text(
        "import sys; sys.path[:] = [entry for entry in sys.path if not entry.endswith('-packages')]"
    )
    assert torch_for_build(sys.executable, PYTHONPATH=str(isolation)) == torch.__file__


def test_under_uv_in_an_active_environment(bare):
    active = Path(sys.executable).parent
    assert torch_for_build(bare / "python", bare, active, VIRTUAL_ENV=str(bare.parent)) == torch.__file__


def test_pip_ignores_the_torch_of_another_environment(bare):
    other = Path(sys.executable).parent
    assert torch_for_build(bare / "python", other, PYTHONPATH="pip-build-env-1") == "fetches torch"


def test_a_named_interpreter(bare):
    assert torch_for_build(bare / "python", bare, INFINI_OPS_PYTHON=sys.executable) == torch.__file__
    assert "that has torch" in torch_for_build(bare / "python", bare, INFINI_OPS_PYTHON=str(bare / "python"))
