"""Workloads over all widths and numbers of tokens, to find the cliffs between a table's rows."""

import functools
from collections.abc import Callable, Iterable

import torch

from backward import CausalSoftmaxBackward, RMSNormBackward
from infini_ops._check.serving import QuantisedSwiGLU, RoPEAndCache
from infini_ops._check.workloads import (
    AddRMSNorm,
    CausalSoftmax,
    MaskedSoftmax,
    PackedSwiGLU,
    RMSNorm,
    RoPE,
    Workload,
)

Curve = dict[int, Workload]

ELEMENTS = 2**25  # of an input, at any width
TOKENS = [2**power for power in range(15)]
POWERS = [2**power for power in range(4, 19)]
# Launch shapes change at powers of two, and fit worst just after one.
WHOLE_PACKS = sorted(
    {*POWERS, *(width + 8 for width in POWERS[:-1]), *(width * 3 // 2 for width in POWERS[:-1])}
)
ODD = sorted({*(width + 1 for width in POWERS[:-1]), *(width - 1 for width in POWERS[1:])})
# Many models have 5, 7 or 9 times a power of two.
NORM_WIDTHS = sorted({*WHOLE_PACKS, *(width * n // 8 for width in POWERS[2:] for n in (9, 10, 14))})
ODD_NORM_WIDTHS = sorted({*ODD, *(width * n // 8 + 1 for width in POWERS[2:] for n in (9, 10, 12, 14))})
HEAD_SIZES = [32, 48, 64, 65, 72, 80, 96, 100, 112, 120, 128, 129, 150, 160, 192, 255, 256, 512]


def curve(sizes: Iterable[int], workload: Callable[[int], Workload]) -> Curve:
    return {size: workload(size) for size in sizes}


def attention(kind: type[CausalSoftmax], width: int) -> Workload:
    seq = min(width, 128)
    return kind(ELEMENTS // (seq * width), seq, width)


def over_widths(widths: list[int]) -> dict[str, Curve]:
    return {
        "silu_and_mul": curve(widths, lambda width: PackedSwiGLU(ELEMENTS // width, width)),
        "causal_softmax": curve(widths, lambda width: attention(CausalSoftmax, width)),
        "causal_softmax backward": curve(widths, lambda width: attention(CausalSoftmaxBackward, width)),
        "masked_softmax": curve(
            (width for width in widths if width < 5000),
            lambda width: MaskedSoftmax(max(1, ELEMENTS // (16 * width**2)), 16, width),
        ),
        "rms_norm": curve(widths, lambda width: RMSNorm(ELEMENTS // width, width)),
        "rms_norm backward": curve(widths, lambda width: RMSNormBackward(ELEMENTS // width, width)),
    }


def at_40_megabytes(kind: Callable[[int, int], Workload], widths: list[int]) -> Curve:
    """Where a call's fixed costs still show."""

    def workload(width: int) -> Workload:
        one, two = (kind(rows, width).bytes_moved(torch.bfloat16) for rows in (1, 2))
        return kind(-(-40_000_000 // (two - one)), width)

    return curve(widths, workload)


def norms_at_40_megabytes(widths: list[int]) -> dict[str, Curve]:
    widths = [width for width in widths if 64 <= width <= 16384]  # from a head to a wide model
    return {
        "rms_norm": at_40_megabytes(RMSNorm, widths),
        "rms_norm backward": at_40_megabytes(RMSNormBackward, widths),
        "add_rms_norm": at_40_megabytes(AddRMSNorm, widths),
        "add_rms_norm backward": at_40_megabytes(functools.partial(RMSNormBackward, adds=True), widths),
        "silu_and_mul_fp8": at_40_megabytes(QuantisedSwiGLU, widths),
    }


def over_head_sizes(is_normed: bool, is_float8: bool) -> Curve:
    return at_40_megabytes(
        lambda tokens, dim: RoPEAndCache(tokens, 32, 8, dim, is_normed, is_float8), HEAD_SIZES
    )


# By what is swept, then by operator.
SWEEPS: dict[str, dict[str, Curve]] = {
    "Width, a multiple of 8": over_widths(WHOLE_PACKS),
    "Width, odd": over_widths(ODD),
    "Width, a multiple of 8, at 40 MB": norms_at_40_megabytes(NORM_WIDTHS),
    "Width, odd, at 40 MB": norms_at_40_megabytes(ODD_NORM_WIDTHS),
    "Head size, at 40 MB": {
        "rope_and_cache_": over_head_sizes(is_normed=False, is_float8=False),
        "rope_and_cache_ norm float8": over_head_sizes(is_normed=True, is_float8=True),
    },
    "Tokens": {
        "silu_and_mul": curve(TOKENS, lambda tokens: PackedSwiGLU(tokens, 14336)),
        "causal_softmax": curve(TOKENS, lambda tokens: CausalSoftmax(8 * tokens, 1, 4096)),
        "rms_norm": curve(TOKENS, lambda tokens: RMSNorm(tokens, 4096)),
        "rope_qk": curve(TOKENS, lambda tokens: RoPE(tokens, 32, 8, 128)),
        "rope_and_cache_": curve(TOKENS, lambda tokens: RoPEAndCache(tokens, 32, 8, 128)),
    },
}
SWEEP_ROWS = list(
    dict.fromkeys(row for curves in SWEEPS.values() for points in curves.values() for row in points.values())
)
