"""Times a Llama under torch.compile, stock and patched."""

from typing import Any

import torch
from transformers import StaticCache

import models
from report import Result, Rows

LAYERS = 4  # all are alike, and each adds to the time to compile
CACHE_LENGTH = 256


def compare(model: Any, rounds: int, backend: str = "inductor") -> Rows:
    """Guards notice the patch, so one compiled module serves both variants."""
    torch.compiler.reset()
    options: dict[str, Any] = {"backend": backend, "fullgraph": True, "dynamic": False}
    stack = torch.compile(model.model, **options)
    step = torch.compile(model.model, mode="reduce-overhead" if backend == "inductor" else None, **options)
    cache = StaticCache(model.config, max_cache_len=CACHE_LENGTH)
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with torch.no_grad():
        model.model(token, past_key_values=cache)  # which allocates it

    @torch.no_grad()
    def decode() -> None:
        cache.reset()
        for _ in range(models.NEW_TOKENS):
            torch.compiler.cudagraph_mark_step_begin()
            step(token, past_key_values=cache)

    def measure(_model: Any, ids: torch.Tensor) -> dict[str, float]:
        decoding = models.milliseconds(decode, ids.device) * 1000 / models.NEW_TOKENS
        return {"Decode, us/token": decoding, **models.measure_batch(stack, ids)}

    return models.compare(
        model, [v for v in models.variants(False) if v.attention == "sdpa"], rounds, measure
    )


def measure_table() -> Result:
    rows = compare(models.random_llama(num_hidden_layers=LAYERS), rounds=5 * models.ROUNDS)
    return models.result_of(f"Compiled model of {LAYERS} layers", rows)
