"""The PEP 517 backend: setuptools, building against the torch that the user already has.

An extension only loads in the torch that it was built with, but installers build in an isolated
environment, where a requirement on torch would fetch another one. So this backend borrows the import
path of the environment that is being installed into, and requires only what is missing there.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

OLDEST_SETUPTOOLS = 77

_PROBE = """
import importlib.util, json, sys, sysconfig
print(json.dumps({
    "python": sys.version_info[:2],
    "has_torch": importlib.util.find_spec("torch") is not None,
    "path": [entry for entry in sys.path if entry],
    "scripts": sysconfig.get_path("scripts"),
}))
"""


def _probe(python: str) -> dict[str, Any]:
    """Describes an interpreter as it is without pip's isolation, which works through these variables."""
    environment = dict(os.environ)
    if _isolated_by_pip():
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    output = subprocess.check_output([python, "-c", _PROBE], env=environment, text=True)
    found: dict[str, Any] = json.loads(output.splitlines()[-1])
    found["usable"] = found["has_torch"] and tuple(found["python"]) == sys.version_info[:2]
    return found


def _isolated_by_pip() -> bool:
    return "pip-build-env-" in os.environ.get("PYTHONPATH", "")


def _find_target() -> dict[str, Any] | None:
    if chosen := os.environ.get("INFINI_OPS_PYTHON"):
        target = _probe(chosen)
        if not target["usable"]:
            wanted = "{}.{}".format(*sys.version_info)
            raise RuntimeError(f"INFINI_OPS_PYTHON={chosen} must be a Python {wanted} that has torch")
        return target

    # pip runs us in the target's own interpreter. Other installers do not, so try the active environment.
    candidates = [sys.executable, None if _isolated_by_pip() else _active_python()]
    return next((found for found in map(_probe, filter(None, candidates)) if found["usable"]), None)


def _active_python() -> str | None:
    """The next Python on PATH. VIRTUAL_ENV cannot tell, since uv points it at the build environment."""
    own = os.path.realpath(os.path.dirname(sys.executable))
    others = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != own]
    return shutil.which("python3", path=os.pathsep.join(others))


@functools.cache
def _borrow_target() -> None:
    if target := _find_target():
        sys.path += [entry for entry in target["path"] if entry not in sys.path]
        os.environ["PATH"] += os.pathsep + target["scripts"]


def _missing_requirements(config_settings: object = None) -> list[str]:
    _borrow_target()
    has_setuptools = (
        find_spec("setuptools") is not None
        and int(metadata.version("setuptools").split(".")[0]) >= OLDEST_SETUPTOOLS
    )
    present = {
        f"setuptools>={OLDEST_SETUPTOOLS}": has_setuptools,
        "ninja": shutil.which("ninja") is not None,
        "torch>=2.10": find_spec("torch") is not None,
    }
    return [requirement for requirement, is_present in present.items() if not is_present]


def _setuptools_hook(name: str) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        _borrow_target()
        return getattr(import_module("setuptools.build_meta"), name)(*args, **kwargs)

    return hook


get_requires_for_build_sdist = _missing_requirements
get_requires_for_build_wheel = _missing_requirements
get_requires_for_build_editable = _missing_requirements
prepare_metadata_for_build_wheel = _setuptools_hook("prepare_metadata_for_build_wheel")
prepare_metadata_for_build_editable = _setuptools_hook("prepare_metadata_for_build_editable")
build_sdist = _setuptools_hook("build_sdist")
build_wheel = _setuptools_hook("build_wheel")
build_editable = _setuptools_hook("build_editable")
