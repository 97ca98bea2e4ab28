"""rms_norm and add_rms_norm, forward and backward, against float64."""

import itertools
import math

import pytest
import torch

from helpers import assert_accurate, assert_writes_only, gradients_like, strided, wide
from infini_ops import add_rms_norm, rms_norm
from infini_ops._check import exact

each_residual = pytest.mark.parametrize(
    "residual_dtype", [None, "same", torch.float32], ids=["alone", "residual", "float32"]
)


# On both sides of the widths at which a row with edges gets more threads or blocks, or another kernel.
SHORT_ODD_WIDTHS = [7, 37, 65, 79, 81, 100, 143, 145, 271, 273, 383, 385, 542, 545, 577, 1500, 2563]
LONG_ODD_WIDTHS = [4097, 4351, 4353, 6527, 6529, 7679, 7681, 8703, 8705, 13_451, 16_393, 69_631, 69_633]
LONG_ODD_WIDTHS += [147_463, 147_465]

each_kind_of_width = pytest.mark.parametrize(
    "width", [1, 8, 33, 64, 65, 143, 512, 577, 2563, 4096, 7681, 16_384, 69_633, 200_000]
)


def dtypes_of(dtype, residual_dtype):
    """Of x, and of a residual if there is one."""
    return [dtype, *filter(None, [dtype if residual_dtype == "same" else residual_dtype])]


def operands(shape, dtype, device, residual_dtype):
    return [wide(shape, own, device) for own in dtypes_of(dtype, residual_dtype)]


def forward(rows, weight, **options):
    return add_rms_norm(*rows, weight, **options) if len(rows) == 2 else (rms_norm(*rows, weight, **options),)


def check(rows, weight, grads=None, **options):
    inputs = [tensor.detach().requires_grad_() for tensor in (*rows, weight)]
    outputs, adds = forward(inputs[:-1], inputs[-1], **options), len(rows) == 2
    assert [y.dtype for y in outputs] == [x.dtype for x in rows]
    normed = outputs[1].detach() if adds else rows[0]
    assert_accurate(outputs[0], exact.rms_norm(normed, weight, **options))
    if adds:
        assert torch.equal(normed, (rows[0].double() + rows[1].double()).to(normed.dtype))

    grads = grads or [wide(y.shape, y.dtype, y.device) for y in outputs]
    of_x, of_weight = exact.rms_norm_backward(grads[0], normed, weight, *grads[1:], **options)
    for actual, expected in zip(
        torch.autograd.grad(outputs, inputs, grads), [*[of_x] * len(rows), of_weight], strict=True
    ):
        assert_accurate(actual, expected)


def check_in_place(rows, weight, order=1):
    adds, outs = len(rows) == 2, tuple(rows[::order])
    expected = exact.add_rms_norm(*rows, weight) if adds else [exact.rms_norm(*rows, weight)]
    assert_writes_only(
        lambda: forward(rows, weight, out=outs if adds else outs[0]), *zip(outs, expected, strict=True)
    )


@each_residual
def test_every_short_width(residual_dtype, dtype, device):
    for width in range(1, 150):
        check(operands((5, width), dtype, device, residual_dtype), wide(width, dtype, device))


@pytest.mark.gpu
@each_residual
def test_every_short_width_from_an_odd_address(residual_dtype, dtype):
    for width, weight_dtype in itertools.product(range(1, 150), {dtype, torch.float32}):
        rows = [strided((9, width), None, own, "cuda", 1) for own in dtypes_of(dtype, residual_dtype)]
        check_in_place(rows, wide(width, weight_dtype, "cuda"))


@each_residual
@pytest.mark.parametrize("power", range(8, 19))
def test_around_powers_of_two(power, residual_dtype, dtype, device):
    if device == "cpu" and power > 12:
        pytest.skip("a CPU has one kernel for all widths")
    for width in (2**power - 1, 2**power, 2**power + 8, 3 * 2 ** (power - 1)):
        weight = wide(width, dtype if power % 2 else torch.float32, device)
        check(operands((3, width), dtype, device, residual_dtype), weight, weight_offset=1.0)


