"""Times a whole Llama: stock, with Liger-Kernel, and patched. docs/performance.md explains the method."""

import argparse
import contextlib
import json
import statistics
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.models.llama import modeling_llama

import infini_ops
from report import Result, Rows, table_of

# The shape of Llama 3.2 1B.
CONFIG: dict[str, Any] = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "eos_token_id": None,
}
PROMPT, NEW_TOKENS, BATCH = 16, 32, (4, 2048)
ROUNDS = 9

Measure = Callable[[Any, torch.Tensor], dict[str, float]]


@contextlib.contextmanager
def stock(_model: Any) -> Iterator[None]:
    yield


@contextlib.contextmanager
def patched(model: Any) -> Iterator[None]:
    infini_ops.patch(model)
    yield
    infini_ops.unpatch(model)


@contextlib.contextmanager
def liger(model: Any, with_norm: bool = False) -> Iterator[None]:
    """The parts that Liger's own patch puts in, put in so that they can be taken out again."""
    from liger_kernel.transformers import LigerSwiGLUMLP, liger_rotary_pos_emb
    from liger_kernel.transformers.functional import liger_rms_norm

    def norm(self: Any, x: torch.Tensor) -> Any:
        return liger_rms_norm(x, self.weight, self.variance_epsilon)

    forwards = {
        modeling_llama.LlamaMLP: LigerSwiGLUMLP.forward,
        modeling_llama.LlamaRMSNorm: with_norm and norm,
    }
    with contextlib.ExitStack() as undo:
        undo.enter_context(mock.patch.object(modeling_llama, "apply_rotary_pos_emb", liger_rotary_pos_emb))
        for module in model.modules():
            if forward := forwards.get(type(module)):
                undo.enter_context(mock.patch.object(module, "forward", types.MethodType(forward, module)))
        yield


@dataclass(frozen=True)
class Variant:
    name: str
    attention: str
    change: Callable[[Any], contextlib.AbstractContextManager[None]]

    @contextlib.contextmanager
    def applied_to(self, model: Any) -> Iterator[None]:
        model.set_attn_implementation(self.attention)
        with self.change(model):
            yield


def variants(with_liger: bool) -> list[Variant]:
    peers = [
        Variant("Liger RoPE + SwiGLU", "sdpa", liger),
        Variant("Liger RoPE + SwiGLU + RMSNorm", "sdpa", lambda model: liger(model, with_norm=True)),
    ]
    return [
        Variant("stock, SDPA", "sdpa", stock),
        *(peers if with_liger else []),
        Variant("patched, SDPA", "sdpa", patched),
        Variant("stock, eager attention", "eager", stock),
        Variant("patched, eager attention", "eager", patched),
    ]


def milliseconds(step: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    step()
    synchronize()
    return (time.perf_counter() - start) * 1000


def measure_batch(stack: Any, ids: torch.Tensor) -> dict[str, float]:
    @torch.no_grad()
    def prefill() -> None:
        stack(ids, use_cache=False)

    def train() -> None:
        stack(ids, use_cache=False).last_hidden_state.float().square().mean().backward()
        stack.zero_grad()

    return {"Prefill, ms": milliseconds(prefill, ids.device), "Train, ms": milliseconds(train, ids.device)}


def measure(model: Any, ids: torch.Tensor) -> dict[str, float]:
    def decode() -> None:
        prompt = ids[:1, :PROMPT]
        model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, do_sample=False
        )

    if ids.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    row = {
        "Decode, ms/token": milliseconds(decode, ids.device) / NEW_TOKENS,
        **measure_batch(model.model, ids),
    }
    return row | {"Train peak, GiB": torch.cuda.max_memory_allocated() / 2**30} if ids.is_cuda else row


def compare(model: Any, contenders: list[Variant], rounds: int, measure: Measure = measure) -> Rows:
    """The variants take turns, so that a drift of the clocks or of the host's load falls on all alike."""
    ids = torch.randint(model.config.vocab_size, BATCH, device=model.device)
    samples: dict[str, list[dict[str, float]]] = {variant.name: [] for variant in contenders}
    for _ in range(1 + rounds):  # the first warms up
        for variant in contenders:
            with variant.applied_to(model):
                samples[variant.name].append(measure(model, ids))
    return {
        name: {column: statistics.median(row[column] for row in rows[1:]) for column in rows[0]}
        for name, rows in samples.items()
    }


def random_llama(**changes: Any) -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(LlamaConfig(**CONFIG | changes), dtype=torch.bfloat16)


def result_of(title: str, rows: Rows) -> Result:
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    title = f"{title}: bfloat16, {torch.cuda.get_device_name()}, {versions}"
    return Result(title=title, heading="Model", baseline=None, rows=rows)


def measure_table(
    with_liger: bool = True, attention: list[str] | None = None, rounds: int = ROUNDS
) -> Result:
    """By default with eager attention only where the GPU has room for it."""
    torch.cuda.empty_cache()
    attention = attention or ["sdpa", *["eager"] * (torch.cuda.mem_get_info()[0] > 72 * 2**30)]
    contenders = [
        v for v in variants(with_liger and bool(find_spec("liger_kernel"))) if v.attention in attention
    ]
    return result_of("Whole model", compare(random_llama(), contenders, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attention", nargs="+", choices=["sdpa", "eager"])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU, with 75 GiB of memory for eager attention and 20 without")

    result = measure_table(attention=options.attention, rounds=options.rounds)
    print(f"\n{result['title']}\n\n{table_of(result)}")
    if options.json:
        options.json.write_text(json.dumps(result["rows"], indent=1))


if __name__ == "__main__":
    main()
