"""The workloads of each table."""

from backward import (
    CausalSoftmaxBackward,
    MaskedSoftmaxBackward,
    RMSNormBackward,
    RoPEBackward,
    SwiGLUBackward,
)
from infini_ops import RoPEAlgo
from infini_ops._check.serving import HeadMajorRoPEAndCache, PaddedRoPEAndCache, QuantisedSwiGLU, RoPEAndCache
from infini_ops._check.workloads import (
    AddRMSNorm,
    CausalSoftmax,
    GeGLU,
    MaskedSoftmax,
    PackedSwiGLU,
    RMSNorm,
    RoPE,
    SwiGLU,
    Workload,
)
from options import (
    ClampedSwiGLU,
    ProjectedRoPE,
    SlicedGradientRMSNormBackward,
    SlicedRMSNorm,
    SlicedRMSNormBackward,
    TanhGeGLU,
    WindowedSoftmax,
)

NORM_WIDTHS = [64, 128, 1024, 4096, 16384]
GPU_ROWS: list[Workload] = [
    *(SwiGLU(tokens, 14336) for tokens in (1, 64, 1024, 8192)),
    *(kind(8192, 14336) for kind in (GeGLU, TanhGeGLU, ClampedSwiGLU)),
    *(RoPE(tokens, 32, 8, 128) for tokens in (1, 64, 2048, 16384)),
    RoPE(16384, 14, 2, 64),
    CausalSoftmax(8, 128, 256),
    CausalSoftmax(32, 1, 4096),
    CausalSoftmax(32, 1, 131072),
    CausalSoftmax(2048, 128, 128),
    CausalSoftmax(512, 512, 512),
    CausalSoftmax(128, 1023, 1023),
    CausalSoftmax(32, 2048, 2048),
    CausalSoftmax(8, 8192, 8192),
    CausalSoftmax(32, 128, 32768),
    CausalSoftmax(8, 128, 131072),
    WindowedSoftmax(8, 8192, 8192, window=1024),
    MaskedSoftmax(4, 32, 1023),
    MaskedSoftmax(2, 32, 2048),
    MaskedSoftmax(2, 32, 2048, softcap=50.0),
    MaskedSoftmax(2, 32, 2048, has_sinks=True),
    *(RMSNorm(rows, 4096) for rows in (1, 2560)),
    *(RMSNorm(2**26 // width, width) for width in NORM_WIDTHS),
    RMSNorm(34483, 290),
    *(AddRMSNorm(rows, 4096) for rows in (1, 2560, 16384)),
    AddRMSNorm(4096, 16384),
    *(
        RoPEAndCache(tokens, 32, 8, 128, *options)
        for options in [(), (True,), (True, True)]
        for tokens in (1, 64, 2048, 16384)
    ),
    *(QuantisedSwiGLU(tokens, 14336) for tokens in (1, 1024, 8192)),
    SwiGLUBackward(8192, 14336),
    RoPEBackward(16384, 32, 8, 128),
    CausalSoftmaxBackward(32, 2048, 2048),
    MaskedSoftmaxBackward(2, 32, 2048),
    MaskedSoftmaxBackward(2, 32, 2048, softcap=50.0),
    *(RMSNormBackward(rows, 4096) for rows in (2560, 4096)),
    *(RMSNormBackward(2**26 // width, width) for width in NORM_WIDTHS),
    RMSNormBackward(16384, 4096, adds=True),
]
HOST_ROWS: list[Workload] = [
    SwiGLU(1, 14336),
    CausalSoftmax(32, 1, 128),
    RoPE(1, 32, 8, 128),
    RMSNorm(1, 4096),
    RoPEAndCache(1, 32, 8, 128, is_normed=True),
]
CPU_ROWS: list[Workload] = [
    *(SwiGLU(tokens, 14336) for tokens in (1, 1024)),
    *(RoPE(tokens, 32, 8, 128) for tokens in (1, 2048)),
    CausalSoftmax(32, 1, 4096),
    CausalSoftmax(32, 1024, 1024),
    MaskedSoftmax(1, 32, 1024),
    GeGLU(1024, 14336),
    *(RMSNorm(rows, 4096) for rows in (1, 4096)),
    RMSNormBackward(4096, 4096),
    RoPEAndCache(2048, 32, 8, 128, is_normed=True),
    QuantisedSwiGLU(1024, 14336),
]
LAYOUT_ROWS: list[Workload] = [
    PackedSwiGLU(4096, 14336),
    PackedSwiGLU(4096, 14335),
    ClampedSwiGLU(4096, 2880),
    SwiGLUBackward(4096, 14336),
    *(RoPE(8192, *heads) for heads in [(32, 8, 128), (64, 8, 128), (32, 32, 80), (16, 8, 256)]),
    *(ProjectedRoPE(8192, 32, 8, 128, algo, rotary_dim) for algo in RoPEAlgo for rotary_dim in (128, 32)),
    CausalSoftmax(32, 2048, 2048),
    CausalSoftmax(64, 777, 777),
    CausalSoftmax(8, 64, 100_000),
    WindowedSoftmax(16, 2048, 2048, window=128),
    MaskedSoftmax(1, 32, 2048),
    MaskedSoftmax(1, 32, 2047, softcap=50.0),
    CausalSoftmaxBackward(64, 777, 777),
    *(kind(8192, width) for kind in (RMSNorm, RMSNormBackward) for width in (2880, 5120)),
    *(kind(8192, width) for kind in (SlicedRMSNorm, SlicedRMSNormBackward) for width in (2880, 5121)),
    SlicedGradientRMSNormBackward(8192, 5120),
    AddRMSNorm(8192, 5120),
    RoPEAndCache(8192, 32, 8, 128, is_normed=True),
    *(RoPEAndCache(8192, 32, 8, 129, is_normed) for is_normed in (False, True)),
    *(HeadMajorRoPEAndCache(8192, 32, 8, dim, is_normed=True) for dim in (128, 129)),
    *(PaddedRoPEAndCache(8192, 32, 8, 129, is_normed) for is_normed in (False, True)),
    *(
        RoPEAndCache(*sizes, True, True)
        for sizes in [(32768, 8, 1, 128), (32768, 14, 2, 64), (4096, 32, 32, 80)]
    ),
    QuantisedSwiGLU(4096, 11008),
]