@each_residual
@pytest.mark.parametrize(
    "shape",
    [
        (70_000, 64),
        (9000, 72),
        (3000, 1001),
        (2301, 1280),
        (2100, 2048),
        (1100, 5120),
        (300, 16384),
        (150, 32768),
    ],
)
def test_enough_rows_to_fill_a_gpu(shape, residual_dtype, dtype, device):
    shape = (shape[0] // 50, shape[1]) if device == "cpu" else shape
    for weight_dtype in {dtype, torch.float32}:
        check(operands(shape, dtype, device, residual_dtype), wide(shape[1], weight_dtype, device))


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize("width", [64, 72, 256, 511, 1022])
def test_enough_short_rows_to_fill_a_gpu_many_times(width, residual_dtype):
    rows = operands((40_000_003 // width, width), torch.bfloat16, "cuda", residual_dtype)
    check(rows, wide(width, torch.bfloat16, "cuda"))


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize("width", [*SHORT_ODD_WIDTHS, *LONG_ODD_WIDTHS])
def test_many_rows_that_are_not_aligned(width, residual_dtype, dtype):
    """A team must keep its alignment from row to row, wherever the tensors start."""
    dense = operands((8_000_003 // width, width), dtype, "cuda", residual_dtype)
    weight = wide(width, dtype, "cuda")
    check(dense, weight)
    check(dense, wide(width + 1, torch.float32, "cuda")[1:], eps=0.0, weight_offset=1.0)
    check([x[3:] for x in dense], weight)
    for order in (1, -1) if residual_dtype == "same" else (1,):
        check_in_place([x[3:-1] for x in dense], wide(width + 1, dtype, "cuda")[1:], order)


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize("width", [9, 17, 66, 100, 147, 290, 383, 766, 1532])
def test_short_rows_that_end_anywhere_in_a_pack_and_a_block(width, residual_dtype, dtype):
    """The tensors go on after the last row, and no row may see the NaN in its neighbour."""
    dense, weight = operands((600, width), dtype, "cuda", residual_dtype), wide(width, dtype, "cuda")
    dense[0][1::5, 0], dense[0][2::7, -1] = math.nan, math.inf
    for count in [*range(1, 36), 64, 127, 255, 256, 257, 599]:
        check_in_place([x.clone()[:count] for x in dense], weight, -1 if residual_dtype == "same" else 1)


@pytest.mark.parametrize("shape", [(1, 1_000_000), (1_000_000, 1), (300_000, 8)])
def test_equal_terms_do_not_drift(shape, device):
    x, weight = torch.full(shape, 0.7, device=device), torch.full(shape[1:], 1.3, device=device)
    check([x], weight, [torch.full_like(x, 0.1)], eps=0.3)


@each_residual
@pytest.mark.parametrize("options", [{"eps": 0.0}, {"eps": 2.5, "weight_offset": -0.3}], ids=str)
@pytest.mark.parametrize("shape", [(40,), (2, 3, 1, 64)])
def test_options_and_a_float32_weight(shape, options, residual_dtype, dtype, device):
    check(operands(shape, dtype, device, residual_dtype), wide(shape[-1], torch.float32, device), **options)


LAYOUTS = {
    "slice of a projection": ((9, 4, 64), (512, 64, 1), 0),
    "head-major": ((9, 4, 64), (64, 576, 1), 0),
    "off alignment": ((9, 4, 64), None, 1),
    "odd width": ((9, 4, 163), None, 0),
    "odd row stride": ((9, 4, 64), (267, 65, 1), 3),
    "every second column": ((9, 64), (128, 2), 0),
    "transposed": ((9, 70), (1, 9), 0),
    "many dimensions": ((2,) * 8 + (8,), (*(8 * 3**d for d in range(8)), 1), 0),
}


@each_residual
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, residual_dtype, dtype, device):
    shape, strides, offset = LAYOUTS[layout]
    dense, width = operands(shape, dtype, device, residual_dtype), shape[-1]
    laid_out = [strided(shape, strides, x.dtype, device, offset) for x in dense]
    for weight in (
        strided([width], [step], dtype, device, start) for step, start in [(1, 0), (1, 1), (3, 0), (0, 0)]
    ):
        check(laid_out, weight)

    for rows, outs in [(dense, laid_out), (laid_out, dense), (laid_out, laid_out)]:
        expected = exact.add_rms_norm(*rows, weight) if len(rows) == 2 else [exact.rms_norm(*rows, weight)]
        out = tuple(outs) if len(rows) == 2 else outs[0]
        assert_writes_only(
            lambda rows=rows, out=out: forward(rows, weight, out=out), *zip(outs, expected, strict=True)
        )


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize(
    "shape",
    [
        (9001, 7, 64),
        (3, 20_011, 128),
        (37, 41, 43, 72),
        (601, 599, 16),
        (2, 2, 2, 2, 2, 2, 301, 64),
        (301, 2, 2, 2, 2, 2, 2, 64),
        (5, 301, 2048),
        (290, 3, 12_288),
        (17, 19, 20_000),
        (9001, 7, 35),
        (9001, 7, 67),
        (37, 41, 43, 147),
        (2, 2, 2, 2, 2, 2, 301, 101),
        (5, 301, 2051),
        (17, 19, 20_003),
    ],
    ids=str,
)
def test_many_rows_in_dimensions_that_do_not_merge(shape, residual_dtype, dtype):
    """A team walks along the longest of them, whichever that is."""
    padded, part = [size + 1 for size in shape[:-1]] + [shape[-1]], tuple(map(slice, shape))
    rows = [x[part] for x in operands(padded, dtype, "cuda", residual_dtype)]
    grads = [wide(shape, x.dtype, "cuda").transpose(0, 1).contiguous().transpose(0, 1) for x in rows]
    check(rows, wide(shape[-1], dtype, "cuda"), grads)
    check_in_place(rows, wide(shape[-1], dtype, "cuda"))


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize(
    "shape", [(9001, 7, 67), (37, 41, 43, 147), (5, 301, 2051), (17, 19, 20_003)], ids=str
)
def test_many_odd_rows_with_gaps_of_whole_packs(shape, residual_dtype, dtype):
    """They are aligned like those of a dense result, so the backward too moves them in packs."""
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size + 8)
    rows, grads = (
        [strided(shape, strides, own, "cuda") for own in dtypes_of(dtype, residual_dtype)] for _ in range(2)
    )
    check(rows, wide(shape[-1], dtype, "cuda"), grads)


@pytest.mark.gpu
@each_residual
@each_kind_of_width
def test_slices_that_are_aligned_otherwise_than_the_result(width, residual_dtype, dtype):
    count = min(9001, 4_000_000 // width)
    for gaps, offset in [((1, 6), 0), ((0, 0), 3), ((4, 0), 0), ((0, 2), 0)]:
        rows = [
            strided((count, width), (width + gap, 1), own, "cuda", offset)
            for own, gap in zip(dtypes_of(dtype, residual_dtype), gaps, strict=False)
        ]
        check(rows, strided([width], None, torch.float32 if gaps[0] == 4 else dtype, "cuda", offset))


@pytest.mark.gpu
@each_residual
@each_kind_of_width
def test_gradients_that_are_aligned_otherwise_than_the_result(width, residual_dtype, dtype):
    shape, dtypes = (min(9001, 4_000_000 // width), width), dtypes_of(dtype, residual_dtype)
    for x_gap, gaps, offset in [
        (0, (1, 6), 0),
        (0, (0, 0), 3),
        (0, (0, 3), 0),
        (5, (3, 0), 0),
        (2, (4, 4), 2),
    ]:
        rows = [strided(shape, (width + x_gap, 1), own, "cuda") for own in dtypes]
        grads = [
            strided(shape, (width + gap, 1), own, "cuda", offset)
            for own, gap in zip(dtypes, gaps, strict=False)
        ]
        check(rows, wide(width, torch.float32 if x_gap == 2 else dtype, "cuda"), grads)


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize("width", [65, 577, 4096])
def test_gradients_that_all_rows_share(width, residual_dtype, dtype):
    rows = operands((901, width), dtype, "cuda", residual_dtype)
    grads = [strided(x.shape, (0, 1), x.dtype, "cuda", offset=1) for x in rows]
    check(rows, wide(width, dtype, "cuda"), grads)


@pytest.mark.gpu
@each_residual
@pytest.mark.parametrize("used", [1, 2], ids=["y", "all results"])
def test_gradients_that_cat_splits_off(used, residual_dtype, dtype):
    rows = [x.requires_grad_() for x in operands((37, 5, 577), dtype, "cuda", residual_dtype)]
    weight = wide(577, dtype, "cuda")
    outputs = forward(rows, weight)
    joined = [torch.cat([y.new_zeros(37, 5, 3), y], -1) for y in outputs[:used]]
    grads = [wide(y.shape, y.dtype, "cuda") for y in joined]
    normed = (outputs[1] if residual_dtype else rows[0]).detach()
    of_y, *of_sum = (grad[..., 3:] for grad in grads)
    expected, _ = exact.rms_norm_backward(of_y, normed, weight, *of_sum)
    for actual in torch.autograd.grad(joined, rows, grads):
        assert_accurate(actual, expected)


@pytest.mark.parametrize("width", [24, 4099, 40_000, 140_000])
def test_in_place_either_way_round(width, dtype, device):
    weight = wide(width, dtype, device)
    for order in (1, -1):
        check_in_place(operands((2, width), dtype, device, "same"), weight, order)


@each_residual
def test_layouts_of_gradients(residual_dtype, dtype, device):
    rows = operands((6, 7, 32), dtype, device, residual_dtype)
    for grads in zip(*map(gradients_like, rows), strict=True):
        check(rows, wide(32, dtype, device), grads)
    check([x[:1].expand_as(x) for x in rows], wide(32, dtype, device))


@pytest.mark.parametrize("eps", [1e-6, 0.0])
def test_special_rows(eps, dtype, device):
    x, weight = wide((6, 40), dtype, device), wide(40, dtype, device)
    x[0], x[1, 3], x[2, 5], x[3] = 0, math.inf, math.nan, 60_000
    y = rms_norm(x, weight, eps)
    assert_accurate(y, exact.rms_norm(x, weight, eps))
    assert y.isnan().sum(1).tolist() == [0 if eps else 40, 1, 40, 0, 0, 0]


def test_each_gradient_on_its_own(device):
    tensors = [*operands((5, 16), torch.bfloat16, device, torch.float32), wide(16, device=device)]
    for learner, used in itertools.product(range(3), range(2)):
        inputs = [tensor.detach().requires_grad_(i == learner) for i, tensor in enumerate(tensors)]
        outputs = add_rms_norm(*inputs)
        assert [y.requires_grad for y in outputs] == [True, learner < 2]
        if outputs[used].requires_grad:
            grad = torch.randn_like(outputs[used])
            of_x, of_weight = exact.rms_norm_backward(grad, outputs[1], tensors[2])
            expected = exact.Exact(grad.double()) if used else [of_x, of_x, of_weight][learner]
            assert_accurate(torch.autograd.grad(outputs[used], inputs[learner], grad)[0], expected)


@each_residual
def test_the_backward_formula_is_as_accurate_as_the_kernel(residual_dtype, dtype, device):
    inputs = [
        t.requires_grad_()
        for t in (*operands((9, 40), dtype, device, residual_dtype), wide(40, dtype, device))
    ]
    outputs = forward(inputs[:-1], inputs[-1])
    grads = [wide(y.shape, y.dtype, device) for y in outputs]
    *of_rows, of_weight = torch.autograd.grad(outputs, inputs, grads, create_graph=True)
    expected = exact.rms_norm_backward(
        grads[0], outputs[1] if residual_dtype else inputs[0], inputs[-1], *grads[1:]
    )
    assert_accurate(of_weight, expected[1])
    for gradient in of_rows:
        assert_accurate(gradient, expected[0])


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)])
def test_the_weight_of_no_rows_gets_zeros(shape, device):
    weight = wide(shape[1], device=device).requires_grad_()
    rms_norm(wide(shape, device=device), weight).sum().backward()
    assert torch.equal(weight.grad, torch.zeros_like(weight))


@pytest.mark.parametrize("shape", [(20_000, 24), (700, 1024)])
def test_the_weights_gradient_has_the_same_bits_each_time(shape, device):
    x, grad, weight = (
        wide(shape, device=device),
        wide(shape, device=device),
        wide(shape[1], device=device).requires_grad_(),
    )
    y, threads, gradients = rms_norm(x, weight), torch.get_num_threads(), []
    try:
        for count in (1, 2, 5, 5, 7):
            torch.set_num_threads(count)
            gradients += torch.autograd.grad(y, weight, grad, retain_graph=True)
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


def test_autocast_widens_a_weight_and_a_residual_of_another_narrow_dtype(device):
    x, residual, weight = (
        wide((3, 8), device=device),
        *(wide(shape, torch.bfloat16, device) for shape in [(3, 8), 8]),
    )
    with torch.autocast(device, torch.bfloat16):
        results = add_rms_norm(x, residual, weight)
    assert [y.dtype for y in results] == [torch.float32] * 2
    for y, expected in zip(results, exact.add_rms_norm(x, residual.float(), weight), strict=True):
        assert_accurate(y, expected)


@each_residual
@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_graph_gives_the_weight_its_gradient(residual_dtype, device):
    compiled = torch.compile(forward, fullgraph=True, dynamic=True, backend="aot_eager")
    weight = wide(24, device=device).requires_grad_()
    for length in (5, 9):
        rows = [x.requires_grad_() for x in operands((length, 24), torch.bfloat16, device, residual_dtype)]
        grads = [torch.randn_like(x) for x in rows]
        with torch.compiler.set_stance("default" if length == 5 else "fail_on_recompile"):
            actual, expected = (
                torch.autograd.grad(f(rows, weight), [*rows, weight], grads) for f in (compiled, forward)
            )
        assert all(map(torch.equal, actual, expected))
