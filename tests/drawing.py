"""Valid calls of every operator, with all that may vary drawn by Hypothesis."""

import math
import os

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from example_calls import Example
from helpers import GUARD, additive_mask, extent_of, wide
from serving_calls import CacheCall

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (64, 32, 16, 8)]
_WIDTHS = st.one_of(
    st.integers(0, 70),
    st.integers(1, 40).map(lambda packs: 8 * packs),
    st.builds(lambda power, off: 2**power + off, st.integers(7, 12), st.integers(-1, 1)),
)


def property_test(examples):
    """Passes `data` to the test. The examples are seeded, and INFINI_OPS_EFFORT multiplies their number."""
    chosen = settings(
        max_examples=examples * int(os.environ.get("INFINI_OPS_EFFORT", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking takes minutes, and the examples are small
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(data=st.data())(test))


class Drawing:
    def __init__(self, data, device):
        self.draw, self.device = data.draw, device
        torch.manual_seed(self.integer(0, 2**32))
        self.dtype = self.one_of(*FLOATS)
        self.has_specials = False

    def integer(self, least, most):
        return self.draw(st.integers(least, most))

    def one_of(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def sometimes(self):
        return self.integer(0, 3) == 3

    def number(self, least, most, *usual):
        return self.draw(st.sampled_from(usual) | st.floats(least, most, width=32, allow_subnormal=False))

    def count(self):
        return self.one_of(1, 2, 3, 1, 2, 3, 4, 5, 7, 0)

    def counts(self, least, most):
        return [self.count() for _ in range(self.integer(least, most))]

    def width(self):
        return self.draw(_WIDTHS)

    def side_dtype(self):
        return self.one_of(self.dtype, torch.float32)

    def strides(self, shape, may_overlap):
        order = range(len(shape))[::-1]
        if self.one_of(False, True):
            order = self.draw(st.permutations(order))
        strides, next_stride = [0] * len(shape), self.one_of(1, 1, 1, 2, 3)
        for dim in order:
            strides[dim] = next_stride
            next_stride = next_stride * max(shape[dim], 1) + self.one_of(0, 0, 8, 1, 6)
        if may_overlap and shape and self.sometimes():
            strides[self.integer(0, len(shape) - 1)] = self.one_of(0, 0, 1)
        return strides

    def tensor(self, shape, dtype=None, fill=None, may_overlap=False):
        """A view of any layout into a buffer that fill(length) gives."""
        strides, offset = self.strides(shape, may_overlap), GUARD + self.one_of(0, 0, 1, 2, 4, 7)
        buffer = (fill or self.values)(offset + extent_of(shape, strides) + GUARD)
        return buffer.to(self.device, dtype or self.dtype).as_strided(shape, strides, offset)

    def input(self, shape, dtype=None, fill=None):
        return self.tensor(shape, dtype, fill, may_overlap=True)

    def moved(self, tensor):
        return self.tensor(tensor.shape, tensor.dtype).copy_(tensor)

    def values(self, length):
        values = wide(length, self.dtype if self.dtype == torch.float64 else torch.float32)
        if self.has_specials:
            for special in (math.nan, math.inf, -math.inf, 0.0, -0.0):
                values[torch.randint(length, (1 + length // 500,))] = special
        return values

    def call(self, name):
        if name.startswith("rope"):
            return self._rope(name)
        if name.endswith("softmax"):
            return self._softmax(name)
        return self._norm(name) if name.endswith("norm") else self._gated(name)

    def _rope(self, name):
        *batch, seq = tokens = self.counts(1, 2)
        pairs, passing = self.width() // 2, self.one_of(0, 0, 1, 8, 13)
        data = [self.input([*tokens, self.count(), 2 * pairs + passing]) for _ in name.split("_")]
        rows, pos_ids = self.one_of([seq], [1, seq], [*batch, seq]), None
        if not self.sometimes():
            length = self.integer(1, 20)
            pos_ids = self.input(rows, self.one_of(*INTEGERS), lambda count: torch.randint(length, (count,)))
            rows = [length]
        dtype = self.side_dtype()
        tables = [self.input([*rows, pairs], dtype, lambda count: wide(count).sin()) for _ in range(2)]
        rotary_dim = 2 * pairs if passing or self.sometimes() else None
        return Example(name, data, [pos_ids, *tables], {"algo": self.one_of(0, 1), "rotary_dim": rotary_dim})

    def _mask(self, shape):
        rank = self.one_of(len(shape), 2, 1, 0)
        shape = [self.one_of(size, size, 1) for size in shape[len(shape) - rank :]]
        if self.one_of(False, True):
            return self.input(
                shape, self.side_dtype(), lambda count: additive_mask(count, torch.float32, "cpu")
            )
        kept = self.one_of(0.7, 0.05)
        return self.input(shape, torch.bool, lambda count: torch.rand(count) < kept)

    def _softmax(self, name):
        is_causal, total = name == "causal_softmax", self.width()
        seq = self.one_of(self.count(), min(total, 40))
        shape = [*self.counts(0, 3 if total < 300 else 1), min(seq, total) if is_causal else seq, total]
        mask = self._mask(shape) if self.integer(0, 2) else None
        options = {"scale": self.number(-4, 4, 1.0, 0.125, 0.0)}
        if is_causal:
            options |= {"mask": mask, "window": self.integer(1, total + 2) if self.sometimes() else None}
        options["softcap"] = self.number(2**-6, 2**14, 50.0) if self.sometimes() else None
        has_sinks = len(shape) > 2 and self.sometimes()
        options["sinks"] = self.input(shape[-3:-2], self.side_dtype()) if has_sinks else None
        return Example(name, [self.input(shape)], [] if is_causal else [mask], options)

    def _gated_values(self, length):
        """Infinity times a tail is infinite or NaN, by the precision in which that tail rounds to 0."""
        values = self.values(length)
        return values.clamp(min=-4).where(values.isfinite(), values) if self.has_specials else values

    def _gated(self, name):
        shape = [*self.counts(0, 3), self.width()]
        if name.endswith("glu"):
            shape = self.counts(0, 6) if self.sometimes() else shape
            data = [self.input(shape, fill=self._gated_values) for _ in range(2)]
        else:
            data = [self.input([*shape[:-1], 2 * shape[-1]], fill=self._gated_values)]
        if name.startswith("ge"):
            return Example(name, data, [], {"approximate": self.one_of("none", "tanh")})
        if name.endswith("fp8") or self.one_of(True, False):
            return Example(name, data, [])
        limit = None if self.sometimes() else self.number(2**-4, 64, 7.0)
        options = {"alpha": self.number(-2, 2, 1.702), "limit": limit, "up_bias": self.number(-3, 3, 1.0)}
        return Example(name, data, [], options)

    def _norm_options(self):
        return {"eps": self.number(2**-40, 4, 1e-6), "weight_offset": self.number(-2, 2, 0.0, 1.0)}

    def _norm(self, name):
        shape = [*self.counts(0, 3), self.width()]
        data = [
            self.input(shape),
            *([self.input(shape, self.side_dtype())] if name.startswith("add") else []),
        ]
        return Example(name, data, [self.input(shape[-1:], self.side_dtype())], self._norm_options())

    def cache_call(self):
        rotary_dim = self.one_of(self.integer(0, 40), 32, 64, 128) * 2
        call = CacheCall(
            self.dtype,
            self.device,
            tokens=self.count(),
            heads=(self.count(), self.count()),
            dim=rotary_dim + self.one_of(0, 0, 1, 8),
            v_dim=self.one_of(None, None, self.integer(0, 70)),
            rotary_dim=rotary_dim,
            normed=self.one_of("", "qk", "q", "k"),
            float8=self.one_of("", "kv", "k", "v"),
        )
        call.slots[torch.rand(len(call.slots)) < 0.2] = self.one_of(-1, -(2**31))
        call.slots = call.slots.to(self.one_of(torch.int64, torch.int32))
        call.pos_ids = call.pos_ids.to(self.one_of(*INTEGERS))
        vars(call).update(self._norm_options(), algo=self.one_of(0, 1))
        for name, value in vars(call).items():
            if isinstance(value, torch.Tensor) and self.sometimes():
                setattr(call, name, self.moved(value))
        return call
