"""silu_and_mul_fp8."""

import math

import pytest
import torch

from helpers import WIDTHS, assert_accurate, strided, wide
from infini_ops import silu_and_mul_fp8
from infini_ops._check import exact

FLOAT8 = torch.float8_e4m3fn


def check(gate_up):
    values, scales = silu_and_mul_fp8(gate_up)
    assert (values.dtype, scales.dtype) == (FLOAT8, torch.float32)
    assert values.is_contiguous()
    assert scales.is_contiguous()
    exact_values, exact_scales = exact.silu_and_mul_fp8(gate_up)
    assert_accurate(scales, exact_scales)
    assert_accurate(values, exact_values)
    # Each is the nearest float8, unless float32's error decides which that is.
    below, above = ((exact_values.value * factor).to(FLOAT8).float() for factor in (1 - 2e-5, 1 + 2e-5))
    assert ((values.float() == below) | (values.float() == above) | below.isnan()).all()
    return values.float(), scales


def test_every_short_width(dtype, device):
    for width in range(1, 130):
        check(wide((7, 2 * width), dtype, device))


@pytest.mark.parametrize("width", [*WIDTHS, 3420, 14336, 28672])
def test_long_rows(width, dtype, device):
    check(wide((3, 2 * width), dtype, device))


@pytest.mark.parametrize(
    "shape", [(70_000, 32), (4000, 1536), (300, 28672), (20_000, 130), (4000, 1538), (300, 28674)]
)
def test_enough_rows_to_fill_a_gpu(shape, dtype, device):
    check(wide((shape[0] // 50, shape[1]) if device == "cpu" else shape, dtype, device))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [79, 81, 145, 289, 577, 8191, 8201, 12_295, 12_297, 16_383, 16_393, 70_001])
def test_many_rows_that_are_not_aligned(width, dtype):
    """On both sides of the widths at which a thread takes another pack, or a row more blocks."""
    check(wide((5_000_000 // width, 2 * width), dtype, "cuda"))


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((64,), None, 0),
        ((2, 3, 64), (64, 128, 1), 0),
        ((5, 64), None, 1),
        ((5, 64), (1, 5), 0),
        ((5, 64), (0, 1), 0),
    ],
)
def test_layouts(shape, strides, offset, dtype, device):
    check(strided(shape, strides, dtype, device, offset))


@pytest.mark.parametrize("width", [24, 101, 1028, 4099, 9001])
def test_every_alignment_of_gate_and_up(width, dtype, device):
    for offset in range(8):
        check(strided((9, 2 * width), (2 * width + 1, 1), dtype, device, offset))


@pytest.mark.parametrize("width", [8, 37, 1001, 20_000])
def test_special_rows(width, dtype, device):
    gate_up = wide((6, 2 * width), dtype, device)
    gate_up[0], gate_up[1, width:], gate_up[2, 3], gate_up[3, 5] = 0, 0, math.nan, math.inf
    values, scales = check(gate_up)
    assert not values[:2].any()
    assert not scales[:2].any()
    assert values.isnan().sum(1).tolist() == [0, 0, width, 1, 0, 0]
    assert values[4:].abs().amax(1).tolist() == [448, 448]


def test_a_row_too_small_to_scale_gives_no_nan(device):
    for size in (1e-15, 1e-17, 1e-18, 1e-19, 1e-21, 1e-30):
        gate_up = torch.randn(4, 64, device=device) * size
        values, scales = silu_and_mul_fp8(gate_up)
        torch.testing.assert_close(
            values.double() * scales, exact.silu_and_mul(gate_up).value, rtol=0, atol=exact.FLUSHABLE
        )


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)])
def test_empty_tensors(shape, device):
    check(wide(shape, device=device))


@pytest.mark.gpu
def test_the_result_feeds_scaled_mm():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs float8 products with a scale for each row")
    gate_up, weight = (
        torch.randn(33, 1024, dtype=torch.bfloat16, device="cuda"),
        torch.randn(64, 512, device="cuda").to(FLOAT8),
    )
    gate_up[7] = 0
    values, scales = silu_and_mul_fp8(gate_up)
    product = torch._scaled_mm(values, weight.t(), scales, scales.new_ones(1, 64), out_dtype=torch.bfloat16)
    expected = exact.silu_and_mul(gate_up).value @ weight.double().t()
    assert (product - expected).norm() < 2**-4 * expected.norm()  # the most that float8 rounds a value by
    assert not product[7].any()


def test_it_refuses_to_lose_a_gradient(device):
    gate_up = wide((3, 8), device=device).requires_grad_()
    with pytest.raises(
        RuntimeError, match=r"silu_and_mul_fp8: this operator does not .* gate_up requires grad"
    ):
        silu_and_mul_fp8(gate_up)
    with torch.no_grad():
        check(gate_up)


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_bad_input(where):
    with pytest.raises(TypeError, match=r"silu_and_mul_fp8: BAD_TENSOR_DTYPE: gate_up .* got float8_e4m3fn"):
        silu_and_mul_fp8(torch.empty(3, 7, dtype=FLOAT8, device=where))
    with pytest.raises(ValueError, match=r"silu_and_mul_fp8: BAD_TENSOR_SHAPE: gate_up must be \[..., 2n\]"):
        silu_and_mul_fp8(torch.empty(3, 7, device=where))


@pytest.mark.usefixtures("fresh_compiler")
def test_one_graph_serves_all_lengths(device):
    compiled = torch.compile(silu_and_mul_fp8, fullgraph=True, dynamic=True)
    for tokens in (3, 9):
        gate_up = wide((tokens, 32), device=device)
        with torch.compiler.set_stance("default" if tokens == 3 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(gate_up), silu_and_mul_fp8(gate_up), rtol=0, atol=0)
