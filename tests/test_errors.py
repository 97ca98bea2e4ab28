"""Bad calls. Each gets the same error whether it is run or traced, and writes nothing."""

import math
import random

import pytest
import torch
from torch._subclasses import FakeTensorMode

import infini_ops
from example_calls import OPERATORS, example
from helpers import wide

PARAM, DTYPE, SHAPE, STRIDES = "BAD_PARAM", "BAD_TENSOR_DTYPE", "BAD_TENSOR_SHAPE", "BAD_TENSOR_STRIDES"
RAISED_AS = {PARAM: ValueError, DTYPE: TypeError, SHAPE: ValueError, STRIDES: ValueError}


def valid_call(name):
    angles = {
        "pos_ids": torch.zeros(2, 4).long(),
        "sin_table": torch.rand(9, 4),
        "cos_table": torch.rand(9, 4),
    }
    x, k, out, k_out = (
        torch.rand(2, 4, 4, 8),
        torch.rand(2, 4, 2, 8),
        torch.rand(2, 4, 4, 8),
        torch.rand(2, 4, 2, 8),
    )
    return {
        "rope": {"x": x, **angles, "out": out},
        "rope_qk": {"q": x, "k": k, **angles, "out": (out, k_out)},
        "causal_softmax": {"x": x, "out": out},
        "masked_softmax": {"x": x, "mask": torch.rand(2, 1, 4, 8), "sinks": torch.rand(4), "out": out},
        "rms_norm": {"x": x, "weight": torch.rand(8), "out": out},
        "add_rms_norm": {
            "x": x,
            "residual": torch.rand_like(x),
            "weight": torch.rand(8),
            "out": (out, torch.rand_like(x)),
        },
        "geglu": {"up": x, "gate": torch.rand_like(x), "out": out},
        "gelu_and_mul": {"gate_up": x, "out": torch.rand(2, 4, 4, 4)},
        "swiglu": {"up": x, "gate": torch.rand_like(x), "out": out},
        "silu_and_mul": {"gate_up": x, "out": torch.rand(2, 4, 4, 4)},
    }[name]


def shifted(x):
    """An input and an output that lie one element apart."""
    buffer = torch.rand(x.numel() + 1)
    return buffer[:-1].view(x.shape), buffer[1:].view(x.shape)


