"""From a fused QKV projection to rotated q and k and a written paged cache."""

from torch import Tensor

from ._cache_tracing import register_cache_tracing
from ._errors import require_numbers, value_error
from ._operator import entry
from ._rope import RoPEAlgo

register_cache_tracing()

_rope_and_cache = entry("rope_and_cache_")


def rope_and_cache_(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pos_ids: Tensor | None,
    sin_table: Tensor,
    cos_table: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    algo: RoPEAlgo | int = RoPEAlgo.GPT_NEOX,
    *,
    rotary_dim: int | None = None,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Normalises and rotates `q` and `k` in place, and stores `k` and `v` in paged caches, in one launch.

    It is for inference only. A slot past the caches is never written, and is reported as `rope` reports a
    position outside the tables.

    Args:
        q: `[tokens, heads, dim]`.
        k: `[tokens, kv_heads, dim]`.
        v: `[tokens, kv_heads, v_dim]`.
        pos_ids: As for `rope`, like `sin_table`, `cos_table`, `algo` and `rotary_dim`.
        k_cache: `[pages, page_size, kv_heads, dim]` with any strides, in the dtype of `q` or float8_e4m3fn.
        v_cache: Likewise, with `v_dim`.
        slots: `[tokens]`, int32 or int64, without repeats: `page * page_size + offset`. A token with a
            negative slot is padding, and is left alone.
        q_weight: `[dim]`. With it, each head of `q` first goes through `rms_norm`, with `eps` and
            `weight_offset`. `k_weight` does the same for `k`.
        k_scale: A 0-d float32 tensor; None means 1. A float8 cache stores `k / k_scale`, saturated, and no
            other cache takes a scale. `v_scale` does the same for `v`.
    """
    require_numbers("rope_and_cache_", "eps weight_offset", eps, weight_offset)
    for name, scale in ("k_scale", k_scale), ("v_scale", v_scale):
        if isinstance(scale, (int, float)):
            raise value_error("rope_and_cache_", f"{name} must be a 0-d tensor, got {type(scale).__name__}")
    norm, scales = (q_weight, k_weight, eps, weight_offset), (k_scale, v_scale)
    _rope_and_cache(
        q, k, v, pos_ids, sin_table, cos_table, k_cache, v_cache, slots, algo, rotary_dim, *norm, *scales
    )
