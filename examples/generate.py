"""Greedy text generation with a Llama decoder written on infini_ops.

transformers only loads the weights and the tokenizer.

    python examples/generate.py "Why is the sky blue?"
"""

import argparse
from collections.abc import Iterator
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


class Layer:
    def __init__(self, source: Any, capacity: int) -> None:
        attention, mlp, config = source.self_attn, source.mlp, source.self_attn.config
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.head_dim = attention.head_dim
        self.attention_norm, self.mlp_norm = source.input_layernorm, source.post_attention_layernorm
        self.qkv, self.project = fuse(attention.q_proj, attention.k_proj, attention.v_proj), attention.o_proj
        self.gate_up, self.down = fuse(mlp.gate_proj, mlp.up_proj), mlp.down_proj
        self.keys, self.values = self.qkv[0].new_empty(2, self.heads[1], capacity, self.head_dim)

    def attend(self, x: Tensor, start: int, positions: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
        seq, end = len(x), start + len(x)
        q, k, v = F.linear(x, *self.qkv).view(seq, -1, self.head_dim).split(self.heads, dim=1)
        infini_ops.rope_qk(q, k, positions, sin, cos, out=(q, k))
        self.keys[:, start:end] = k.transpose(0, 1)
        self.values[:, start:end] = v.transpose(0, 1)

        # Query heads are grouped by the KV head that they share: [kv_heads, group * seq, head_dim].
        grouped = q.transpose(0, 1).reshape(len(self.keys), -1, self.head_dim)
        scores = grouped @ self.keys[:, :end].mT
        by_head = scores.view(-1, seq, end)
        infini_ops.causal_softmax(by_head, scale=self.head_dim**-0.5, out=by_head)
        mixed: Tensor = (scores @ self.values[:, :end]).view(-1, seq, self.head_dim)
        return mixed.transpose(0, 1).flatten(1)

    def __call__(self, x: Tensor, start: int, positions: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
        x += self.project(self.attend(self.attention_norm(x), start, positions, sin, cos))
        x += self.down(infini_ops.silu_and_mul(F.linear(self.mlp_norm(x), *self.gate_up)))
        return x


class Decoder:
    """Runs a LlamaForCausalLM's weights on one sequence of up to `capacity` tokens."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.embed, self.norm, self.head = model.model.embed_tokens, model.model.norm, model.lm_head
        self.layers = [Layer(layer, capacity) for layer in model.model.layers]
        self.positions = torch.arange(capacity, device=model.device)
        self.length = 0

        # The model's own tables cover its RoPE scaling. They hold each angle twice.
        cos, sin = model.model.rotary_emb(self.positions.float(), self.positions[None])
        self.sin, self.cos = sin[0].chunk(2, dim=-1)[0], cos[0].chunk(2, dim=-1)[0]

    def next_logits(self, tokens: Tensor) -> Tensor:
        start, self.length = self.length, self.length + len(tokens)
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, start, self.positions[start : self.length], self.sin, self.cos)
        logits: Tensor = self.head(self.norm(x[-1]))
        return logits


@torch.inference_mode()
def generate(model: Any, prompt: list[int], max_new_tokens: int) -> Iterator[int]:
    decoder = Decoder(model, capacity=len(prompt) + max_new_tokens)
    stop = model.generation_config.eos_token_id
    stop_tokens = stop if isinstance(stop, list) else [stop]
    tokens = torch.tensor(prompt, device=model.device)
    for _ in range(max_new_tokens):
        tokens = decoder.next_logits(tokens).argmax().view(1)
        token = int(tokens)
        yield token
        if token in stop_tokens:
            break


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
