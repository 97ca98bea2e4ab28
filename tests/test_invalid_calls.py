"""Whatever an operator is given, it gives a result or the contract's error, and then has written nothing."""

import contextlib
import re

import pytest
import torch
from hypothesis import strategies as st

import infini_ops
from drawing import FLOATS, INTEGERS, Drawing, property_test
from example_calls import OPERATORS, example
from helpers import snapshot, wide
from registered_calls import REGISTERED, arguments_for

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested tensors|Sparse|ComplexHalf)")

RAISED_AS = {
    "BAD_PARAM": (ValueError, IndexError),
    "DEVICE_TYPE_NOT_SUPPORTED": (RuntimeError,),
    "BAD_TENSOR_DTYPE": (TypeError,),
    "BAD_TENSOR_SHAPE": (ValueError,),
    "BAD_TENSOR_STRIDES": (ValueError,),
}
DTYPES = [*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2]
VALUES = {
    "int": st.integers(-3, 40) | st.sampled_from([-(2**63), 2**31, 2**32 + 2, 2**63 - 2, 2**63 - 1]),
    "float": st.floats(),
    "bool": st.booleans(),
    "str": st.text("anoeth", max_size=5),
    "Device": st.sampled_from(["cpu", "meta", "xpu"]).map(torch.device),
}


def resized(drawing, x):
    shape = list(x.shape)
    for _ in range(drawing.integer(1, 2)):
        dim = drawing.integer(0, len(shape))
        size = shape[dim] if dim < len(shape) else 1
        shape[dim : dim + 1] = drawing.one_of([size + 1], [size // 2], [2 * size], [1], [0], [], [1, size])
    return wide(shape, device=x.device).abs().to(x.dtype)


def freed(_, x):
    x = x.clone()
    x.untyped_storage().resize_(x.nbytes // 2)
    return x


def nested(drawing, x):
    parts = [torch.ones(rows, 4, device=x.device) for rows in (1, 2)]
    return torch.nested.nested_tensor(parts, layout=drawing.one_of(torch.strided, torch.jagged))


def out_of_range(drawing, x):
    return (
        x if x.is_floating_point() else torch.full_like(x, drawing.one_of(-1, 30, torch.iinfo(x.dtype).max))
    )


SPOILERS = [
    resized,
    resized,
    lambda drawing, x: x.float().abs().to(drawing.one_of(*DTYPES)),
    lambda _, x: x.new_ones(()),
    lambda _, x: x.new_ones(()).expand(x.shape),
    lambda _, x: x.transpose(0, -1),
    lambda _, x: x.to("meta"),
    lambda _, x: x.float().to_sparse(),
    lambda _, x: torch._neg_view(x),
    lambda _, x: None,
    freed,
    nested,
    out_of_range,
]


def spoiled(drawing, kind, value, tensors):
    if kind.startswith("Optional"):
        return None if drawing.sometimes() else spoiled(drawing, kind[len("Optional[") : -1], value, tensors)
    if kind == "List[Tensor]":
        return [drawing.one_of(*tensors) for _ in range(drawing.integer(1, 3))]
    if kind != "Tensor":
        return drawing.draw(VALUES[kind])
    if value is None or drawing.integer(0, 7) == 7:
        return drawing.one_of(*tensors)
    return drawing.one_of(*SPOILERS)(drawing, value.detach())


def assert_of_the_contract(error):
    if re.match(r"infini::\w+: .* does not support automatic differentiation", str(error)):
        return
    named = re.match(r"infini::\w*: ([A-Z_]+): ", str(error))
    if not named or type(error) not in RAISED_AS[named[1]]:
        raise error


@pytest.mark.parametrize("op", REGISTERED)
@property_test(examples=30)
def test_any_arguments(op, device, data):
    drawing, overload = Drawing(data, device), getattr(torch.ops.infini, op).default
    valid = arguments_for(op, device)
    arguments, tensors = list(valid), [x for x in valid if isinstance(x, torch.Tensor)]
    for _ in range(drawing.integer(1, 3)):
        index = drawing.integer(0, len(valid) - 1)
        arguments[index] = spoiled(
            drawing, str(overload._schema.arguments[index].type), valid[index], tensors
        )

    before = snapshot(arguments)
    mode = drawing.one_of(contextlib.nullcontext, torch.inference_mode, lambda: torch.autocast(device))
    try:
        with mode():
            overload(*arguments)
    except Exception as error:
        assert_of_the_contract(error)
        assert all(map(torch.equal, snapshot(arguments), before))


@pytest.mark.parametrize("name", OPERATORS)
@property_test(examples=40)
def test_a_changed_tensor_is_refused_or_right(name, device, data, monkeypatch):
    monkeypatch.setenv("INFINI_OPS_CHECK_POSITIONS", "1")
    drawing = Drawing(data, device)
    call = example(name, drawing.dtype, device)
    group = drawing.one_of(call.data, call.rest or call.data)
    index = drawing.integer(0, len(group) - 1)
    group[index] = spoiled(drawing, "Tensor", group[index], [*call.data, *call.rest])
    try:
        results = call()
    except Exception as error:
        assert_of_the_contract(error)
    else:
        if not results[0].is_meta:
            call.assert_right(results)


def test_a_scale_must_be_a_tensor():
    arguments = arguments_for("rope_and_cache_", "cpu")[:9]
    with pytest.raises(ValueError, match="BAD_PARAM: v_scale must be a 0-d tensor, got float"):
        infini_ops.rope_and_cache_(*arguments, v_scale=0.5)
