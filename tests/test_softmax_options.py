"""Masks, windows, caps and sinks, forward and backward."""

import itertools
import math
import sys

import pytest
import torch

from helpers import WIDTHS, additive_mask, assert_accurate, assert_writes_only, gradients_like, strided, wide
from infini_ops import causal_softmax, masked_softmax
from infini_ops._check import exact

EXACT = {causal_softmax: exact.causal_softmax, masked_softmax: exact.masked_softmax}
each_softmax = pytest.mark.parametrize("softmax", EXACT, ids=["causal", "masked"])
each_width = pytest.mark.parametrize("width", WIDTHS)


def masks(shape, dtype, device):
    """One of each type."""
    yield torch.rand(shape, device=device) < 0.7
    yield from (additive_mask(shape, own, device) for own in dict.fromkeys([dtype, torch.float32]))


def check(softmax, x, mask=None, layouts=1, **options):
    """Checks the result, and every gradient for that many layouts of the result's."""
    x, sinks = x.detach().requires_grad_(), options.get("sinks")
    inputs = [t.requires_grad_() for t in (x, mask, sinks) if t is not None and t.is_floating_point()]
    y = softmax(x, mask=mask, **options)
    with torch.no_grad():
        assert_accurate(y, forward := EXACT[softmax](x, mask=mask, **options))
    for grad in itertools.islice(gradients_like(y), layouts):
        gradients = torch.autograd.grad(y, inputs, grad, retain_graph=True)
        with torch.no_grad():
            expected = [
                exact.masked_softmax_backward(grad, y, x, options.get("scale", 1), options.get("softcap"))
            ]
            expected += [exact.mask_gradient(grad, y, t) for t in inputs if t is mask]
            expected += [exact.sinks_gradient(grad, y, forward) for t in inputs if t is sinks]
        for gradient, tensor, right in zip(gradients, inputs, expected, strict=True):
            assert gradient.dtype == tensor.dtype
            assert_accurate(gradient, right)
    return y.detach()


@pytest.mark.parametrize("width", [24, 37])
@each_softmax
def test_every_combination(softmax, width, dtype, device):
    windows = [{}, {"window": 9}] if softmax is causal_softmax else [{}]
    for mask, window, softcap, sink_dtype, scale in itertools.product(
        [None, *masks((2, 1, 20, width), dtype, device)],
        windows,
        [None, 30.0],
        [None, dtype, torch.float32],
        [0.2, -1],
    ):
        sinks = sink_dtype and wide(3, sink_dtype, device)
        check(
            softmax,
            wide((2, 3, 20, width), dtype, device),
            mask,
            scale=scale,
            softcap=softcap,
            sinks=sinks,
            **window,
        )


