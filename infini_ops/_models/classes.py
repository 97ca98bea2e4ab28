"""A patched module is an instance of a subclass of its own class.

Unlike a method bound to the instance, that survives copying and pickling, and torch.compile notices it.
"""

import functools
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from torch.nn import Module

from .recognition import recognise
from .replacement import Replacement


def stock_class(module: Module) -> type:
    return getattr(type(module), "_stock_class", type(module))


def patched_class(stock: Any, verdicts: Iterable[Replacement | str]) -> Any:
    replacements = tuple(verdict for verdict in verdicts if isinstance(verdict, Replacement))
    return _subclass(stock, stock.forward, replacements) if replacements else stock


def new_patched(stock: Any) -> Any:
    """Pickles name this function, so it keeps its name and its place."""
    return object.__new__(patched_class(stock, recognise(stock).values()))


def is_overridden(module: Module, name: str) -> bool:
    """Whether other code has put a method on the instance. accelerate's hook only wraps the one it finds."""
    own = vars(module)
    method = own.get("_old_forward" if name == "forward" and "_hf_hook" in own else name)
    return method is not None and getattr(method, "__func__", None) is not getattr(type(module), name)


def set_class(module: Module, cls: Any) -> None:
    # accelerate keeps the bound forward under the first name, and puts it under the second when it leaves.
    for name in ("_old_forward", "forward"):
        if getattr(vars(module).get(name), "__func__", None) is type(module).forward:
            vars(module)[name] = MethodType(cls.forward, module)
    module.__class__ = cls


@functools.cache
def _subclass(stock: Any, forward: Any, replacements: tuple[Replacement, ...]) -> Any:
    def __reduce_ex__(self: Module, _protocol: int) -> Any:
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
