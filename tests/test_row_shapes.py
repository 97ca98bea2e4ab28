"""A GPU shares a row out by its width and by the number of rows. These are on both sides of each rule."""

import pytest
import torch

import infini_ops
from helpers import additive_mask, assert_accurate, assert_writes_only, strided, wide
from infini_ops._check import exact

WIDTHS = [
    35,
    36,
    37,
    71,
    73,
    79,
    81,
    136,
    143,
    145,
    160,
    163,
    168,
    1032,
    1033,
    1280,
    2056,
    4104,
    8176,
    8192,
    8200,
    12296,
    14336,
    16392,
    20_001,
    32776,
    65536,
    65544,
    65545,
]
LONG = [131_072, 196_608, 196_615, 196_617, 262_151, 524_288, 524_297]

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("width", WIDTHS + LONG),
    pytest.mark.parametrize("elements", [1, 5_000_000], ids=["few rows", "many rows"]),
]


@pytest.fixture
def x(elements, width, dtype):
    return strided((max(1, elements // (5 * width)), 5, width), None, dtype, "cuda")


@pytest.mark.parametrize("options", ["none", "window", "mask and softcap"])
def test_softmax(x, options, width):
    options = {
        "none": {},
        "window": {"window": width // 3},
        "mask and softcap": {"mask": additive_mask((5, width), x.dtype, "cuda"), "softcap": 30.0},
    }[options]
    options["scale"] = -0.4
    y, grad = infini_ops.causal_softmax(x.requires_grad_(), **options), wide(x.shape, x.dtype, "cuda")
    (grad_x,), x = torch.autograd.grad(y, x, grad), x.detach()
    assert_accurate(grad_x, exact.masked_softmax_backward(grad, y.detach(), x, -0.4, options.get("softcap")))
    expected = exact.causal_softmax(x, **options)
    assert_accurate(y.detach(), expected)
    assert_writes_only(lambda: infini_ops.causal_softmax(x, **options, out=x), (x, expected))


def test_rms_norm(x, width):
    weight, grad = wide(width, x.dtype, "cuda"), wide(x.shape, x.dtype, "cuda")
    gradients = torch.ops.infini._rms_norm_backward(grad, x, weight, None, 1e-6, 0.0, True)
    for actual, expected in zip(gradients, exact.rms_norm_backward(grad, x, weight), strict=True):
        assert_accurate(actual, expected)
    assert_writes_only(lambda: infini_ops.rms_norm(x, weight, out=x), (x, exact.rms_norm(x, weight)))