def test_every_short_width(dtype, device):
    for width in range(1, 150):
        x = wide((2, min(width, 20), width), dtype, device)
        mask = list(masks(x.shape[1:], dtype, device))[width % 2]
        check(causal_softmax, x, mask, window=1 + width // 2, sinks=wide(2, dtype, device))
        check(masked_softmax, x, mask, softcap=10.0)


@pytest.mark.parametrize("power", range(8, 19))
def test_widths_around_powers_of_two(power, dtype, device):
    for width, mask_index in [(2**power - 1, 1), (2**power, 0), (2**power + 9, -1)]:
        x, mask = wide((2, 2, width), dtype, device), list(masks((2, width), dtype, device))[mask_index]
        check(causal_softmax, x, mask, scale=0.05, window=width * 2 // 3, sinks=wide(2, dtype, device))
        check(masked_softmax, x, mask, scale=0.05, softcap=2.0)


@pytest.mark.parametrize("width", [16, 100, 128, 520, 1023, 2048])
def test_enough_rows_to_fill_a_gpu(width, dtype, device):
    seq = min(width, 50)
    x = wide((2, (210_000 if device == "cpu" else 1_200_000) // (width * seq), seq, width), dtype, device)
    for mask, softcap in zip(masks((2, 1, seq, width), dtype, device), [5.0, None, 50.0], strict=False):
        sinks = wide(x.shape[1], dtype, device)
        check(causal_softmax, x, mask, scale=0.1, window=width - 7, softcap=softcap, sinks=sinks)


@each_width
def test_windows(width, dtype, device):
    x = wide((min(width, 11), width), dtype, device)
    for window in (1, 2, 8, width // 2 + 1, width - 1, width, 2**62):
        y = check(causal_softmax, x, scale=0.01, window=window)
        assert not y.masked_select(~exact.visible_columns(x, window)).any()


@pytest.mark.parametrize(
    "shape", [(), (1,), (16,), (5, 1), (5, 16), (2, 1, 1, 16), (1, 3, 5, 1), (2, 3, 5, 16)]
)
def test_masks_that_broadcast(shape, dtype, device):
    for mask in masks(shape, dtype, device):
        check(masked_softmax, wide((2, 3, 5, 16), dtype, device), mask)


@pytest.mark.parametrize("width", [5, *WIDTHS[:-1]])
def test_alignments_and_strides(width, dtype, device):
    padded, shape = width + -width % 8, (1, 5, width)
    layouts = [
        ((0, padded, 1), 0),
        ((0, padded, 1), 3),
        ((0, padded + 1, 1), 0),
        ((0, 2 * width, 2), 0),
        ((0, 1, 5), 0),
    ]
    for (strides, offset), (mask_strides, mask_offset) in itertools.product(layouts[:4], layouts):
        for values in masks(shape, dtype, device):
            mask = strided(shape, mask_strides, values.dtype, device, mask_offset).copy_(values)
            x = strided(shape, strides, dtype, device, offset)
            options = {"mask": mask, "window": width - 2, "sinks": wide(3, dtype, device)[2:]}
            expected = exact.causal_softmax(x, **options)
            assert_writes_only(
                lambda x=x, options=options: causal_softmax(x, **options, out=x), (x, expected)
            )


@each_width
@pytest.mark.parametrize("softcap", [None, 4.0])
def test_gradient_layouts(width, softcap, dtype, device):
    x, sinks = wide((2, 3, width), dtype, device), wide(6, dtype, device)[::3]
    check(causal_softmax, x, layouts=4, scale=0.1, window=width // 2, softcap=softcap, sinks=sinks)


def test_more_dimensions_than_a_kernel_indexes(dtype, device):
    x = wide((2, 3, 2, 2, 3, 2, 2, 4, 16), dtype, device).permute(7, 6, 5, 4, 3, 2, 1, 0, 8)
    check(
        causal_softmax,
        x,
        additive_mask((4, 1, 2, 1, 2, 1, 3, 1, 16), dtype, device),
        sinks=wide(3, dtype, device),
    )


@pytest.mark.parametrize("shape", [(2, 9, 4), (70_000, 1, 3), (1, 70_000, 2), (2, 3, 0)])
def test_any_number_of_rows_without_a_diagonal(shape, dtype, device):
    check(masked_softmax, wide(shape, dtype, device), sinks=wide(shape[0], dtype, device))


def test_out_may_be_the_mask(dtype, device):
    x, mask = (strided((5, 70), None, dtype, device) for _ in range(2))
    assert_writes_only(lambda: masked_softmax(x, mask, out=mask), (mask, exact.masked_softmax(x, mask)))


@each_width
@pytest.mark.parametrize("by_formula", [False, True], ids=["kernel", "formula"])
def test_what_is_removed_has_no_effect(width, by_formula, dtype, device):
    x, grad = (wide((2, 4, width), dtype, device) for _ in range(2))
    keeps = torch.rand(4, width, device=device) < 0.5
    keeps[1] = False
    removed = ~(keeps & exact.visible_columns(x, width - 3))

    def results(mask, filler):
        def softmax(x, sinks):
            return causal_softmax(x, mask=mask, window=width - 3, softcap=5.0, sinks=sinks)

        inputs, upstream = (
            (x.masked_fill(removed, filler), x[:, 0, 0].clone()),
            grad.masked_fill(removed, filler),
        )
        if by_formula:
            y, backward = torch.func.vjp(softmax, *inputs)
            return y, *backward(upstream.masked_fill(removed, 0))
        y = softmax(*(tensor.requires_grad_() for tensor in inputs))
        return y, *torch.autograd.grad(y, inputs, upstream)

    for mask in (keeps, keeps.to(dtype).log()):
        y, grad_x, _ = clean = results(mask, 0)
        assert not y.masked_select(removed).any()
        assert not grad_x.masked_select(removed).any()
        for filler in (math.nan, math.inf):
            assert all(map(torch.equal, results(mask, filler), clean))


@each_width
def test_the_lowest_value_is_an_ordinary_number(width, dtype, device):
    x = wide((2, width), dtype, device)
    mask = torch.full_like(x, torch.finfo(torch.float32).min, dtype=torch.float32)
    mask[1, 3] = 0
    for own in [mask] if dtype == torch.float16 else [mask, mask.sign().to(dtype) * torch.finfo(dtype).max]:
        y = masked_softmax(x, own, scale=3.0)
        assert_accurate(y[0], exact.Exact(torch.full_like(x[0], 1 / width, dtype=torch.float64)))
        assert y[1].nonzero().tolist() == [[3]]
    check(masked_softmax, x, torch.full_like(x, torch.finfo(dtype).min))


@pytest.mark.parametrize("width", [8, 1024])
@pytest.mark.parametrize("by_formula", [False, True], ids=["kernel", "formula"])
def test_special_sinks_and_rows(width, by_formula, dtype, device):
    def softmax(x, **options):
        if by_formula:
            return torch.func.vmap(lambda rows: masked_softmax(rows, None, **options))(x[None])[0]
        return masked_softmax(x, None, **options)

    sinks = torch.tensor([-math.inf, -1e4, 0, 300.3, 1e4, math.nan, math.inf], device=device)
    x = wide((7, 5, width), dtype, device)
    x[:, 0], x[:, 1, 2], x[:, 2, 2] = -math.inf, math.nan, math.inf
    x[:, 3] += 3000  # scaled, these cancel against the sink of 300.3
    for options in ({"scale": 0.1}, {"scale": 0.0}, {"softcap": 50.0}):
        assert_accurate(
            softmax(x, sinks=sinks, **options), exact.masked_softmax(x, None, sinks=sinks, **options)
        )
    assert softmax(x[:1, 4:], sinks=-sinks[:1]).isnan().all()


@pytest.mark.parametrize("softcap", [0.01, 1.0, 50.0, 128.0, 1e4])
@pytest.mark.parametrize("size", [1e-3, 1, 300])
def test_small_and_large_caps(softcap, size, dtype, device):
    check(
        masked_softmax, (wide((50, 300), torch.float64, device) * size).to(dtype), scale=0.37, softcap=softcap
    )


@pytest.mark.parametrize("softcap", [1e-300, 1e-40, 1e30, torch.finfo(torch.float32).max, sys.float_info.max])
def test_caps_at_the_ends_of_the_range(softcap, dtype, device):
    x, mask = wide((5, 300), dtype, device), additive_mask(300, dtype, device)
    x[:, ::7] = 0
    for bias in None, mask:
        check(masked_softmax, x, bias, scale=0.37, softcap=softcap)
    by_formula = torch.vmap(lambda row: masked_softmax(row[None], None, softcap=softcap)[0])(x)
    assert_accurate(by_formula, exact.masked_softmax(x, None, softcap=softcap))


@pytest.mark.parametrize("sink", [-math.inf, -20.0, -3.0, 4.0])
def test_a_sink_with_a_small_share_gets_its_true_gradient(sink, device):
    x, grad = (torch.randn(8, 16, 1024, device=device).bfloat16() for _ in range(2))
    sinks = torch.full((8,), sink, device=device, requires_grad=True)
    actual, true = (
        torch.autograd.grad(y, sinks, grad.to(y.dtype))[0]
        for y in (
            masked_softmax(x, None, sinks=sinks),
            torch.cat([x.double(), sinks[:, None, None].expand(8, 16, 1)], -1).softmax(-1)[..., :-1],
        )
    )
    assert (actual - true).norm() <= true.norm() * 2**-7  # bfloat16's step
