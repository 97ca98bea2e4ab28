"""What all descriptors share: a layout is validated once, before any memory exists."""

import contextlib
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from ._errors import DescriptorError, Status, status_error
from ._native import ops


@contextlib.contextmanager
def _as_descriptor_error(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if match := re.match(r"infini::\w+: ([A-Z_]+): ", str(error)):
            raise DescriptorError(Status[match[1]], str(error)) from None
        raise


@dataclass(frozen=True, init=False)
class TensorDescriptor:
    """A tensor without its memory. Strides are in elements; None means contiguous."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __init__(
        self, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> None:
        source = type(self).__name__
        if not isinstance(dtype, torch.dtype):
            raise status_error(source, Status.BAD_TENSOR_DTYPE, f"dtype must be a torch.dtype, got {dtype!r}")
        shape = tuple(map(operator.index, shape))
        if any(size < 0 for size in shape):
            raise status_error(
                source, Status.BAD_TENSOR_SHAPE, f"shape must have no negative size, got {shape}"
            )
        if strides is None:
            strides = torch.empty(shape, device="meta").stride()
        strides = tuple(map(operator.index, strides))
        if len(strides) != len(shape) or any(stride < 0 for stride in strides):
            problem = f"strides must be {len(shape)} numbers that are not negative, got {strides}"
            raise status_error(source, Status.BAD_TENSOR_STRIDES, problem)
        self.__dict__.update(dtype=dtype, shape=shape, strides=strides)

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorDescriptor":
        return cls(tensor.dtype, tensor.shape, tensor.stride())

    def _difference(self, tensor: Tensor) -> Status:
        if tensor.dtype != self.dtype:
            return Status.BAD_TENSOR_DTYPE
        if tensor.shape != self.shape:
            return Status.BAD_TENSOR_SHAPE
        dims = zip(self.shape, self.strides, tensor.stride(), strict=True)
        if math.prod(self.shape) > 0 and any(size > 1 and ours != theirs for size, ours, theirs in dims):
            return Status.BAD_TENSOR_STRIDES
        return Status.SUCCESS


Describable = TensorDescriptor | Tensor
DeviceLike = torch.device | str | int
Info = TypeVar("Info")


@dataclass(frozen=True)
class BoundCall:
    """A valid call of an operator's `_out` form, short of its memory."""

    op: str
    layouts: tuple[tuple[str, TensorDescriptor | None], ...]
    options: tuple[Any, ...]
    device: torch.device | None

    @classmethod
    def validate(
        cls,
        op: str,
        tensors: Mapping[str, Describable | None],
        *options: Any,
        device: DeviceLike | None,
        optional: Sequence[str] = (),
    ) -> "BoundCall":
        for name, given in tensors.items():
            if not isinstance(given, Describable) and not (given is None and name in optional):
                problem = f"{name} must be a tensor or a TensorDescriptor, got {given!r}"
                raise status_error(op, Status.BAD_PARAM, problem)
        layouts = [TensorDescriptor.of(t) if isinstance(t, Tensor) else t for t in tensors.values()]
        out, *inputs = (
            layout and torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")
            for layout in layouts
        )
        with _as_descriptor_error(TypeError, ValueError):
            getattr(ops, f"_check_{op}")([out], *inputs, *options)
        bound_device = None if device is None else _usable_device(op, device)
        return cls(op, tuple(zip(tensors, layouts, strict=True)), options, bound_device)

    def run(self, out: Tensor, *inputs: Tensor | None, stream: torch.cuda.Stream | None) -> Tensor:
        for (name, layout), tensor in zip(self.layouts, (out, *inputs), strict=True):
            self._require_described(name, layout, tensor)
        if stream is not None and stream.device != out.device:
            problem = f"stream must belong to the tensors' device, {out.device}, got {stream.device}"
            raise status_error(self.op, Status.BAD_PARAM, problem)

        on_stream = contextlib.nullcontext() if stream is None else torch.cuda.stream(stream)
        with on_stream, _as_descriptor_error(ValueError):
            getattr(ops, f"{self.op}_out").default(out, *inputs, *self.options)
        return out

    def _require_described(self, name: str, layout: TensorDescriptor | None, tensor: Tensor | None) -> None:
        if layout is None and tensor is None:
            return
        status = Status.BAD_PARAM if layout is None or tensor is None else layout._difference(tensor)
        if status is not Status.SUCCESS:
            given = None if tensor is None else TensorDescriptor.of(tensor)
            raise status_error(self.op, status, f"{name} was described as {layout}, got {given}")
        if tensor is not None and self.device not in (None, tensor.device):
            raise status_error(
                self.op, Status.BAD_PARAM, f"{name} must be on {self.device}, got {tensor.device}"
            )


def _usable_device(op: str, device: DeviceLike) -> torch.device:
    try:
        with _as_descriptor_error(RuntimeError):
            ops._check_device(op, torch.device(device))
    except RuntimeError as error:
        raise status_error(op, Status.BAD_PARAM, f"device must exist, got {device!r}: {error}") from None
    return torch.empty(0, device=device).device  # "cuda" becomes the current GPU


@dataclass(frozen=True)
class OperatorDescriptor(Generic[Info]):
    """Made by a subclass's `create`; its `calculate` takes the same tensors in the same order."""

    info: Info
    _call: BoundCall

    workspace_size: ClassVar[int] = 0

    @property
    def device(self) -> torch.device | None:
        """The only device that `calculate` accepts, if `create` was given one."""
        return self._call.device
