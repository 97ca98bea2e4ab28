"""Runs an operator on the local shards of its DTensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from .._errors import value_error
from .._operator import Operator
from .plan import Labels, Placed, choose_splits, placement_for


@dataclass(frozen=True)
class Labelling:
    """The labels of a call's tensors, in the order of the schema."""

    outputs: Sequence[Labels]
    inputs: Sequence[Labels]
    # These follow the inputs' placements. One that is a plain tensor counts as replicated. A scalar between
    # them has no labels.
    side_inputs: Sequence[Labels] = ()


Rule = Callable[..., Labelling]


def register(name: str, rule: Rule) -> None:
    """Registers NAME and any NAME_out. The rule takes NAME's arguments.

    DTensor's own `register_sharding` would redistribute a tensor that is written to, and lose the write.
    """
    operator = Operator(name)

    def functional(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> Any:
        return operator.pack(_ShardedCall(operator, rule, [], arguments).compute())

    def into(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> None:
        _ShardedCall(operator, rule, *operator.split_outs(arguments)).write()

    torch.library.register_torch_dispatch(operator.functional, DTensor, functional)
    if operator.into is not None:
        torch.library.register_torch_dispatch(operator.into, DTensor, into)


def register_replicated(op: Any) -> None:
    """Runs a helper on the whole of its one tensor, its first argument, so that all ranks raise alike."""

    def local(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> DTensor:
        x, *options = arguments
        everywhere = (Replicate(),) * x.device_mesh.ndim
        return DTensor.from_local(op(x.full_tensor(), *options), x.device_mesh, everywhere)

    torch.library.register_torch_dispatch(op, DTensor, local)


class _ShardedCall:
    def __init__(self, operator: Operator, rule: Rule, outs: Sequence[Any], arguments: Sequence[Any]) -> None:
        self.operator, self.outs, self.arguments = operator, outs, arguments
        self.whole_outputs = operator.check_shapes(outs, arguments)  # first, so that all ranks raise alike
        self.labelling = rule(*arguments)
        inputs = arguments[: len(self.labelling.inputs)]
        self.mesh = self._common_mesh(required=[*outs, *inputs])

        # What is written to cannot move, so it alone decides.
        labels, voters = (self.labelling.outputs, outs) if outs else (self.labelling.inputs, inputs)
        self.splits = [
            choose_splits(
                [Placed(own, voter.placements[dim]) for own, voter in zip(labels, voters, strict=True)]
            )
            for dim in range(self.mesh.ndim)
        ]

    @torch.no_grad()
    def compute(self) -> list[DTensor]:
        results = self.operator.unpack(self.operator.functional(*self._local_arguments()))
        return [
            DTensor.from_local(
                local, self.mesh, self._placements(labels), shape=whole.shape, stride=whole.stride()
            )
            for local, labels, whole in zip(results, self.labelling.outputs, self.whole_outputs, strict=True)
        ]

    @torch.no_grad()
    def write(self) -> None:
        for out, labels in zip(self.outs, self.labelling.outputs, strict=True):
            if out.placements != (usable := self._placements(labels)):
                self._refuse(
                    f"out cannot be redistributed; it must be placed like {usable}, got {out.placements}"
                )
        self.operator.into(*(out.to_local() for out in self.outs), *self._local_arguments())

    def _common_mesh(self, required: Sequence[Any]) -> DeviceMesh:
        if not all(isinstance(tensor, DTensor) for tensor in required):
            self._refuse("inputs and outputs must all be DTensors if one argument is, got a plain tensor")
        mesh: DeviceMesh = required[0].device_mesh
        for value in (*self.outs, *self.arguments):
            if isinstance(value, DTensor) and value.device_mesh != mesh:
                self._refuse(f"all DTensors must be on one mesh, got {mesh} and {value.device_mesh}")
            if isinstance(value, Tensor) and value.device != required[0].device:
                self._refuse(
                    f"all tensors must be on one device, got {required[0].device} and {value.device}"
                )
        return mesh

    def _refuse(self, problem: str) -> NoReturn:
        raise value_error(self.operator.name, problem)

    def _placements(self, labels: Labels) -> tuple[Placement, ...]:
        return tuple(placement_for(labels, splits) for splits in self.splits)

    def _local_arguments(self) -> list[Any]:
        labels = [*self.labelling.inputs, *self.labelling.side_inputs]
        return [*map(self._local, self.arguments, labels), *self.arguments[len(labels) :]]

    def _local(self, value: Any, labels: Labels) -> Any:
        wanted, everywhere = self._placements(labels), (Replicate(),) * self.mesh.ndim
        if not isinstance(value, Tensor) or (wanted == everywhere and not isinstance(value, DTensor)):
            return value
        spread = value if isinstance(value, DTensor) else DTensor.from_local(value, self.mesh, everywhere)
        if spread.placements != wanted:
            # Under no_grad, torch 2.11 cannot redistribute a tensor that requires a gradient.
            spread = cast(DTensor, spread.detach()).redistribute(self.mesh, wanted)
        return spread.to_local()