# The operator, what to change in its valid call, the status, and what the message must say.
CASES = [
    ("rope", lambda x, **_: {"x": x.int()}, DTYPE, "x must be float16.* got int32"),
    ("rope", lambda x, **_: {"x": x.to(torch.complex64)}, DTYPE, "x must be float16.* got complex64"),
    ("rope", lambda x, **_: {"out": x.half()}, DTYPE, "out must have the dtype of x, float32, got float16"),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids.float()}, DTYPE, "pos_ids .*integer.* got float32"),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids.bool()}, DTYPE, "pos_ids .*integer.* got bool"),
    ("rope", lambda sin_table, **_: {"sin_table": sin_table.double()}, DTYPE, "sin_table .* got float64"),
    ("rope", lambda cos_table, **_: {"cos_table": cos_table.half()}, DTYPE, "cos_table .* got float16"),
    ("rope", lambda x, **_: {"x": x[0, 0], "pos_ids": x}, DTYPE, "pos_ids"),
    ("rope", lambda x, **_: {"x": x[0, 0]}, SHAPE, r"x must be \[seq, heads, dim\].* got \[4, 8\]"),
    ("rope", lambda x, **_: {"x": x[..., :7]}, SHAPE, "x must have an even last dimension"),
    (
        "rope",
        lambda x, **_: {"out": x[:1]},
        SHAPE,
        r"out must have the shape of x, \[2, 4, 4, 8\], got \[1, 4",
    ),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids[:, :1]}, SHAPE, r"pos_ids .* seq = 4, got \[2, 1\]"),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids.repeat(2, 1)}, SHAPE, "pos_ids .* batch = 2"),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids[0, 0]}, SHAPE, "pos_ids"),
    ("rope", lambda pos_ids, **_: {"pos_ids": pos_ids[None]}, SHAPE, "pos_ids"),
    ("rope", lambda **_: {"sin_table": torch.rand(9, 8)}, SHAPE, r"sin_table .* = 4\], got \[9, 8\]"),
    ("rope", lambda **_: {"sin_table": torch.rand(9, 2)}, SHAPE, "sin_table"),
    ("rope", lambda **_: {"sin_table": torch.rand(2, 4, 4)}, SHAPE, "sin_table"),
    (
        "rope",
        lambda **_: {"cos_table": torch.rand(8, 4)},
        SHAPE,
        "cos_table must have the shape of sin_table",
    ),
    ("rope", lambda **_: {"pos_ids": None}, SHAPE, r"without pos_ids, sin_table .* got \[9, 4\]"),
    ("rope", lambda **_: {"rotary_dim": 4}, SHAPE, "sin_table"),
    ("rope", lambda **_: {"rotary_dim": 10}, PARAM, "rotary_dim must be at most .* 8, got 10"),
    ("rope", lambda **_: {"rotary_dim": 3}, PARAM, "rotary_dim must be even.* got 3"),
    ("rope", lambda **_: {"rotary_dim": -2}, PARAM, "rotary_dim .* got -2"),
    ("rope", lambda **_: {"algo": 2}, PARAM, "algo .* got 2"),
    ("rope", lambda x, **_: {"out": x[:1].clone().expand_as(x)}, STRIDES, "out must not overlap itself"),
    ("rope", lambda x, **_: {"out": x.transpose(1, 2)}, STRIDES, "out must either be x or not overlap it"),
    ("rope", lambda out, **_: {"cos_table": out.view(-1, 4)[:9]}, STRIDES, "out must not overlap cos_table"),
    (
        "rope",
        lambda out, **_: {"pos_ids": out.view(torch.uint8)[:, :, 0, 3]},
        STRIDES,
        "out must not overlap pos_ids",
    ),
    ("rope_qk", lambda k, **_: {"k": k.half()}, DTYPE, "k must have the dtype of q"),
    (
        "rope_qk",
        lambda k, **_: {"k": k[:, :3]},
        SHAPE,
        r"k must have the shape of q apart .* got \[2, 3, 2, 8\]",
    ),
    ("rope_qk", lambda k, **_: {"k": k[0]}, SHAPE, "k must have the shape"),
    ("rope_qk", lambda out, **_: {"out": out[::-1]}, SHAPE, "q_out must have the shape of q"),
    ("rope_qk", lambda out, **_: {"out": out[0]}, PARAM, "out must be a pair"),
    (
        "rope_qk",
        lambda out, **_: {"out": (out[0], out[0][:, :, :2])},
        STRIDES,
        "q_out must not overlap k_out",
    ),
    ("rope_qk", lambda q, out, **_: {"out": (out[0], q[:, :, :2])}, STRIDES, "k_out must not overlap q"),
    ("rope_qk", lambda q, **_: {"k": q, "out": (q, q)}, STRIDES, "q_out must not overlap k"),
    ("causal_softmax", lambda x, **_: {"x": x.long()}, DTYPE, "x must be float16.* got int64"),
    ("causal_softmax", lambda x, **_: {"out": x[0].double()}, DTYPE, "out must have the dtype of x"),
    ("causal_softmax", lambda x, **_: {"x": x.mT}, SHAPE, r"seq <= total, got \[2, 4, 8, 4\]"),
    ("causal_softmax", lambda x, **_: {"x": x.flatten()}, SHAPE, r"x must be \[..., seq, total\]"),
    (
        "causal_softmax",
        lambda x, **_: {"out": x[0, :1].expand(3, 4, 8)},
        SHAPE,
        "out must have the shape of x",
    ),
    ("causal_softmax", lambda **_: {"scale": math.nan}, PARAM, "scale must be finite, got nan"),
    (
        "causal_softmax",
        lambda **_: {"scale": torch.ones((), requires_grad=True)},
        PARAM,
        "scale must be a number",
    ),
    (
        "causal_softmax",
        lambda x, **_: dict(zip(("x", "out"), shifted(x), strict=True)),
        STRIDES,
        "out must either",
    ),
    (
        "causal_softmax",
        lambda out, **_: {"out": out.as_strided(out.shape, (99, 24, 7, 1))},
        STRIDES,
        "itself",
    ),
    ("swiglu", lambda up, **_: {"up": up.to(torch.float8_e4m3fn)}, DTYPE, "up must be .* got float8_e4m3fn"),
    ("swiglu", lambda gate, **_: {"gate": gate.bfloat16()}, DTYPE, "gate must have the dtype of up"),
    ("swiglu", lambda gate, **_: {"gate": gate[:1]}, SHAPE, "gate must have the shape of up"),
    ("swiglu", lambda **_: {"out": torch.rand(0)}, SHAPE, "out must have the shape of up"),
    ("swiglu", lambda gate, **_: {"out": gate.transpose(1, 2)}, STRIDES, "out must either be gate"),
    ("swiglu", lambda out, **_: {"up": out[:1].expand_as(out)}, STRIDES, "out must either be up"),
    ("silu_and_mul", lambda gate_up, **_: {"gate_up": gate_up.int()}, DTYPE, "gate_up must be float16"),
    (
        "silu_and_mul",
        lambda gate_up, **_: {"gate_up": gate_up[..., :7]},
        SHAPE,
        r"gate_up must be \[..., 2n\]",
    ),
    (
        "silu_and_mul",
        lambda **_: {"gate_up": torch.rand(())},
        SHAPE,
        r"gate_up must be \[..., 2n\], got \[\]",
    ),
    (
        "silu_and_mul",
        lambda gate_up, **_: {"out": gate_up},
        SHAPE,
        "out must have the shape of half of gate_up",
    ),
    ("silu_and_mul", lambda gate_up, **_: {"out": gate_up[..., 2:6]}, STRIDES, "the first half of gate_up"),
    ("causal_softmax", lambda **_: {"window": 0}, PARAM, "window must be positive, got 0"),
    ("causal_softmax", lambda **_: {"softcap": 0.0}, PARAM, "softcap must be positive, got 0"),
    ("causal_softmax", lambda **_: {"softcap": math.nan}, PARAM, "softcap must be positive, got nan"),
    ("causal_softmax", lambda x, **_: {"mask": x[0]}, SHAPE, "mask must have at most 2 dimensions"),
    ("masked_softmax", lambda **_: {"softcap": math.inf}, PARAM, "softcap must be finite, got inf"),
    ("masked_softmax", lambda **_: {"softcap": torch.ones(())}, PARAM, "softcap must be a number"),
    ("masked_softmax", lambda mask, **_: {"mask": mask.long()}, DTYPE, "mask must be bool.* got int64"),
    ("masked_softmax", lambda mask, **_: {"mask": mask[0].half()}, DTYPE, "mask must be bool.* got float16"),
    ("masked_softmax", lambda sinks, **_: {"sinks": sinks.double()}, DTYPE, "sinks must be float32"),
    ("masked_softmax", lambda x, **_: {"x": x.flatten()}, SHAPE, r"x must be \[..., seq, total\], got"),
    ("masked_softmax", lambda mask, **_: {"mask": mask[None]}, SHAPE, "mask must have at most 2 dimensions"),
    ("masked_softmax", lambda mask, **_: {"mask": mask[..., :7]}, SHAPE, r"mask must broadcast .* 4, 7\]"),
    ("masked_softmax", lambda x, out, **_: {"x": x[:1], "out": out[:1]}, SHAPE, "mask must broadcast"),
    (
        "masked_softmax",
        lambda sinks, **_: {"sinks": sinks[:1]},
        SHAPE,
        r"sinks must be \[heads\].* got \[1\]",
    ),
    ("masked_softmax", lambda x, out, **_: {"x": x[0, 0], "out": out[0, 0], "mask": None}, SHAPE, "sinks"),
    ("masked_softmax", lambda out, **_: {"mask": out[:, :1]}, STRIDES, "out must either be mask"),
    ("masked_softmax", lambda out, **_: {"sinks": out[0, 0, 0, :4]}, STRIDES, "out must either be sinks"),
    ("swiglu", lambda **_: {"alpha": math.inf}, PARAM, "alpha must be finite, got inf"),
    ("swiglu", lambda **_: {"limit": -7}, PARAM, "limit must be positive, got -7"),
    ("swiglu", lambda **_: {"alpha": torch.ones(())}, PARAM, "alpha must be a number"),
    ("silu_and_mul", lambda **_: {"up_bias": math.nan}, PARAM, "up_bias must be finite, got nan"),
    ("silu_and_mul", lambda **_: {"limit": torch.ones(())}, PARAM, "limit must be a number"),
    ("geglu", lambda **_: {"approximate": "erf"}, PARAM, "approximate must be 'none' or 'tanh', got 'erf'"),
    ("geglu", lambda gate, **_: {"gate": gate[:1]}, SHAPE, "gate must have the shape of up"),
    ("gelu_and_mul", lambda **_: {"approximate": ""}, PARAM, "approximate must be"),
    ("gelu_and_mul", lambda gate_up, **_: {"out": gate_up[..., 2:6]}, STRIDES, "the first half of gate_up"),
    ("rms_norm", lambda **_: {"eps": -1e-6}, PARAM, "eps must not be negative, got -1e-06"),
    ("rms_norm", lambda **_: {"eps": math.nan}, PARAM, "eps must be finite, got nan"),
    ("rms_norm", lambda **_: {"weight_offset": math.inf}, PARAM, "weight_offset must be finite"),
    ("rms_norm", lambda **_: {"eps": torch.ones(())}, PARAM, "eps must be a number"),
    ("rms_norm", lambda x, **_: {"x": x.int()}, DTYPE, "x must be float16.* got int32"),
    (
        "rms_norm",
        lambda weight, **_: {"weight": weight[1:].half()},
        DTYPE,
        "weight must be float32 .* got float16",
    ),
    ("rms_norm", lambda out, **_: {"out": out.double()}, DTYPE, "out must have the dtype of x"),
    ("rms_norm", lambda x, **_: {"x": x[0, 0, 0, 0]}, SHAPE, r"x must be \[..., width\], got \[\]"),
    (
        "rms_norm",
        lambda weight, **_: {"weight": weight[:1]},
        SHAPE,
        r"weight must be .* of x, \[8\], got \[1\]",
    ),
    ("rms_norm", lambda weight, **_: {"weight": weight[None]}, SHAPE, r"weight .* got \[1, 8\]"),
    ("rms_norm", lambda out, **_: {"out": out[:1]}, SHAPE, "out must have the shape of x"),
    ("rms_norm", lambda x, **_: {"out": x.transpose(1, 2)}, STRIDES, "out must either be x"),
    ("rms_norm", lambda out, **_: {"weight": out[1, 2, 3]}, STRIDES, "out must not overlap weight"),
    (
        "add_rms_norm",
        lambda x, **_: {"residual": x.half()},
        DTYPE,
        "residual must be float32 or have the dtype of x",
    ),
    (
        "add_rms_norm",
        lambda x, out, **_: {"x": x.half(), "out": (out[0].half(), out[1].half())},
        DTYPE,
        "sum_out must have the dtype of residual",
    ),
    ("add_rms_norm", lambda x, **_: {"residual": x[:1]}, SHAPE, "residual must have the shape of x"),
    ("add_rms_norm", lambda out, **_: {"out": out[0]}, PARAM, "out must be a pair"),
    ("add_rms_norm", lambda x, **_: {"out": (x, x)}, STRIDES, "out must not overlap sum_out"),
    (
        "add_rms_norm",
        lambda x, residual, **_: {"out": (x, residual.transpose(1, 2))},
        STRIDES,
        "sum_out must either be residual",
    ),
]
each_case = pytest.mark.parametrize(
    ("name", "change", "status", "words"),
    CASES,
    ids=[f"{i}-{case[0]}-{case[2]}" for i, case in enumerate(CASES)],
)


