import math

import pytest
import torch

from helpers import WIDTHS, assert_accurate, assert_writes_only, infinicore_cases, strided, wide
from infini_ops import causal_softmax
from infini_ops._check import exact


def check(x, out, scale=1.0):
    assert_writes_only(lambda: causal_softmax(x, scale=scale, out=out), (out, exact.causal_softmax(x, scale)))
    assert not out.masked_select(~exact.visible_columns(x)).any()


def check_new(x, scale=1.0):
    y = causal_softmax(x, scale=scale)
    assert_accurate(y, exact.causal_softmax(x, scale))
    return y


@pytest.mark.parametrize(("layout", "mode"), infinicore_cases("causal_softmax"))
def test_infinicore_layouts(layout, mode, dtype, device):
    shape = layout["shape"]
    if device == "cpu" and math.prod(shape) > 10**7:  # more matrices would take it no other way
        shape = [3, *shape[1:]]
    x = strided(shape, layout["x_strides"], dtype, device)
    check(x, strided(shape, layout["y_strides"], dtype, device) if mode == "out" else x)


def test_every_short_width(dtype, device):
    for width in range(1, 150):
        x = strided((2, width, width), None, dtype, device)
        check(x, x)


@pytest.mark.parametrize("power", range(8, 19))
def test_widths_around_powers_of_two(power, dtype, device):
    for width in (2**power + extra for extra in (-1, 0, 1, 8, 15, 2 ** (power - 1))):
        check(*(strided((9, width), None, dtype, device) for _ in range(2)))


@pytest.mark.parametrize("width", [16, 24, 64, 100, 128, 255, 256, 520, 1025, 2048])
def test_enough_rows_to_fill_a_gpu(width, dtype, device):
    """With many rows, a thread takes more columns than it does in the other tests."""
    seq = min(width, 50)
    check_new(wide(((300_000 if device == "cpu" else 3_000_000) // (width * seq), seq, width), dtype, device))


@pytest.mark.parametrize("shape", [(1, 1), (70_000, 1, 3), (2, 3, 2, 4, 9), (2, 1_000_001)])
def test_shapes(shape, dtype, device):
    check_new(wide(shape, dtype, device))


@pytest.mark.parametrize("width", [5, *WIDTHS])
def test_alignments_and_strides(width, dtype, device):
    padded = width + -width % 8
    layouts = [((padded, 1), 0), ((padded, 1), 3), ((padded + 1, 1), 0), ((2 * width, 2), 0), ((1, 5), 0)]
    for x_strides, x_offset in [*layouts, ((0, 1), 0), ((1, 0), 0)]:
        for y_strides, y_offset in layouts:
            x = strided((5, width), x_strides, dtype, device, x_offset)
            check(x, strided((5, width), y_strides, dtype, device, y_offset))


def test_more_dimensions_than_a_kernel_indexes(dtype, device):
    x = wide((2, 3, 2, 2, 3, 2, 2, 4, 16), dtype, device).permute(7, 6, 5, 4, 3, 2, 1, 0, 8)
    check_new(x)


@pytest.mark.parametrize("scale", [0.125, 128**-0.5, 3.0, -0.7, 0.0, 1e-60, 1e4])
@pytest.mark.parametrize("width", WIDTHS)
def test_scale(scale, width, dtype, device):
    check_new(wide((2, 7, width), dtype, device), scale)


@pytest.mark.parametrize("width", WIDTHS)
def test_hidden_columns_have_no_effect(width, dtype, device):
    x = wide((min(width, 40), width), dtype, device)
    clean = causal_softmax(x)
    for filler in (torch.finfo(dtype).max, math.inf, -math.inf, math.nan):
        assert torch.equal(causal_softmax(x.masked_fill(~exact.visible_columns(x), filler)), clean)


@pytest.mark.parametrize("width", WIDTHS)
def test_special_rows(width, dtype, device):
    x = wide((8, width), dtype, device)
    x[0] = -math.inf
    x[1] = torch.finfo(dtype).min
    x[2, 0] = math.nan
    x[3, 1] = math.inf
    x[4, : width // 2] = -math.inf
    x[5] = -math.inf
    x[5, width - 3] = math.nan
    x[6] += 30_000
    x[7, width // 2] = torch.finfo(dtype).max
    y = check_new(x)
    assert not y[0].any()
    assert y[1, 0] > 0
    assert not y.masked_select(~exact.visible_columns(x)).any()


@pytest.mark.parametrize("width", [65_520, 2_000_000])
def test_long_sums_of_equal_weights(width, dtype, device):
    x = torch.full((1, width), 0.3, dtype=dtype, device=device)
    check_new(x)
    x[0, 0] = 1
    check_new(x)
