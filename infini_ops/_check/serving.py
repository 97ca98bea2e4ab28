"""Workloads for the operators that are for inference only."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import infini_ops

from . import exact
from .workloads import (
    PackedSwiGLU,
    Tensors,
    Workload,
    eager_rms_norm,
    eager_rope,
    random_tensor,
    random_weight,
)

FLOAT8 = torch.float8_e4m3fn


def saturated(values: Tensor) -> Tensor:
    return values.clamp(-exact.LARGEST_FLOAT8, exact.LARGEST_FLOAT8)


class QuantisedSwiGLU(PackedSwiGLU):
    @property
    def name(self) -> str:
        return f"silu_and_mul_fp8 {self.tokens}x{2 * self.width}"

    def bytes_moved(self, dtype: torch.dtype) -> int:
        return self.tokens * (self.width * (2 * dtype.itemsize + 1) + 4)

    def ours(self, *inputs: Tensor) -> Tensors:
        return infini_ops.silu_and_mul_fp8(*inputs)

    def eager(self, *inputs: Tensor) -> Tensors:
        y = super().eager(*inputs)[0].float()
        scales = y.abs().amax(-1, keepdim=True) / exact.LARGEST_FLOAT8
        return saturated(y / scales).to(FLOAT8), scales

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        return exact.silu_and_mul_fp8(*inputs)


@dataclass(frozen=True)
class RoPEAndCache(Workload):
    """Tokens go to slots in random order. The results are q, k and both caches."""

    tokens: int
    q_heads: int
    kv_heads: int
    dim: int
    is_normed: bool = False
    is_float8: bool = False
    algo: int = infini_ops.RoPEAlgo.GPT_NEOX  # the only one that `eager` knows

    PAGE = 16

    @property
    def name(self) -> str:
        options = " norm" * self.is_normed + " float8" * self.is_float8
        return f"rope_and_cache_ {self.tokens}x({self.q_heads}+{self.kv_heads})x{self.dim}{options}"

    @property
    def rotary_dim(self) -> int:
        return self.dim - self.dim % 2

    @property
    def elements_moved(self) -> int:
        return self.tokens * (2 * self.q_heads + 5 * self.kv_heads) * self.dim

    def bytes_moved(self, dtype: torch.dtype) -> int:
        saved = 2 * self.tokens * self.kv_heads * self.dim * (dtype.itemsize - 1)
        return super().bytes_moved(dtype) - saved * self.is_float8

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        qkv = random_tensor(
            self.tokens, self.q_heads + 2 * self.kv_heads, self.dim, dtype=dtype, device=device
        )
        sin, cos = infini_ops.rope_tables(self.tokens, self.rotary_dim, dtype=dtype, device=device)
        pages = -(-self.tokens // self.PAGE)
        shape, cache_dtype = (pages, self.PAGE, self.kv_heads, self.dim), FLOAT8 if self.is_float8 else dtype
        k_cache, v_cache = (torch.zeros(shape, dtype=cache_dtype, device=device) for _ in range(2))
        positions, slots = (
            torch.arange(self.tokens, device=device),
            torch.randperm(pages * self.PAGE, device=device),
        )
        scale = torch.full((), 0.05, dtype=torch.float32, device=device)
        return (
            qkv,
            positions,
            sin,
            cos,
            k_cache,
            v_cache,
            slots[: self.tokens],
            random_weight(self.dim, dtype, device),
            scale,
        )

    def split(self, qkv: Tensor) -> Tensors:
        return tuple(qkv.split([self.q_heads, self.kv_heads, self.kv_heads], dim=1))

    def ours(self, *inputs: Tensor) -> Tensors:
        qkv, positions, sin, cos, k_cache, v_cache, slots, weight, scale = inputs
        q, k, v = self.split(qkv)
        options: dict[str, Any] = {"q_weight": weight, "k_weight": weight} if self.is_normed else {}
        options |= {"k_scale": scale, "v_scale": scale} if self.is_float8 else {}
        infini_ops.rope_and_cache_(
            q,
            k,
            v,
            positions,
            sin,
            cos,
            k_cache,
            v_cache,
            slots,
            self.algo,
            rotary_dim=self.rotary_dim,
            **options,
        )
        return q, k, k_cache, v_cache

    def separate(self, *inputs: Tensor) -> Tensors:
        """With our other operators, and PyTorch's for the caches."""
        qkv, positions, sin, cos, *_, weight, _ = inputs
        q, k, v = self.split(qkv)
        for heads in (q, k) if self.is_normed else ():
            infini_ops.rms_norm(heads, weight, out=heads)
        infini_ops.rope_qk(q, k, positions, sin, cos, self.algo, rotary_dim=self.rotary_dim, out=(q, k))
        return q, k, *self.store(k, v, inputs)

    def eager(self, *inputs: Tensor) -> Tensors:
        qkv, positions, sin, cos, *_, weight, _ = inputs
        *heads, v = self.split(qkv)
        angles = [table[positions].repeat(1, 2) for table in (sin, cos)]

        def turned(x: Tensor) -> Tensor:
            y = eager_rope(x[..., : self.rotary_dim], *angles)
            return torch.cat((y, x[..., -1:]), dim=-1) if self.dim % 2 else y

        q, k = (turned(eager_rms_norm(x, weight) if self.is_normed else x) for x in heads)
        return q, k, *self.store(k, v, inputs)

    def store(self, k: Tensor, v: Tensor, inputs: Tensors) -> Tensors:
        *_, k_cache, v_cache, slots, _, scale = inputs
        for cache, x in ((k_cache, k), (v_cache, v)):
            self.put(cache, slots, saturated(x.float() / scale).to(FLOAT8) if self.is_float8 else x)
        return k_cache, v_cache

    def put(self, cache: Tensor, slots: Tensor, heads: Tensor) -> None:
        """With one index, which spares the peers a division."""
        cache.flatten(0, 1)[slots] = heads

    def expected(self, *inputs: Tensor) -> tuple[exact.Exact, ...]:
        qkv, positions, sin, cos, k_cache, _, slots, weight, scale = inputs
        *heads, v = self.split(qkv)
        angles = positions, sin, cos, self.algo, self.rotary_dim
        q, k = (exact.norm_and_rope(x, weight if self.is_normed else None, *angles) for x in heads)

        def cached(x: Tensor) -> Tensor:
            cache = torch.zeros_like(k_cache, dtype=torch.float64)
            self.put(cache, slots, saturated(x.double() / scale) if self.is_float8 else x.double())
            return cache

        return q, k, exact.Exact(cached(k.value), cached(torch.as_tensor(k.terms))), exact.Exact(cached(v))


class HeadMajorRoPEAndCache(RoPEAndCache):
    """A page holds its tokens head by head."""

    @property
    def name(self) -> str:
        return f"{super().name}, head-major"

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        return tuple(
            tensor.transpose(1, 2).contiguous().transpose(1, 2) if tensor.dim() == 4 else tensor
            for tensor in super().inputs(dtype, device)
        )

    def put(self, cache: Tensor, slots: Tensor, heads: Tensor) -> None:
        cache[slots // self.PAGE, slots % self.PAGE] = heads


class PaddedRoPEAndCache(RoPEAndCache):
    """The projection has a gap after each head."""

    GAP = 2

    @property
    def name(self) -> str:
        return f"{super().name}, of {self.dim + self.GAP} channels"

    def inputs(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        qkv, *rest = super().inputs(dtype, device)
        return torch.nn.functional.pad(qkv, (0, self.GAP)), *rest

    def split(self, qkv: Tensor) -> Tensors:
        return super().split(qkv[..., : self.dim])
