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
    """Where an output's storage offset is symbolic, a graph computes a new result and copies it there.

    Inductor takes such an offset for 0 when a custom operator writes to the view (torch 2.10 to 2.14),
    and would silently write to the wrong place. Other outputs are written directly.
    """

    def functionalise(mode: Any, op: Any, types: Any, arguments: Sequence[Any], keywords: Any) -> None:
        outs, inputs = operator.split_outs(arguments)
        if not any(isinstance(out.storage_offset(), torch.SymInt) for out in outs):
            mode.__torch_dispatch__(op, types, arguments, keywords)
            return
        with mode:
            operator.check_shapes(outs, inputs)
            for out, result in zip(outs, operator.unpack(operator.functional(*inputs)), strict=True):
                out.copy_(result)

    torch.library.register_torch_dispatch(operator.into, FunctionalTensorMode, functionalise)
