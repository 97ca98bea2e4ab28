"""What is compiled. CMakeLists.txt reads the same csrc/build.json."""

import json
import platform
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CSRC = ROOT / "csrc"
_LISTED = json.loads((CSRC / "build.json").read_text())

# The order is the link order: of an inline function that several builds emit, the linker keeps the first,
# which must be the one that most processors can run. GCC 12 warns about its own AVX-512 intrinsics.
VECTOR_ISAS: dict[str, list[str]] = {
    isa["name"]: isa["flags"].split() for isa in _LISTED["x86_isas"] if platform.machine() == "x86_64"
}


def find(kind: str, tree: Path = CSRC) -> list[Path]:
    """`kind` is a key of build.json."""
    return sorted(tree.rglob(_LISTED[kind]))


def joined_by_directory(files: list[Path], directory: Path) -> list[Path]:
    """Joins the bindings of each directory in one unit, since torch's headers are most of their time.

    A binding that saw a CPU kernel's body would instantiate it for every instruction set, from portable code.
    """
    units: dict[Path, list[Path]] = {}
    for file in files:
        original = file.with_stem(file.stem.removesuffix("_hip"))  # before hipify
        is_binding = original.match(_LISTED["cxx_sources"]) and not original.match(_LISTED["per_isa_sources"])
        units.setdefault(directory / f"{file.parent.name}.cpp" if is_binding else file, []).append(file)
    for unit in units.keys() - set(files):
        write_if_changed(unit, "".join(f'#include "{file}"\n' for file in units[unit]))
    return list(units)


def write_if_changed(path: Path, text: str) -> None:
    """A new date would have it compiled again."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def copy_for_hipify(directory: Path) -> Path:
    """hipify writes beside the files that it reads, which must not be those of the checkout."""
    tree = directory / "csrc"
    shutil.rmtree(tree, ignore_errors=True)
    # With new dates, since torch does not track the headers of HIP sources.
    shutil.copytree(CSRC, tree, copy_function=shutil.copy)
    return tree