def bad_call(name, change, device):
    with torch.device(device):
        arguments = valid_call(name)
        return arguments | change(**arguments)


def assert_refused(name, arguments, status, words):
    with pytest.raises(RAISED_AS[status], match=f"infini::{name}: {status}: .*{words}"):
        getattr(infini_ops, name)(**arguments)


@each_case
def test_run(name, change, status, words, device):
    arguments = bad_call(name, change, device)
    outs = arguments["out"] if isinstance(arguments["out"], tuple) else (arguments["out"],)
    before = [out.clone() for out in outs]
    assert_refused(name, arguments, status, words)
    assert all(map(torch.equal, outs, before))


@each_case
def test_traced(name, change, status, words):
    assert_refused(name, bad_call(name, change, "meta"), status, words)
    with FakeTensorMode():
        assert_refused(name, bad_call(name, change, "cpu"), status, words)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_devices(name, other):
    valid = valid_call(name)
    for key, value in valid.items():
        moved = (value[0], value[1].to(other)) if isinstance(value, tuple) else value.to(other)
        assert_refused(name, valid | {key: moved}, PARAM, "must be on the device of")


@pytest.mark.parametrize("name", OPERATORS)
def test_sparse_tensors(name):
    call = example(name)
    with pytest.raises(ValueError, match=f"infini::{name}: BAD_PARAM: .* must be a strided tensor"):
        call(*(x.to_sparse() for x in call.data))


