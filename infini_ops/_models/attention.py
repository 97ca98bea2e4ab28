"""Replacements for eager attention. A model calls one only while its attention implementation is "eager"."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._softmax import masked_softmax
from .replacement import Part, Replacement, sample

Attended = tuple[Tensor, Tensor]  # the output and the probabilities


def _addend(mask: Tensor | None, scores: Tensor) -> Tensor | None:
    if mask is None:
        return None
    if mask.dtype != scores.dtype:
        return mask.float()
    if mask.dtype != torch.float16:
        return mask
    # Added in float16, the lowest value swallows the scores, which makes a padded row uniform.
    return mask.float().masked_fill(mask == torch.finfo(mask.dtype).min, torch.finfo(torch.float32).min)


def _probabilities(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    scale: float,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    scores = _grouped_product(query, key.mT)
    return masked_softmax(scores, _addend(mask, scores), scale=scale, softcap=softcap, sinks=sinks)


def _grouped_product(per_query_head: Tensor, per_key_head: Tensor) -> Tensor:
    """The heads that share a key head are stacked as rows, so that keys and values need not be repeated."""
    batch, heads, seq, width = per_query_head.shape
    product = per_query_head.reshape(batch, per_key_head.shape[1], -1, width) @ per_key_head
    return product.view(batch, heads, seq, per_key_head.shape[-1])


def _mix(module: Any, probabilities: Tensor, value: Tensor, dropout: float) -> Attended:
    probabilities = F.dropout(probabilities, dropout, module.training)
    return _grouped_product(probabilities, value).transpose(1, 2).contiguous(), probabilities


def _uncapped(*, with_sinks: bool = False, in_float32: bool = False) -> Callable[..., Attended]:
    def attend(
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        scaling: float,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> Attended:
        if in_float32:
            query, key = query.float(), key.float()
        sinks = module.sinks if with_sinks else None
        probabilities = _probabilities(query, key, attention_mask, scaling, sinks=sinks)
        return _mix(module, probabilities.to(value.dtype) if in_float32 else probabilities, value, dropout)

    return attend


def _capped(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> Attended:
    scale = module.head_dim**-0.5 if scaling is None else scaling
    return _mix(module, _probabilities(query, key, attention_mask, scale, softcap), value, dropout)


def _method_in_float32(
    self: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None = None
) -> Attended:
    probabilities = _probabilities(query.float(), key.float(), attention_mask, 1 / self.scale_attn)
    probabilities = self.attn_dropout(probabilities.to(value.dtype))
    return probabilities @ value, probabilities


def _try_method(function: Callable[..., Any], **options: Any) -> Any:
    module = SimpleNamespace(
        num_key_value_groups=1, training=False, sinks=sample(2), scale_attn=3.0, attn_dropout=torch.tanh
    )
    mask = torch.full((1, 1, 3, 5), torch.finfo(torch.float32).min, dtype=torch.float32).triu()
    return function(module, sample(1, 2, 3, 4) / 8, sample(1, 2, 5, 4), sample(1, 2, 5, 6), mask, **options)


def _try_function(function: Callable[..., Any]) -> Any:
    return _try_method(function, scaling=0.3, softcap=2.0, sliding_window=2)


PLAIN, CAPPED, WITH_SINKS, IN_FLOAT32 = (
    Replacement(Part.SOFTMAX, "eager_attention_forward", function, _try_function)
    for function in (_uncapped(), _capped, _uncapped(with_sinks=True), _uncapped(in_float32=True))
)
METHOD_IN_FLOAT32 = Replacement(Part.SOFTMAX, "_attn", _method_in_float32, _try_method)
