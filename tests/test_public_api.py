"""Users' programs depend on each line of data/public_api.txt: add lines, and extend one only by a default.

The private operators are there too, because exported programs name them.
"""

import dataclasses
import enum
import inspect

import pytest
import torch

import infini_ops
from helpers import ROOT
from infini_ops import nn
from registered_calls import REGISTERED


def signature_of(function):
    """Without annotations, whose spelling depends on Python's version."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def own_methods(cls):
    names = {name for base in cls.__mro__ if base.__module__.startswith("infini_ops") for name in vars(base)}
    return [name for name in sorted(names) if not name.startswith("_") and callable(getattr(cls, name))]


def lines_of(name, value):
    if not callable(value):
        yield name
    elif isinstance(value, enum.EnumMeta):
        yield from (f"{name}.{key} = {int(member)}" for key, member in value.__members__.items())
    else:
        is_made_by_create = hasattr(value, "create")
        yield name if is_made_by_create else f"{name}{signature_of(value)}"
        for method in own_methods(value) if inspect.isclass(value) else []:
            yield f"{name}.{method}{signature_of(getattr(value, method))}"


def what_calls_return():
    x, table = torch.ones(1, 1, 2), torch.ones(1, 1)
    descriptors = [
        infini_ops.RoPEDescriptor.create(x, x, None, table, table),
        infini_ops.CausalSoftmaxDescriptor.create(x, x),
        infini_ops.SwiGLUDescriptor.create(x, x, x),
    ]
    for descriptor in descriptors:
        yield f"{type(descriptor).__name__}.info", dataclasses.asdict(descriptor.info)
    yield "build_info()", infini_ops.build_info()
    yield "patch(model)", dataclasses.asdict(infini_ops.patch(torch.nn.Identity()))
    for layer in (
        nn.GatedMLP(2, 2, bias=True),
        nn.RMSNorm(2),
        nn.RotaryEmbedding(2, 2),
        nn.CausalSoftmax(),
        nn.SwiGLU(),
    ):
        yield f"nn.{type(layer).__name__}.state_dict()", layer.state_dict()


def current_api():
    for prefix, module in ("", infini_ops), ("nn.", nn):
        for name in module.__all__:
            yield from lines_of(prefix + name, getattr(module, name))
    yield from (f"{source} has {list(keys)}" for source, keys in what_calls_return())
    yield from (
        str(getattr(torch.ops.infini, op).default._schema) for op in REGISTERED if "_check_" not in op
    )


@pytest.mark.filterwarnings("ignore:infini_ops.patch replaced nothing")
def test_the_api_is_as_pinned():
    assert list(current_api()) == (ROOT / "tests" / "data" / "public_api.txt").read_text().splitlines()
