"""A call of rope_and_cache_, and the check of all that it writes and does not write."""

import inspect

import torch

import infini_ops
from helpers import assert_accurate, bits, strided, tables, whole_buffer, wide
from infini_ops._check import exact

FLOAT8 = torch.float8_e4m3fn
PAGES, PAGE, TABLE = 5, 4, 30


class CacheCall:
    """Its attributes are the arguments. `normed` and `float8` say which of q, k and v are so."""

    def __init__(
        self,
        dtype=torch.float32,
        device="cpu",
        *,
        tokens=7,
        heads=(5, 3),
        dim=32,
        v_dim=None,
        rotary_dim=None,
        normed="",
        float8="",
        pages=PAGES,
    ):
        (q_heads, kv_heads), v_dim = heads, dim if v_dim is None else v_dim
        rotary_dim = dim - 1 if rotary_dim is None and dim % 2 else rotary_dim
        shapes = [(q_heads, dim), (kv_heads, dim), (kv_heads, v_dim)]
        widths = [count * width for count, width in shapes]
        parts = strided((tokens, sum(widths)), None, dtype, device).split(widths, dim=1)
        self.q, self.k, self.v = (part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True))
        self.pos_ids = torch.randint(TABLE, (tokens,), device=device)
        self.sin_table, self.cos_table = tables(
            TABLE, (dim if rotary_dim is None else rotary_dim) // 2, dtype=dtype, device=device
        )
        self.k_cache, self.v_cache = (
            self.cache((pages, PAGE, kv_heads, width), FLOAT8 if name in float8 else dtype)
            for name, width in [("k", dim), ("v", v_dim)]
        )
        self.slots = torch.randperm(pages * PAGE, device=device)[:tokens]
        self.algo, self.rotary_dim = 1, rotary_dim
        self.q_weight, self.k_weight = (wide(dim, dtype, device) if name in normed else None for name in "qk")
        self.eps, self.weight_offset = 0.01, 0.0
        self.k_scale, self.v_scale = (
            torch.tensor(scale, device=device) if name in float8 else None
            for name, scale in [("k", 0.1), ("v", 0.03)]
        )

    def cache(self, shape, dtype, strides=None, offset=0):
        view = strided(shape, strides, self.q.dtype, self.q.device, offset)
        return whole_buffer(view).to(dtype).as_strided(shape, view.stride(), view.storage_offset())

    @property
    def arguments(self):
        return [getattr(self, name) for name in inspect.signature(infini_ops.rope_and_cache_).parameters]

    @property
    def written(self):
        return [self.q, self.k, self.k_cache, self.v_cache]

    def run(self):
        return infini_ops.rope_and_cache_(**vars(self))

    def check(self, run=None, lost=()):
        """`lost` are the tokens with a bad position or slot."""
        is_real, capacity = self.slots >= 0, self.k_cache.shape[0] * self.k_cache.shape[1]
        positions = None if self.pos_ids is None else self.pos_ids.long().clamp(0, TABLE - 1)
        angles = positions, self.sin_table, self.cos_table, self.algo, self.rotary_dim
        options = {"eps": self.eps, "weight_offset": self.weight_offset}
        expected = [
            exact.norm_and_rope(x[None], weight, *angles, **options)
            for x, weight in [(self.q, self.q_weight), (self.k, self.k_weight)]
        ]
        before = {t.untyped_storage().data_ptr(): whole_buffer(t).clone() for t in self.written}

        def old(t):
            return before[t.untyped_storage().data_ptr()].as_strided(t.shape, t.stride(), t.storage_offset())

        (run or self.run)()

        for x, right in zip((self.q, self.k), expected, strict=True):
            right.value[0, list(lost), :, : self.rotary_dim] = torch.nan
            assert_accurate(x[is_real], exact.Exact(right.value[0, is_real], right.terms[0, is_real]))
            old(x)[is_real] = x[is_real]
        has_slot = is_real & (self.slots < capacity)
        slots, page = self.slots[has_slot].long(), self.k_cache.shape[1]
        for cache, x, scale in [(self.k_cache, self.k, self.k_scale), (self.v_cache, self.v, self.v_scale)]:
            if cache.dtype == FLOAT8:
                x = (
                    (x.to(torch.promote_types(x.dtype, torch.float32)) / (1 if scale is None else scale))
                    .clamp(-448, 448)
                    .to(FLOAT8)
                )
            bits(old(cache))[slots // page, slots % page] = bits(x)[has_slot]
        for t in self.written:
            torch.testing.assert_close(
                whole_buffer(t).double(),
                before[t.untyped_storage().data_ptr()].double(),
                rtol=0,
                atol=0,
                equal_nan=True,
            )