def test_the_overlap_rule_against_counting():
    rng = random.Random(0)
    buffer, elsewhere = wide(400), torch.rand(5, 5, 5)
    verdicts = set()
    for _ in range(4000):
        shape = [rng.randint(1, 5) for _ in range(3)]
        layouts = [([rng.randint(0, 24) for _ in shape], rng.randint(0, 40)) for _ in range(2)]
        out_cells, up_cells = (
            torch.arange(400).as_strided(shape, *lay).flatten().tolist() for lay in layouts
        )
        is_safe = len(set(out_cells)) == len(out_cells) and (
            out_cells == up_cells or set(out_cells).isdisjoint(up_cells)
        )

        out, up = (buffer.as_strided(shape, *layout) for layout in layouts)
        arguments = {"up": up, "gate": elsewhere[tuple(map(slice, shape))], "out": out}
        if is_safe:
            infini_ops.swiglu(**arguments)
        else:
            assert_refused("swiglu", arguments, STRIDES, "out must")
        verdicts.add(is_safe)
    assert verdicts == {True, False}


def test_overlap_is_seen_across_storages():
    buffer = torch.rand(9)
    alias = torch.from_dlpack(buffer[1:])
    assert_refused(
        "swiglu", {"up": buffer[:8], "gate": torch.rand(8), "out": alias}, STRIDES, "out must either be up"
    )
