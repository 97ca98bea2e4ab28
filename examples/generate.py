"""Greedy text generation with a Llama decoder written on infini_ops.

transformers only loads the weights and the tokenizer. On a GPU, the decode step is a CUDA graph.

    python examples/generate.py "Why is the sky blue?"
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TextStreamer

import infini_ops

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fuse(*projections: torch.nn.Linear) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one projection whose output is theirs side by side."""
    bias = None if projections[0].bias is None else torch.cat([p.bias for p in projections])
    return torch.cat([p.weight for p in projections]), bias


def add_and_norm(x: Tensor, residual: Tensor, norm: Any) -> Tensor:
    """Adds x to the residual stream, and returns the normed stream in place of x."""
    return infini_ops.add_rms_norm(x, residual, norm.weight, norm.variance_epsilon, out=(x, residual))[0]


class Layer:
    def __init__(self, source: Any, capacity: int, sin: Tensor, cos: Tensor) -> None:
        attention, mlp, config = source.self_attn, source.mlp, source.self_attn.config
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.head_dim, self.sin, self.cos = attention.head_dim, sin, cos
        self.attention_norm, self.mlp_norm = source.input_layernorm, source.post_attention_layernorm
        self.qkv, self.project = fuse(attention.q_proj, attention.k_proj, attention.v_proj), attention.o_proj
        self.gate_up, self.down = fuse(mlp.gate_proj, mlp.up_proj), mlp.down_proj
        self.keys, self.values = self.qkv[0].new_zeros(2, self.heads[1], capacity, self.head_dim)

    def attend(self, x: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        seq, capacity = visible.shape
        q, k, v = F.linear(x, *self.qkv).view(seq, -1, self.head_dim).split(self.heads, dim=1)
        # Each cache is a single page, so a token's slot is its position.
        k_cache, v_cache = (cache.transpose(0, 1)[None] for cache in (self.keys, self.values))
        infini_ops.rope_and_cache_(q, k, v, positions, self.sin, self.cos, k_cache, v_cache, slots=positions)

        # Query heads are grouped by the KV head that they share: [kv_heads, group * seq, head_dim].
        grouped = q.transpose(0, 1).reshape(len(self.keys), -1, self.head_dim)
        scores = grouped @ self.keys.mT
        by_head = scores.view(-1, seq, capacity)
        infini_ops.masked_softmax(by_head, visible, scale=self.head_dim**-0.5, out=by_head)
        mixed: Tensor = (scores @ self.values).view(-1, seq, self.head_dim)
        return mixed.transpose(0, 1).flatten(1)

    def __call__(self, x: Tensor, residual: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        """Takes and returns what has yet to be added to the residual stream."""
        x = self.project(self.attend(add_and_norm(x, residual, self.attention_norm), positions, visible))
        gate_up = F.linear(add_and_norm(x, residual, self.mlp_norm), *self.gate_up)
        update: Tensor = self.down(infini_ops.silu_and_mul(gate_up))
        return update


class Decoder:
    """Runs a LlamaForCausalLM's weights on one sequence of up to `capacity` tokens.

    Attention spans the whole cache, under a mask, so that every decode step has the same shapes.
    """

    def __init__(self, model: Any, capacity: int) -> None:
        self.embed, self.norm, self.head = model.model.embed_tokens, model.model.norm, model.lm_head
        self.columns = torch.arange(capacity, device=model.device)

        # The model's own tables cover its RoPE scaling. They hold each angle twice.
        tables = model.model.rotary_emb(self.columns.float(), self.columns[None])
        cos, sin = (table[0].chunk(2, dim=-1)[0] for table in tables)
        self.layers = [Layer(layer, capacity, sin, cos) for layer in model.model.layers]

    def next_token(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x, visible = self.embed(tokens), self.columns <= positions[:, None]
        residual = torch.zeros_like(x)
        for layer in self.layers:
            x = layer(x, residual, positions, visible)
        logits: Tensor = self.head(add_and_norm(x[-1:], residual[-1:], self.norm))
        return logits.argmax(-1)


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    """Records the step's launches without running them. A replay then costs the host one launch in all."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        step()
    return graph.replay


@torch.no_grad()
def generate(model: Any, prompt: list[int], max_new_tokens: int) -> Iterator[int]:
    decoder = Decoder(model, capacity=len(prompt) + max_new_tokens)
    stop = model.generation_config.eos_token_id
    stop_tokens = stop if isinstance(stop, list) else [stop]
    token = decoder.next_token(torch.tensor(prompt, device=model.device), decoder.columns[: len(prompt)])
    position = torch.tensor([len(prompt)], device=model.device)

    def advance() -> None:
        token.copy_(decoder.next_token(token, position))
        position.add_(1)

    with torch.cuda.device_of(token):
        step = as_graph(advance) if token.is_cuda else advance
    for count in range(1, max_new_tokens + 1):
        yield (latest := int(token))
        if latest in stop_tokens or count == max_new_tokens:
            break
        step()


def encode(tokenizer: Any, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return list(tokenizer(text)["input_ids"])
    chat = [{"role": "user", "content": text}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def main() -> None:
    has_gpu = torch.cuda.is_available() and infini_ops.build_info()["gpu_vendor"]
    parser = argparse.ArgumentParser(description="Greedy text generation with a Llama decoder on infini_ops.")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Llama model's name or folder")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--device", default="cuda" if has_gpu else "cpu")
    options = parser.parse_args()

    try:
        config = AutoConfig.from_pretrained(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    if config.model_type != "llama" or config.hidden_act != "silu":
        parser.error(f"{options.model} is a {config.model_type} model; this example runs Llama with SiLU")
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype))
    prompt = encode(tokenizer, options.prompt)
    if not prompt or options.max_new_tokens < 1:
        parser.error("the prompt and --max-new-tokens must each be at least one token")

    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    for token in generate(model.to(options.device), prompt, options.max_new_tokens):
        printer.put(torch.tensor([token]))
    printer.end()


if __name__ == "__main__":
    main()
