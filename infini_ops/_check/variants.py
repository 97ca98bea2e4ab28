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

Comparisons = Iterator[tuple[exact.Exact, Tensor]]
Random = Callable[..., Tensor]


@dataclass(frozen=True)
class Variant:
    operator: str
    details: str
    compare: Callable[[Random], Comparisons]  # forward and backward

    def error(self, dtype: torch.dtype, device: torch.device) -> float:
        """The worst, as a share of what is allowed."""

        def random(*shape: int) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=device).normal_(std=3)

        return max(
            float(expected.error_of(actual.detach()).max()) for expected, actual in self.compare(random)
        )


def _gated(name: str, options: dict[str, Any], offset: int, random: Random) -> Comparisons:
    """The offset decides how wide a pack may be."""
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


def _softmax(kind: str, packs: float, step: int, random: Random) -> Comparisons:
    """A row of that many 16-byte packs. A fraction leaves rows unaligned, with columns outside the packs."""
    width = math.ceil(packs * 16 / random().element_size())
    x, grad = (random(2, 2, width * step)[..., ::step] for _ in range(2))
    options_by_kind: dict[str, dict[str, Any]] = {
        "plain": {},
        "bool mask, window": {"mask": random(2, width) < 2, "window": width - 5},
        "mask, softcap, sinks": {
            "mask": random(2, width),
            "softcap": 2.0,
            "sinks": random(2).requires_grad_(),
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


def variants() -> Iterator[Variant]:
    gatings: list[tuple[str, dict[str, Any]]] = [
        ("swiglu", {}),
        ("swiglu", {"alpha": 1.702, "limit": 7.0, "up_bias": 1.0}),
        ("geglu", {}),
        ("geglu", {"approximate": "tanh"}),
    ]
    for (name, options), offset in itertools.product(gatings, [0, 4, 2, 1]):
        yield Variant(name, f"{options}, offset {offset}", functools.partial(_gated, name, options, offset))

    for dim, algo, wide_tables in itertools.product(
        [48, 36, 18, 9, 9000], infini_ops.RoPEAlgo, [False, True]
    ):
        details = f"{dim} channels, {algo.name}" + ", float32 tables" * wide_tables
        yield Variant("rope", details, functools.partial(_rope, dim, algo, wide_tables))

    # Part of a wave, half of one and a whole one; 1 to 8 packs a thread; a cluster; a loop; and with strides.
    lengths = [3.3, 8, 24.3, 32, 50.3, 70.3, 256, 300.3, 600.3, 1200.3, 2400.3, 4800.3, 34_000.3]
    shapes = [(packs, 1) for packs in lengths] + [(5, 2), (4800, 2)]
    kinds = ["plain", "bool mask, window", "mask, softcap, sinks", "float32 mask"]
    for kind, (packs, step) in itertools.product(kinds, shapes):
        details = f"{kind}, {packs} packs, stride {step}"
        yield Variant("softmax", details, functools.partial(_softmax, kind, packs, step))
