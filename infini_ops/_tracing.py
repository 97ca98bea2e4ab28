"""What torch.compile, torch.export and the meta device use in place of the real kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from ._operator import Operator


def register_tracing(*names: str) -> None:
    for operator in map(Operator, names):
        _register_fakes(operator)
        if operator.into is not None:
            _register_functionalisation(operator)


def _register_fakes(operator: Operator) -> None:
    """The fake kernels apply the native validation, so that no rule exists twice."""

    def functional(first: Tensor, *rest: Any) -> Any:
        metas = operator.check([], first, *rest)
        return operator.pack([first.new_empty(meta.shape, dtype=meta.dtype) for meta in metas])

    def into(*arguments: Any) -> None:
        outs, inputs = operator.split_outs(arguments)
        operator.check(outs, *inputs)

    torch.library.register_fake(operator.functional, functional)
    if operator.into is not None:
        torch.library.register_fake(operator.into, into)


def _register_functionalisation(operator: Operator) -> None:
    """In a graph, NAME_out becomes NAME and a copy, which Inductor drops or fuses where it can.

    PyTorch's own handling of a custom operator that writes (2.10 to 2.14) silently picks the wrong elements
    of a view whose base has a storage offset, also where a clone or a symbolic size hides that offset.
    """

    def functionalise(mode: Any, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> None:
        outs, inputs = operator.split_outs(arguments)
        with mode:
            operator.check_shapes(outs, inputs)
            for out, result in zip(outs, operator.unpack(operator.functional(*inputs)), strict=True):
                out.copy_(result)

    torch.library.register_torch_dispatch(operator.into, FunctionalTensorMode, functionalise)
