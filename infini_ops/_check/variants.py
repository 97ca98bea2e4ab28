"""Small calls that between them reach every kernel: each dtype, pack width and way of sharing out a row."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import infini_ops

from . import exact
from .serving import HeadMajorRoPEAndCache, PaddedRoPEAndCache, RoPEAndCache
from .workloads import random_tensor

Comparisons = Iterator[tuple[exact.Exact, Tensor]]
Random = Callable[..., Tensor]


@dataclass(frozen=True)
class Variant:
    operator: str
    details: str
    compare: Callable[[Random], Comparisons]  # forward, and any backward

    def error(self, dtype: torch.dtype, device: torch.device) -> float:
        """The worst, as a share of what is allowed."""
        random = functools.partial(random_tensor, dtype=dtype, device=device)
        return max(
            float(expected.error_of(actual.detach()).max()) for expected, actual in self.compare(random)
        )


def _gated(name: str, options: dict[str, Any], offset: int | None, random: Random) -> Comparisons:
    """The offset decides how wide a pack may be. Without one, gate and up are interleaved."""
    if offset is None:
        gate, up = random(1003, 2).requires_grad_().unbind(1)
    else:
        up, gate = (random(1000 + offset)[offset:].requires_grad_() for _ in range(2))
    y = getattr(infini_ops, name)(up, gate, **options)
    grad = random(*y.shape)
    gradients, (up, gate) = torch.autograd.grad(y, (up, gate), grad), (up.detach(), gate.detach())
    yield getattr(exact, name)(up, gate, **options), y
    yield from zip(getattr(exact, f"{name}_backward")(grad, up, gate, **options), gradients, strict=True)


def _rope(dim: int, algo: int, wide_tables: bool, random: Random) -> Comparisons:
    """The number of pairs decides how wide a pack may be. A third of each head passes through."""
    q, k = (random(2, 3, heads, dim).requires_grad_() for heads in (3, 2))
    angles = random(7, dim // 3).float() if wide_tables else random(7, dim // 3)
    positions, sin, cos = torch.randint(7, (2, 3), device=q.device), angles.sin(), angles.cos()
    results = infini_ops.rope_qk(q, k, positions, sin, cos, algo, rotary_dim=dim // 3 * 2)
    grads = [random(*y.shape) for y in results]
    for inputs, sign, outputs in [
        ((q, k), 1, results),
        (grads, -1, torch.autograd.grad(results, (q, k), grads)),
    ]:
        for x, y in zip(inputs, outputs, strict=True):
            yield exact.rope(x.detach(), positions, sign * sin, cos, algo, dim // 3 * 2), y


def _rows(packs: float, step: int, random: Random, copies: int = 1, batch: int = 2) -> Tensor:
    """Of that many 16-byte packs. A fraction leaves rows unaligned, with columns outside the packs."""
    width = math.ceil(packs * 16 / random().element_size())
    return random(batch, 2, copies * width * step)[..., ::step]


def _sliced(rows: Tensor) -> Tensor:
    """The same values, in rows that are aligned otherwise."""
    return torch.nn.functional.pad(rows, (1, 0))[..., 1:]


def _softmax(kind: str, packs: float, step: int, batch: int, random: Random) -> Comparisons:
    x, grad = (_rows(packs, step, random, batch=batch) for _ in range(2))
    width = x.shape[-1]
    options_by_kind: dict[str, dict[str, Any]] = {
        "plain": {},
        "bool mask, window": {"mask": random(2, width) < 2, "window": width - 5},
        "mask, softcap, sinks": {
            "mask": random(2, width),
            "softcap": 2.0,
            "sinks": random(batch).requires_grad_(),
        },
        "float32 mask": {"mask": random(width).float()},
    }
    options = options_by_kind[kind]
    learning = [x.requires_grad_(), *([options["sinks"]] if "sinks" in options else [])]
    y = infini_ops.causal_softmax(x, scale=0.3, **options)
    grad_x, *grad_sinks = torch.autograd.grad(y, learning, grad)
    with torch.no_grad():
        forward = exact.causal_softmax(x, 0.3, **options)
        comparisons = [
            (forward, y),
            (exact.masked_softmax_backward(grad, y, x, 0.3, options.get("softcap")), grad_x),
        ]
        comparisons += [(exact.sinks_gradient(grad, y, forward), actual) for actual in grad_sinks]
    yield from comparisons


def _norm(kind: str, packs: float, step: int, batch: int, random: Random) -> Comparisons:
    x, grad, residual, grad_sum = (_rows(packs, step, random, batch=batch) for _ in range(4))
    weight = random(x.shape[-1]).float() if "float32 weight" in kind else random(x.shape[-1])
    if "strided weight" in kind:
        weight = weight.repeat(2)[::2]
    if "sliced x" in kind:
        x = _sliced(x)
    if "float32 residual" in kind:
        residual, grad_sum = residual.float(), grad_sum.float()
    if "sliced gradient" in kind:
        grad, grad_sum = _sliced(grad), _sliced(grad_sum)
    learning = [tensor.detach().requires_grad_() for tensor in (x, residual, weight)]
    if "residual" in kind:
        results = infini_ops.add_rms_norm(learning[0], learning[1], learning[2])
        yield from zip(exact.add_rms_norm(x, residual, weight), results, strict=True)
        of_x, of_weight = exact.rms_norm_backward(grad, results[1].detach(), weight, grad_sum)
        yield from zip(
            (of_x, of_x, of_weight), torch.autograd.grad(results, learning, (grad, grad_sum)), strict=True
        )
    else:
        y = infini_ops.rms_norm(learning[0], learning[2])
        yield exact.rms_norm(x, weight), y
        yield from zip(
            exact.rms_norm_backward(grad, x, weight), torch.autograd.grad(y, learning[::2], grad), strict=True
        )


def _rope_and_cache(workload: RoPEAndCache, random: Random) -> Comparisons:
    like = random()
    inputs = workload.inputs(like.dtype, like.device)
    yield from zip(workload.expected(*inputs), workload.ours(*inputs), strict=True)


def _quantised(packs: float, step: int, batch: int, random: Random) -> Comparisons:
    gate_up = _rows(packs, step, random, copies=2, batch=batch)
    yield from zip(exact.silu_and_mul_fp8(gate_up), infini_ops.silu_and_mul_fp8(gate_up), strict=True)


def variants() -> Iterator[Variant]:
    gatings: list[tuple[str, dict[str, Any]]] = [
        ("swiglu", {}),
        ("swiglu", {"alpha": 1.702, "limit": 7.0, "up_bias": 1.0}),
        ("geglu", {}),
        ("geglu", {"approximate": "tanh"}),
    ]
    for (name, options), offset in itertools.product(gatings, [0, 4, 2, 1, None]):
        details = f"{options}, " + ("interleaved" if offset is None else f"offset {offset}")
        yield Variant(name, details, functools.partial(_gated, name, options, offset))

    for dim, algo, wide_tables in itertools.product(
        [48, 36, 18, 9, 9000], infini_ops.RoPEAlgo, [False, True]
    ):
        details = f"{dim} channels, {algo.name}" + ", float32 tables" * wide_tables
        yield Variant("rope", details, functools.partial(_rope, dim, algo, wide_tables))

    # Pairs; two edges; part of a wave, half of one and a whole one; 1 to 8 packs a thread; a cluster;
    # strides; a loop.
    lengths = [3.3, 8, 12.3, 24.3, 32, 50.3, 70.3, 256, 300.3, 600.3, 1200.3, 2400.3, 4800.3]
    batches = [(packs, 1, 2) for packs in lengths] + [(5, 2, 2), (4800, 2, 2), (66_000.3, 1, 1)]
    kinds = ["plain", "bool mask, window", "mask, softcap, sinks", "float32 mask"]
    cases = [(kind, *sizes) for kind in kinds for sizes in batches]
    # More packs a thread than usual, which takes very long rows or enough of them to fill a GPU.
    cases += [("plain", 34_000.3, 1, 1), ("plain", 2100.3, 1, 150), ("float32 mask", 65.3, 1, 3000)]
    for kind, packs, step, batch in cases:
        details = f"{kind}, {2 * batch} rows of {packs} packs, stride {step}"
        yield Variant("softmax", details, functools.partial(_softmax, kind, packs, step, batch))

    shapes = [(packs, 1) for packs in [3.3, 8, 12.3, 70.3, 200, 400, 800, 1600, 3200, 33_000]] + [(1200, 2)]
    kinds = ["plain", "float32 weight", "residual", "float32 residual"]
    cases = [(kind, packs, step, 2) for kind in kinds for packs, step in shapes]
    cases += [("residual, float32 weight", 70.3, 1, 2), ("float32 weight", 200.3, 1, 2)]
    # Rows with edges have kernels of their own, and so have slices. A strided weight keeps short rows from
    # the flat kernel.
    for dense, how in itertools.product(["plain", "residual", "float32 residual"], ["", ", sliced x"]):
        kind = dense + how
        cases += [(f"{kind}, strided weight", packs, 1, 2) for packs in [3.3, 12.3]]
        cases += [(kind, packs + 0.3, 1, 2) for packs in [300, 600, 1200, 3200, 33_000]]
        cases += [(kind, 700.3, 1, 150), (kind, 2100.3, 1, 70)]  # enough rows for more packs a thread
    cases += [("plain, sliced x", 200, 1, 2)]
    for kind in ["plain", "plain, sliced x", "residual", "float32 residual"]:
        cases += [(f"{kind}, sliced gradient", packs, 1, 2) for packs in [12.3, 70.3, 200]]
    # Enough rows that the teams, blocks and clusters each take several. 256 packs fill the
    # blocks of the formula's torch.sum, whose idle threads would read unwritten scratch under initcheck.
    cases += [
        ("plain", 8, 1, 18_000),
        ("plain", 2100, 1, 65),
        ("plain", 2100.3, 1, 70),
        ("residual", 70.3, 1, 600),
    ]
    cases += [(kind, 256, 1, 600) for kind in kinds if "residual" in kind]
    for kind, packs, step, batch in cases:
        details = f"{kind}, {2 * batch} rows of {packs} packs, stride {step}"
        yield Variant("rms_norm", details, functools.partial(_norm, kind, packs, step, batch))

    # Where gate and up are aligned differently, each launch shape has a kernel of its own.
    batches = [(packs, step, 2) for packs, step in shapes]
    batches += [(packs + 0.3, 1, 2) for packs in [800, 1600, 33_000]]
    batches += [(72.3, 1, 1600)]  # enough rows for three packs a thread
    for packs, step, batch in batches:
        details = f"{2 * batch} rows of {packs} packs, stride {step}"
        yield Variant("silu_and_mul_fp8", details, functools.partial(_quantised, packs, step, batch))

    # Chunks of full packs; staged packs of 8, 4 and 2 elements; the flat kernel; single elements.
    dims = [96, 120, 100, 150, 75, 514]
    layouts = [(RoPEAndCache, 5, dim, kv_heads) for dim in dims for kv_heads in [1, 2]]
    layouts += [(HeadMajorRoPEAndCache, 5, 75, 3)]
    layouts += [(PaddedRoPEAndCache, 1600, 75, 3)]  # enough tokens for the flat kernel to cross gaps
    for (layout, tokens, dim, kv_heads), algo, is_float8 in itertools.product(
        layouts, infini_ops.RoPEAlgo, [False, True]
    ):
        workload = layout(tokens, 3, kv_heads, dim, True, is_float8, algo)
        details = f"{workload.name.partition(' ')[2]}, {algo.name}"
        yield Variant("rope_and_cache_", details, functools.partial(_rope_and_cache, workload))
