"""The backward kernels, against float64."""

import itertools
import math

import pytest
import torch

from example_calls import OPERATORS, backward_op, example
from gated_kinds import GATED_KINDS
from helpers import assert_accurate, gradients_like, strided, tables, wide
from infini_ops import causal_softmax, rope, rope_qk, swiglu
from infini_ops._check import exact


def backward(outputs, inputs, grads):
    return torch.autograd.grad(outputs, inputs, grads, retain_graph=True)


@pytest.mark.parametrize("shape", [(3, 1), (2, 5, 33), (7, 3420), (64, 1024)])
@pytest.mark.parametrize("kind", GATED_KINDS, ids=str)
def test_gated(kind, shape, dtype, device):
    up, gate = (wide(shape, dtype, device).requires_grad_() for _ in range(2))
    packed = torch.cat([gate, up], -1).detach().requires_grad_()
    y, packed_y = kind.separate(up, gate), kind.packed(packed)
    for grad in gradients_like(y):
        expected = kind.exact_backward(grad, up, gate)
        (packed_grad,) = backward(packed_y, packed, grad)
        for actual in (backward(y, (up, gate), grad), packed_grad.chunk(2, -1)[::-1]):
            assert_accurate(actual[0], expected[0])
            assert_accurate(actual[1], expected[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", GATED_KINDS, ids=str)
def test_gated_for_every_16_bit_gate(kind, dtype, device):
    gate = kind.every_gate(dtype, device).requires_grad_()
    up, grad = torch.empty_like(gate).uniform_(-1, 1).requires_grad_(), torch.empty_like(gate).uniform_(-1, 1)
    actual = backward(kind.separate(up, gate), (up, gate), grad)
    for gradient, expected in zip(actual, kind.exact_backward(grad, up, gate), strict=True):
        assert_accurate(gradient, expected)


def test_a_value_at_the_limit_gets_its_gradient(dtype, device):
    values = torch.tensor([-7.5, -7, 7, 7.5], dtype=dtype, device=device)
    up, gate = values.clone().requires_grad_(), values.clone().requires_grad_()
    swiglu(up, gate, limit=7).sum().backward()
    assert (up.grad != 0).tolist() == [False, True, True, False]
    assert (gate.grad != 0).tolist() == [True, True, True, False]


def check_softmax(x, scale=1.0):
    y = causal_softmax(x.requires_grad_(), scale=scale)
    for grad in gradients_like(y):
        (actual,) = backward(y, x, grad)
        assert_accurate(actual, exact.causal_softmax_backward(grad, y, scale))
        assert not actual.masked_select(~exact.visible_columns(x)).any()


def test_softmax_at_every_short_width(dtype, device):
    for width in range(1, 150):
        check_softmax(wide((min(width, 20), width), dtype, device), scale=0.1)


@pytest.mark.parametrize("power", range(8, 19))
def test_softmax_around_powers_of_two(power, dtype, device):
    for width in (2**power - 1, 2**power, 2**power + 9):
        check_softmax(wide((3, width), dtype, device), scale=-0.02)


@pytest.mark.parametrize("shape", [(1500, 32, 32), (100, 128, 128), (3, 1023, 1023), (20, 40, 2048)])
def test_softmax_with_enough_rows_to_fill_a_gpu(shape, dtype, device):
    check_softmax(wide(shape, dtype, device), scale=0.125)


@pytest.mark.parametrize("width", [127, 1000, 65_520, 1_000_000])
def test_softmax_of_equal_weights(width, dtype, device):
    check_softmax(torch.zeros((1, width), dtype=dtype, device=device))


@pytest.mark.parametrize("width", [8, 37, 1024, 20_003, 140_000])
@pytest.mark.parametrize("create_graph", [False, True], ids=["kernel", "formula"])
def test_softmax_ignores_what_is_hidden(width, create_graph, dtype, device):
    x, grad = (wide((8, width), dtype, device) for _ in range(2))
    x[1] = -math.inf
    hidden = ~exact.visible_columns(x)

    def gradient(filler):
        filled = x.masked_fill(hidden, filler).requires_grad_()
        y = causal_softmax(filled)
        return torch.autograd.grad(y, filled, grad.masked_fill(hidden, filler), create_graph=create_graph)[0]

    clean = gradient(0)
    assert not clean[1].any()
    assert torch.equal(gradient(math.nan), clean)
    assert torch.equal(gradient(math.inf), clean)


@pytest.mark.parametrize(("dim", "rotary_dim"), [(128, 128), (128, 32), (80, 20), (6, 6)])
def test_rope(dim, rotary_dim, dtype, device):
    q, k = (x.requires_grad_() for x in strided((2, 5, 7, dim), None, dtype, device).split([4, 3], dim=2))
    for algo, pos_ids in itertools.product([0, 1], [torch.randint(5, (2, 5), device=device), None]):
        sin, cos = tables(5, rotary_dim // 2, device=device)
        outputs = rope_qk(q, k, pos_ids, sin, cos, algo, rotary_dim=rotary_dim)
        alone = rope(q, pos_ids, sin, cos, algo, rotary_dim=rotary_dim)
        for q_grad, k_grad in zip(*map(gradients_like, outputs), strict=True):
            actual = [*backward(outputs, (q, k), (q_grad, k_grad)), *backward(alone, q, q_grad)]
            for gradient, grad in zip(actual, (q_grad, k_grad, q_grad), strict=True):
                assert_accurate(gradient, exact.rope(grad, pos_ids, -sin, cos, algo, rotary_dim))


@pytest.mark.parametrize("which", [0, 1])
def test_rope_qk_with_one_gradient(which, device):
    call = example("rope_qk", device=device)
    pos_ids, sin, cos = call.rest
    data, grad = call.requiring_grad(), call.new_outputs()[which]
    call(*data)[which].backward(grad)
    assert_accurate(data[which].grad, exact.rope(grad, pos_ids, -sin, cos))
    assert data[1 - which].grad is None

    data[1 - which].requires_grad_(False)
    assert [y.requires_grad for y in call(*data)] == [x.requires_grad for x in data]


@pytest.mark.parametrize("name", OPERATORS)
def test_what_is_saved_and_that_it_is_left_alone(name, device):
    call, saved = example(name, device=device), []
    data, grads = call.requiring_grad(), call.new_outputs()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        outputs = call(*data)
    needed = {"causal_softmax": outputs, "masked_softmax": [*outputs, *data]}.get(name, data)  # x for its cap
    needed = call.rest if name.startswith("rope") else needed
    needed = {"rms_norm": [*data, *call.rest], "add_rms_norm": [outputs[-1], *call.rest]}.get(name, needed)
    assert [t.data_ptr() for t in saved] == [t.data_ptr() for t in needed]

    watched = [*saved, *grads]
    before = [t.clone() for t in watched]
    first = backward(outputs, data, grads)
    assert all(map(torch.equal, watched, before))
    assert all(map(torch.equal, backward(outputs, data, grads), first))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_saved_tensor_that_changed_is_noticed(name):
    call = example(name)
    data = call.requiring_grad()
    outputs = call(*data)
    with torch.no_grad():
        for tensor in (*data, *outputs, *call.rest):
            tensor.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs[0].sum().backward()


@pytest.mark.parametrize("name", OPERATORS)
def test_backward_runs_our_kernel(name, device):
    call = example(name, device=device)
    outputs = call(*call.requiring_grad())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.autograd.backward(outputs, outputs)
    names = {event.name for event in profile.events()}
    assert f"infini::{backward_op(name)}" in names
    assert "aten::mul" not in names


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("sizes", [{"batch": 0}, {"seq": 0}])
def test_empty_tensors(name, sizes, device):
    call = example(name, device=device, **sizes)
    data = call.requiring_grad()
    for create_graph in (False, True):
        grads = torch.autograd.grad(call(*data), data, call.new_outputs(), create_graph=create_graph)
        assert [grad.shape for grad in grads] == [x.shape for x in data]
