"""Second derivatives, forward mode and torch.func."""

import math

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from example_calls import OPERATORS, example
from helpers import assert_accurate, tables, wide
from infini_ops import (
    add_rms_norm,
    causal_softmax,
    geglu,
    gelu_and_mul,
    masked_softmax,
    rms_norm,
    rope,
    rope_qk,
    silu_and_mul,
    swiglu,
)
from infini_ops._check import exact

each_operator = pytest.mark.parametrize("name", OPERATORS)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)


def loss_of(function):
    return lambda *data: sum(y.sin().sum() for y in function(*data))


def small_cases(device):
    pos_ids = torch.tensor([[2, 0], [1, 1]], device=device)
    sin, cos = tables(3, 2, dtype=torch.float64, device=device)
    keeps = torch.tensor([[True, True], [False, False], [False, True]], device=device)
    return {
        "swiglu": (swiglu, [(2, 3), (2, 3)]),
        "silu_and_mul": (silu_and_mul, [(2, 6)]),
        "swiglu, clamped": (
            lambda up, gate: swiglu(up, gate, alpha=1.7, limit=0.8, up_bias=1),
            [(2, 5), (2, 5)],
        ),
        "geglu": (geglu, [(2, 3), (2, 3)]),
        "gelu_and_mul": (lambda x: gelu_and_mul(x, approximate="tanh"), [(2, 6)]),
        "softmax, all options": (
            lambda x, mask, sinks: causal_softmax(
                x, scale=-0.7, mask=mask, window=3, softcap=1.5, sinks=sinks
            ),
            [(2, 2, 3, 4), (2, 1, 1, 4), (2,)],
        ),
        "softmax, bool mask": (lambda x, s: masked_softmax(x, keeps, scale=2, sinks=s), [(2, 3, 2), (2,)]),
        "softmax": (lambda x: causal_softmax(x, scale=0.7), [(2, 3, 4)]),
        "softmax, negative scale": (lambda x: causal_softmax(x, scale=-2), [(3, 3)]),
        "rms_norm": (lambda x, weight: rms_norm(x, weight, 0.1, weight_offset=0.5), [(2, 2, 3), (3,)]),
        "rms_norm, one row": (rms_norm, [(4,), (4,)]),
        "add_rms_norm": (add_rms_norm, [(2, 3), (2, 3), (3,)]),
        "rope": (lambda x: rope(x, pos_ids, sin, cos), [(2, 2, 1, 4)]),
        "rope, partial": (lambda x: rope(x, pos_ids[:1], sin, cos, 0, rotary_dim=4), [(2, 2, 5)]),
        "rope_qk": (lambda q, k: rope_qk(q, k, None, sin, cos, 0), [(3, 2, 4), (3, 1, 4)]),
        "rope, tables": (lambda x, s, c: rope(x, pos_ids, s, c), [(2, 2, 1, 4), (3, 2), (3, 2)]),
        "rope_qk, tables": (
            lambda q, k, s, c: rope_qk(q, k, None, s, c, 0, rotary_dim=2),
            [(2, 2, 3), (2, 1, 3), (1, 2, 1), (1, 2, 1)],
        ),
    }


@pytest.mark.parametrize("case", small_cases("cpu"))
def test_against_finite_differences(case, device):
    function, shapes = small_cases(device)[case]
    inputs = [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)


@each_operator
def test_the_formula_is_as_accurate_as_the_kernel(name, dtype, device):
    call = example(name, dtype, device)
    results = func.vmap(call)(*(x[None] for x in call.data))
    assert all(y.dtype == dtype for y in results)
    call.assert_right([y[0] for y in results])


@pytest.mark.parametrize("scale", [0.3, -0.3, 0.0])
def test_the_softmax_formula_on_special_rows(scale, dtype, device):
    x = wide((1, 4, 6), dtype, device)
    x[0, 0, :3], x[0, 0, 3:] = -math.inf * math.copysign(1, scale), math.nan
    x[0, 1] = torch.finfo(dtype).min
    x[0, 2] += 30_000
    actual = func.vmap(lambda rows: causal_softmax(rows, scale=scale))(x)
    assert_accurate(actual, exact.causal_softmax(x, scale))
    if scale:
        gradient = func.grad(lambda rows: causal_softmax(rows, scale=scale).square().sum())(x)
        assert gradient.isfinite().all()
        assert not gradient[0, 0].any()


@each_operator
@pytest.mark.parametrize("transform", [func.grad, func.jacfwd, lambda f: func.jacfwd(func.grad(f))])
def test_transforms(name, transform, device):
    call = example(name, torch.float64, device, batch=1, seq=2)
    assert_same(transform(loss_of(call))(*call.data), transform(loss_of(call.plain))(*call.data))


@each_operator
def test_per_sample_gradients(name, device):
    call = example(name, torch.float64, device)
    samples = [wide((3, *x.shape), x.dtype, device) for x in call.data]
    actual = func.vmap(func.grad(loss_of(call)))(*samples)
    for i in range(3):
        data = [x[i].requires_grad_() for x in samples]
        assert_same(actual[i], torch.autograd.grad(loss_of(call.plain)(*data), data[0])[0])


@each_operator
def test_forward_mode(name, device):
    call = example(name, torch.float64, device)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x, torch.randn_like(x)) for x in call.data]
        for actual, expected in zip(call(*duals), call.plain(*duals), strict=True):
            assert_same(forward_ad.unpack_dual(actual).tangent, forward_ad.unpack_dual(expected).tangent)
        with pytest.raises(RuntimeError, match=r"does not support automatic differentiation, .* tangent"):
            call(*duals, out=call.new_outputs())


def test_vmap_over_positions(device):
    x, (sin, cos) = wide((3, 4, 2, 8), device=device), tables(9, 4, device=device)
    pos_ids = torch.randint(9, (3, 4), device=device, dtype=torch.int16)
    per_sample = func.vmap(rope, in_dims=(0, 0, None, None))
    assert_accurate(per_sample(x, pos_ids, sin, cos), exact.rope(x, pos_ids, sin, cos))

    for position in (-1, 9):
        pos_ids[1, 2] = position
        if device == "cpu":
            with pytest.raises(IndexError, match="infini::rope: BAD_PARAM"):
                per_sample(x, pos_ids, sin, cos)
        else:
            assert per_sample(x, pos_ids, sin, cos).isnan().flatten(2).all(2).nonzero().tolist() == [[1, 2]]


@each_operator
def test_transforms_validate_too(name):
    call = example(name)
    with pytest.raises(ValueError, match=f"infini::{name}: BAD_TENSOR_SHAPE"):
        func.vmap(call)(*(x.flatten(1)[:, : 3 + i] for i, x in enumerate(call.data)))
