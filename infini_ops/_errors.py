"""Errors that Python raises, in the form of the native ones."""

import enum

from torch import Tensor


class Status(enum.IntEnum):
    """The status that an error's message names. Names and values follow InfiniCore."""

    SUCCESS = 0
    INTERNAL_ERROR = 1
    BAD_PARAM = 3
    DEVICE_TYPE_NOT_SUPPORTED = 5
    DEVICE_ARCHITECTURE_NOT_SUPPORTED = 8
    BAD_TENSOR_DTYPE = 10
    BAD_TENSOR_SHAPE = 11
    BAD_TENSOR_STRIDES = 12


class DescriptorError(ValueError):
    """A descriptor refused its arguments; `status` says in which way."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


def status_message(source: str, status: Status, problem: str) -> str:
    """The form that the native errors have."""
    return f"infini::{source}: {status.name}: {problem}"


def status_error(source: str, status: Status, problem: str) -> DescriptorError:
    return DescriptorError(status, status_message(source, status, problem))


def require_numbers(source: str, names: str, *values: object) -> None:
    """A schema would take a tensor's value, and silently leave it without a gradient."""
    for index, value in enumerate(values):
        if isinstance(value, Tensor):
            problem = f"{names.split()[index]} must be a number, got a tensor"
            raise status_error(source, Status.BAD_PARAM, problem)


def value_error(source: str, problem: str, status: Status = Status.BAD_PARAM) -> ValueError:
    return ValueError(status_message(source, status, problem))


def require_pair(source: str, names: str, out: object) -> None:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        given = f"{len(out)} items" if isinstance(out, (tuple, list)) else type(out).__name__
        raise value_error(source, f"out must be a pair ({names}), got {given}")
