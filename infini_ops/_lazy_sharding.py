"""Registers the DTensor rules as soon as DTensor is loaded; loading it here would slow every import down."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

DTENSOR = "torch.distributed.tensor"


def _register_rules() -> None:
    import_module("._sharding.rules", __package__)


class _Watcher(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != DTENSOR:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            if module.__name__ == DTENSOR:  # a loader may serve other modules too
                _register_rules()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


if DTENSOR in sys.modules:
    _register_rules()
else:
    sys.meta_path.insert(0, _Watcher())
