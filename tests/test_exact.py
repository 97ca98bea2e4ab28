"""The yardstick itself: the formulas against plain Python, and the accuracy rule against near misses."""

import math

import pytest
import torch

from gated_kinds import GATED_KINDS
from helpers import tables, wide
from infini_ops._check import exact


def test_swiglu_formula():
    up, gate = wide(20, torch.float64), wide(20, torch.float64)
    by_hand = [
        u * g * math.exp(g) / (math.exp(g) + 1) for u, g in zip(up.tolist(), gate.tolist(), strict=True)
    ]
    assert exact.swiglu(up, gate).value.tolist() == pytest.approx(by_hand, rel=1e-14)
    assert exact.silu_and_mul(torch.cat([gate, up])).value.tolist() == pytest.approx(by_hand, rel=1e-14)


def test_softmax_formula():
    x = torch.tensor([[1, 3, 50], [2, 2, 4]], dtype=torch.float64).log() / 2
    by_hand = [1 / 4, 3 / 4, 0, 2 / 8, 2 / 8, 4 / 8]
    assert exact.causal_softmax(x, scale=2).value.flatten().tolist() == pytest.approx(by_hand, rel=1e-14)


def test_gated_formulas_with_options():
    up, gate = wide(200, torch.float64), wide(200, torch.float64)
    for approximate in ("none", "tanh"):
        by_torch = up * torch.nn.functional.gelu(gate, approximate=approximate)
        torch.testing.assert_close(exact.geglu(up, gate, approximate).value, by_torch, rtol=1e-12, atol=1e-12)
    clamped = exact.swiglu(torch.tensor([-9.0, 9]), torch.tensor([9.0, -9]), alpha=0.5, limit=2, up_bias=1)
    assert clamped.value.tolist() == pytest.approx([-2 / (1 + math.exp(-1)), -27 / (1 + math.exp(4.5))])


def test_softmax_formula_with_options():
    x = torch.tensor([[[9, 1, 2, 3, 9.0], [9, 9, 4, 5, 6]]])
    mask, sinks = torch.tensor([0, 0.5, -math.inf, 0, -1]), torch.tensor([0.25])
    y = exact.causal_softmax(x, 0.5, mask, window=3, softcap=2, sinks=sinks).value[0]
    for row, columns in enumerate([(1, 3), (3, 4)]):
        weights = [
            math.exp(2 * math.tanh(x[0, row, j] / 4) + float(mask[j])) * (j in columns) for j in range(5)
        ]
        assert y[row].tolist() == pytest.approx(
            [w / (sum(weights) + math.exp(0.25)) for w in weights], rel=1e-14
        )


def test_rms_norm_formulas():
    x, weight, grad, grad_sum = (
        wide(shape, torch.float64).requires_grad_() for shape in [(5, 7), 7, (5, 7), (5, 7)]
    )
    by_torch = torch.nn.functional.rms_norm(x, [7], weight + 0.5, eps=0.1)
    torch.testing.assert_close(exact.rms_norm(x, weight, 0.1, 0.5).value, by_torch, rtol=1e-13, atol=0)
    gradients = [e.value for e in exact.rms_norm_backward(grad, x, weight, grad_sum, 0.1, 0.5)]
    torch.testing.assert_close(gradients, torch.autograd.grad((by_torch, x), (x, weight), (grad, grad_sum)))


@pytest.mark.parametrize(("algo", "pairs"), [(0, [(0, 1), (2, 3)]), (1, [(0, 2), (1, 3)])])
def test_rope_formula_is_complex_multiplication(algo, pairs):
    x, (sin, cos) = wide((1, 1, 5), torch.float64), tables(3, 2, dtype=torch.float64)
    y = exact.rope(x, torch.tensor([2]), sin, cos, algo, rotary_dim=4).value[0, 0]
    for column, (a, b) in enumerate(pairs):
        turned = complex(x[0, 0, a], x[0, 0, b]) * complex(cos[2, column], sin[2, column])
        assert complex(y[a], y[b]) == pytest.approx(turned, rel=1e-14)
    assert y[4] == x[0, 0, 4]


@pytest.mark.parametrize(
    ("dtype", "right", "wrong"),
    [
        (torch.float16, 1 + 2**-10, 1 + 2**-9),
        (torch.bfloat16, 1 + 2**-7, 1 + 2**-6),
        (torch.float32, 1 + 1.9e-5, 1 + 2.1e-5),
        (torch.float64, 1 + 0.9e-12, 1 + 1.1e-12),
    ],
)
def test_accuracy_rule(dtype, right, wrong):
    def passes(value, actual):
        expected = exact.Exact(torch.tensor(value, dtype=torch.float64))
        return bool(expected.error_of(torch.tensor(actual, dtype=dtype)) <= 1)

    assert passes(1, right)
    assert passes(1e-31, 0)
    for special in (math.nan, math.inf, -math.inf, 0):
        assert passes(special, special)
        assert not passes(1, special)
        assert not passes(special, 1)
    assert not passes(1, wrong)
    assert not passes(math.inf, -math.inf)


def test_backward_formulas_are_the_forward_ones_derivatives():
    grad, a, b = (wide((3, 4, 6), torch.float64).requires_grad_() for _ in range(3))
    for kind in GATED_KINDS:
        by_autograd = torch.autograd.grad(kind.exact(a, b).value, (a, b), grad)
        torch.testing.assert_close([e.value for e in kind.exact_backward(grad, a, b)], list(by_autograd))

    mask, sinks = (wide(shape, torch.float64).requires_grad_() for shape in (6, 3))
    y = (forward := exact.masked_softmax(a, mask, -0.3, 2.0, sinks)).value
    gradients = exact.masked_softmax_backward(grad, y, a, -0.3, 2.0), exact.mask_gradient(grad, y, mask)
    torch.testing.assert_close(
        [e.value for e in (*gradients, exact.sinks_gradient(grad, y, forward))],
        list(torch.autograd.grad(y, (a, mask, sinks), grad)),
    )

    y = exact.causal_softmax(a, -0.3).value
    torch.testing.assert_close(
        exact.causal_softmax_backward(grad, y, -0.3).value, *torch.autograd.grad(y, a, grad)
    )
