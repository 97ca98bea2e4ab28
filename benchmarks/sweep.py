"""Workloads over all widths and numbers of tokens, to find the cliffs between a table's rows."""

from collections.abc import Callable, Iterable

from backward import CausalSoftmaxBackward, RMSNormBackward
from infini_ops._check.serving import RoPEAndCache
from infini_ops._check.workloads import CausalSoftmax, MaskedSoftmax, PackedSwiGLU, RMSNorm, RoPE, Workload

Curve = dict[int, Workload]

ELEMENTS = 2**25  # of an input, at any width
TOKENS = [2**power for power in range(15)]
POWERS = [2**power for power in range(4, 19)]
# Launch shapes change at powers of two, and fit worst just after one.
WHOLE_PACKS = sorted(
    {*POWERS, *(width + 8 for width in POWERS[:-1]), *(width * 3 // 2 for width in POWERS[:-1])}
)
ODD = sorted({*(width + 1 for width in POWERS[:-1]), *(width - 1 for width in POWERS[1:])})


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


# By what is swept, then by operator.
SWEEPS: dict[str, dict[str, Curve]] = {
    "Width, a multiple of 8": over_widths(WHOLE_PACKS),
    "Width, odd": over_widths(ODD),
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
