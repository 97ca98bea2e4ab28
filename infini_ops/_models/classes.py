"""A patched module is an instance of a subclass of its own class.

Unlike a method bound to the instance, that survives copying and pickling, and torch.compile notices it.
"""

import functools
import inspect
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from torch.nn import Module

from .instances import is_patched
from .recognition import recognise
from .replacement import Replacement


def patched_class(stock: Any, verdicts: Iterable[Replacement | str]) -> Any:
    replacements = tuple(verdict for verdict in verdicts if isinstance(verdict, Replacement))
    if not replacements:
        return stock
    forward = inspect.unwrap(stock.forward)
    globals_now = tuple(id(forward.__globals__.get(name)) for name in forward.__code__.co_names)
    return _subclass(stock, stock.forward, replacements, globals_now)


def new_patched(stock: Any) -> Any:
    """Pickles name this function, so it keeps its name and its place."""
    return object.__new__(patched_class(stock, recognise(stock).values()))


def set_class(module: Module, cls: Any) -> None:
    # accelerate keeps the bound forward under the first name, and puts it under the second when it leaves.
    for name in ("_old_forward", "forward"):
        if getattr(vars(module).get(name), "__func__", None) is type(module).forward:
            vars(module)[name] = MethodType(cls.forward, module)
    module.__class__ = cls


@functools.cache
def _subclass(stock: Any, forward: Any, replacements: tuple[Replacement, ...], _globals_now: object) -> Any:
    def __reduce_ex__(self: Module, protocol: int) -> Any:
        if not is_patched(self):  # then it is of someone's subclass, which must stay
            return stock.__reduce_ex__(self, protocol)
        return new_patched, (stock,), self.__getstate__()

    members = {r.name: r.function for r in replacements if r.name in vars(stock)}
    if functions := {r.name: r.function for r in replacements if r.name not in members}:
        members["forward"] = _with_globals(forward, functions)
    # The name stays, because transformers and accelerate find some classes by it.
    return type(stock.__name__, (stock,), {**members, "_stock_class": stock, "__reduce_ex__": __reduce_ex__})


def _with_globals(function: Any, functions: Mapping[str, Any]) -> FunctionType:
    """A copy of a function, decorators and all, that finds `functions` in place of its module's."""
    scope, closure, attributes = function.__globals__, function.__closure__, dict(vars(function))
    if wrapped := attributes.get("__wrapped__"):
        inner = attributes["__wrapped__"] = _with_globals(wrapped, functions)
        closure = tuple(CellType(inner) if cell.cell_contents is wrapped else cell for cell in closure)
    else:
        scope = {**scope, **functions}
        del scope["__name__"]  # or torch.compile would read the names from the module

    # torch.compile keeps its graphs with the code object, so the copy gets its own.
    copy = FunctionType(function.__code__.replace(), scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    vars(copy).update(attributes)
    return copy
