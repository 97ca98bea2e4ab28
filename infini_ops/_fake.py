"""Fake kernels, which tracing and the meta device use in place of the real ones."""

from typing import Any

import torch
from torch import Tensor

from ._native import ops


def register_fakes(name: str, outputs: int = 1) -> None:
    """Gives NAME and NAME_out fake kernels that apply the native validation, so that no rule exists twice."""
    check = getattr(ops, f"_check_{name}").default

    def functional(*arguments: Any) -> Tensor | tuple[Tensor, ...]:
        results: list[Tensor] = check([], *arguments)
        return results[0] if outputs == 1 else tuple(results)

    def into(*arguments: Any) -> None:
        check(arguments[:outputs], *arguments[outputs:])

    torch.library.register_fake(f"infini::{name}", functional)
    torch.library.register_fake(f"infini::{name}_out", into)
