"""An operator's entries in torch.ops.infini, for code that treats all operators alike."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._errors import value_error
from ._native import _C, ops

GivesOne = Callable[..., Tensor]
GivesTwo = Callable[..., tuple[Tensor, Tensor]]


def entry(name: str) -> Callable[..., Any]:
    """Calls an operator as torch.ops.infini does, with positional arguments, for less of the host's time."""
    overload = getattr(ops, name).default
    direct = _C.direct_call(f"infini::{name}", overload)

    def call(*arguments: Any) -> Any:
        return overload(*arguments) if is_dynamo_compiling() else direct(*arguments)

    return call


def on_meta(value: Any) -> Any:
    """Keeps only the shape and dtype of a tensor."""
    return torch.empty(value.shape, dtype=value.dtype, device="meta") if isinstance(value, Tensor) else value


class Operator:
    def __init__(self, name: str) -> None:
        self.functional = getattr(ops, name).default
        self.into: Any = getattr(ops, f"{name}_out").default if hasattr(ops, f"{name}_out") else None
        self.check = getattr(ops, f"_check_{name}").default
        self._outputs = len(self.functional._schema.returns)

    def split_outs(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Splits the arguments of NAME_out into its outputs and the arguments of NAME."""
        outs = arguments[: self._outputs]
        for index, out in enumerate(outs):
            if out is None:  # which the native check's list of tensors cannot hold
                source = self.functional.name().removeprefix("infini::")
                name = self.into._schema.arguments[index].name
                raise value_error(source, f"{name} must be a tensor, got None")
        return outs, arguments[self._outputs :]

    def pack(self, results: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        """The results as NAME returns them."""
        return results[0] if self._outputs == 1 else tuple(results)

    def unpack(self, returned: Any) -> list[Tensor]:
        return [returned] if self._outputs == 1 else list(returned)

    def check_shapes(self, outs: Sequence[Any], arguments: Sequence[Any]) -> list[Tensor]:
        """Validates all but devices and strides, and returns the outputs as meta tensors."""
        return list(self.check([*map(on_meta, outs)], *map(on_meta, arguments)))
