"""Autocast, inference mode, checkpointing, the meta device and threads."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from example_calls import OPERATORS, example
from helpers import assert_accurate, tables, wide
from infini_ops import masked_softmax, rope, rope_qk, swiglu
from infini_ops._check import exact

each_operator = pytest.mark.parametrize("name", OPERATORS)


def gradients(function, call, grads):
    data = call.requiring_grad()
    torch.autograd.backward(function(*data), grads)
    return [x.grad for x in data]


@each_operator
def test_autocast_leaves_a_valid_call_alone(name, dtype, device):
    call = example(name, dtype, device)
    with torch.autocast(device, torch.bfloat16):
        results = call()
    assert all(y.dtype == dtype for y in results)
    assert all(map(torch.equal, results, call()))


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("under_vmap", [False, True])
def test_autocast_accepts_mixed_dtypes(narrow, under_vmap, device):
    def run(function, *data):
        with torch.autocast(device, narrow):
            return torch.func.vmap(function)(*data) if under_vmap else function(*data)

    low, high = (wide((2, 3, 2, 8), dtype, device).requires_grad_() for dtype in (narrow, torch.float32))
    y = run(swiglu, low, high)
    assert y.dtype == torch.float32
    assert_accurate(y, exact.swiglu(low, high))
    y.sum().backward()
    for x, expected in zip((low, high), exact.swiglu_backward(torch.ones_like(y), low, high), strict=True):
        assert_accurate(x.grad, expected)

    for table_dtype in (narrow, torch.float32):
        angles = (None, *tables(3, 4, dtype=table_dtype, device=device))
        results = [*run(lambda q, k, a=angles: rope_qk(q, k, *a), low, high)]
        results += [run(lambda x, a=angles: rope(x, *a), x) for x in (low, high)]
        assert [y.dtype for y in results] == [torch.float32, torch.float32, narrow, torch.float32]
        for y, x in zip(results, [low, high] * 2, strict=True):
            assert_accurate(y, exact.rope(x, *angles))


def test_autocast_widens_a_mask_and_sinks_of_another_narrow_dtype(device):
    x, mask, sinks = (
        wide((2, 3, 8), torch.float16, device),
        *(wide(n, torch.bfloat16, device) for n in (8, 2)),
    )
    with torch.autocast(device, torch.float16):
        y = masked_softmax(x, mask, sinks=sinks)
    assert y.dtype == x.dtype
    assert_accurate(y, exact.masked_softmax(x, mask, sinks=sinks))


def test_autocast_still_refuses_integers(device):
    with torch.autocast(device), pytest.raises(TypeError, match="BAD_TENSOR_DTYPE"):
        swiglu(torch.ones(3, device=device), torch.ones(3, dtype=torch.int64, device=device))


@each_operator
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_modes_without_gradients(name, mode, device):
    call = example(name, device=device)
    data = call.requiring_grad()
    with mode():
        results = call(*data)
        call.assert_right(call(*(x.clone() for x in data)))
    assert not any(y.requires_grad for y in results)
    call.assert_right(results)


@each_operator
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(name, use_reentrant, device):
    call = example(name, device=device)
    grads = call.new_outputs()
    recomputed = gradients(lambda *data: checkpoint(call, *data, use_reentrant=use_reentrant), call, grads)
    assert all(map(torch.equal, recomputed, gradients(call, call, grads)))


@each_operator
def test_the_meta_device(name):
    real, meta = example(name, torch.bfloat16), example(name, torch.bfloat16, "meta")
    outputs = meta()
    assert [(y.device.type, y.shape, y.dtype) for y in outputs] == [
        ("meta", y.shape, y.dtype) for y in real()
    ]
    assert meta(out=outputs)[0] is outputs[0]
    assert [grad.shape for grad in gradients(meta, meta, outputs)] == [x.shape for x in real.data]


def test_calls_from_several_threads(device):
    calls = [example(name, device=device, batch=8, seq=32) for name in OPERATORS * 2]
    expected = [[*call(), *gradients(call, call, call())] for call in calls]
    if device == "cuda":
        torch.cuda.synchronize()

    def repeat(call, alone):
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
            return all(
                all(map(torch.equal, [*call(), *gradients(call, call, call())], alone)) for _ in range(20)
            )

    with ThreadPoolExecutor(len(calls)) as pool:
        assert all(pool.map(repeat, calls, expected))
