"""Runs an operator on the local shards of its DTensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from .._errors import value_error
from .._operator import Operator, on_meta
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

    # Each validates first, so that all ranks raise alike.
    @torch.no_grad()
    def functional(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> Any:
        whole_outputs = operator.check_shapes([], arguments)
        call = _ShardedCall(name, rule, [], arguments)
        results = operator.unpack(operator.functional(*call.local_arguments()))
        return operator.pack(call.distributed(results, whole_outputs))

    @torch.no_grad()
    def into(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> None:
        outs, inputs = operator.split_outs(arguments)
        operator.check_shapes(outs, inputs)
        call = _ShardedCall(name, rule, [("out", out) for out in outs], inputs)
        operator.into(*(out.to_local() for out in outs), *call.local_arguments())

    torch.library.register_torch_dispatch(operator.functional, DTensor, functional)
    if operator.into is not None:
        torch.library.register_torch_dispatch(operator.into, DTensor, into)


def register_in_place(op: Any, check: Any, rule: Rule) -> None:
    """For an operator that writes to its arguments. The rule's outputs are those that it writes."""

    @torch.no_grad()
    def local(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> None:
        check(*map(on_meta, arguments))
        named = zip(op._schema.arguments, arguments, strict=False)  # defaults at the end are left out
        written = [(parameter.name, value) for parameter, value in named if parameter.is_write]
        op(*_ShardedCall(op._opname, rule, written, arguments).local_arguments())

    torch.library.register_torch_dispatch(op, DTensor, local)


def register_replicated(op: Any) -> None:
    """Runs a helper on the whole of its one tensor, its first argument, so that all ranks raise alike."""

    def local(_cls: type, _op: Any, _types: Any, arguments: Sequence[Any], _keywords: Any) -> DTensor:
        x, *options = arguments
        everywhere = (Replicate(),) * x.device_mesh.ndim
        return DTensor.from_local(op(x.full_tensor(), *options), x.device_mesh, everywhere)

    torch.library.register_torch_dispatch(op, DTensor, local)


class _ShardedCall:
    def __init__(
        self, name: str, rule: Rule, written: Sequence[tuple[str, Any]], arguments: Sequence[Any]
    ) -> None:
        self.name, self.outs, self.arguments = name, [out for _, out in written], arguments
        self.labelling = rule(*arguments)
        inputs = arguments[: len(self.labelling.inputs)]
        self.mesh = self._common_mesh(required=[*self.outs, *inputs])

        # What is written to cannot move, so it alone decides.
        labels, voters = (self.labelling.outputs, self.outs) if written else (self.labelling.inputs, inputs)
        self.splits = [
            choose_splits(
                [Placed(own, voter.placements[dim]) for own, voter in zip(labels, voters, strict=True)]
            )
            for dim in range(self.mesh.ndim)
        ]
        for (out_name, out), usable in zip(written, map(self._placements, labels), strict=False):
            if out.placements != usable:
                advice = f"it must be placed like {usable}, got {out.placements}"
                self._refuse(f"{out_name} cannot be redistributed; {advice}")

    def local_arguments(self) -> list[Any]:
        labels = [*self.labelling.inputs, *self.labelling.side_inputs]
        return [*map(self._local, self.arguments, labels), *self.arguments[len(labels) :]]

    def distributed(self, results: Sequence[Tensor], whole_outputs: Sequence[Tensor]) -> list[DTensor]:
        return [
            DTensor.from_local(
                local, self.mesh, self._placements(labels), shape=whole.shape, stride=whole.stride()
            )
            for local, labels, whole in zip(results, self.labelling.outputs, whole_outputs, strict=True)
        ]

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
        raise value_error(self.name, problem)

    def _placements(self, labels: Labels) -> tuple[Placement, ...]:
        return tuple(placement_for(labels, splits) for splits in self.splits)

    def _local(self, value: Any, labels: Labels) -> Any:
        wanted, everywhere = self._placements(labels), (Replicate(),) * self.mesh.ndim
        if not isinstance(value, Tensor) or (wanted == everywhere and not isinstance(value, DTensor)):
            return value
        spread = value if isinstance(value, DTensor) else DTensor.from_local(value, self.mesh, everywhere)
        if spread.placements != wanted:
            # Under no_grad, torch 2.11 cannot redistribute a tensor that requires a gradient.
            spread = cast(DTensor, spread.detach()).redistribute(self.mesh, wanted)
        return spread.to_local()
