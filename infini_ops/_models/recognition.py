"""Decides what can be replaced in a class of transformers, by looking at its code and by trying it."""

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch

from .families import family_of
from .replacement import Part, Replacement

# transformers decorates its functions with those of `kernels`.
_STOCK_PACKAGES = ("transformers", "kernels")


def parts_of(cls: type) -> tuple[Part, ...]:
    """What a class of this name would have."""
    if "Attention" in cls.__name__:
        return Part.ROPE, Part.SOFTMAX
    if cls.__name__.endswith("RMSNorm"):
        return (Part.NORM,)
    return (Part.ACTIVATION,) if cls.__name__.endswith(("MLP", "Experts")) else ()


def recognise(cls: type) -> dict[Part, Replacement | str]:
    """For each part its replacement, or the reason why there is none."""
    family = family_of(cls)
    if family is None:
        return dict.fromkeys(parts_of(cls), f"{cls.__name__} is not a class that infini_ops knows")

    verdicts: dict[Part, Replacement | str] = {}
    for part in parts_of(cls):
        verdicts[part] = f"{cls.__name__} has no {part.value} that infini_ops knows"
        for replacement in family.replacements:
            if replacement.part is part and (original := _original(cls, replacement.name)):
                verdicts[part] = _objection(cls, original, replacement) or replacement
    return verdicts


def _layers(function: Any) -> Iterator[Any]:
    """A decorated function from the outside in."""
    yield function
    if hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)


def _is_stock(function: Any) -> bool:
    if isinstance(function, torch.nn.Module):  # as `kernels` wraps a function
        function = getattr(function.forward, "__func__", None)
    return all(
        isinstance(layer, FunctionType) and layer.__globals__.get("__name__", "").startswith(_STOCK_PACKAGES)
        for layer in _layers(function)
    )


def _original(cls: Any, name: str) -> Callable[..., Any] | None:
    if name in vars(cls):
        method: Callable[..., Any] = vars(cls)[name]
        return method
    forward = inspect.unwrap(cls.forward)
    if isinstance(forward, FunctionType) and name in forward.__code__.co_names:
        return forward.__globals__.get(name)
    return None


def _parameters(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    function = function.forward if isinstance(function, torch.nn.Module) else function
    return [(name, parameter.default) for name, parameter in inspect.signature(function).parameters.items()]


def _objection(cls: Any, original: Callable[..., Any], replacement: Replacement) -> str | None:
    helpers = {name: getattr(cls, name) for name in replacement.helpers if hasattr(cls, name)}
    if not all(map(_is_stock, [cls.forward, original, *helpers.values()])):
        return f"other code has replaced a part of {cls.__name__}"
    if _parameters(original) != _parameters(replacement.function):
        return f"{replacement.name} has parameters that infini_ops does not know"
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.no_grad():
        ours = replacement.trial(replacement.function)
        try:
            torch.testing.assert_close(replacement.trial(original, **helpers), ours, rtol=1e-4, atol=1e-4)
        except Exception:  # whatever unknown code raises, it is not what we would compute
            return f"{replacement.name} did not give our result in a trial"
    return None
