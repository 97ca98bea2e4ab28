"""A small transformer that runs on our operators, or on their plain PyTorch twins."""

import torch
import torch.nn.functional as F
from torch import nn

import infini_ops

VOCABULARY, HIDDEN, HEAD, SEQ = 32, 64, 16, 16


class Plain:
    @staticmethod
    def rope(x, pos_ids, sin, cos):
        (a, b), sin, cos = x.chunk(2, -1), sin[pos_ids, None], cos[pos_ids, None]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    @staticmethod
    def rope_qk(q, k, *angles):
        return Plain.rope(q, *angles), Plain.rope(k, *angles)

    @staticmethod
    def causal_softmax(x, scale):
        return (x * scale + torch.full(x.shape[-2:], -torch.inf, device=x.device).triu(1)).softmax(-1)

    @staticmethod
    def rms_norm(x, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    @staticmethod
    def add_rms_norm(x, residual, weight):
        return Plain.rms_norm(x + residual, weight), x + residual

    @staticmethod
    def swiglu(up, gate):
        return up * F.silu(gate)

    @staticmethod
    def silu_and_mul(gate_up):
        return Plain.swiglu(*reversed(gate_up.chunk(2, -1)))


class Block(nn.Module):
    """The two kinds of block use every operator between them."""

    def __init__(self, packed):
        super().__init__()
        self.packed = packed
        self.q, self.k, self.v, self.o = (nn.Linear(HIDDEN, HIDDEN, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(HIDDEN, 2 * HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * HIDDEN, HIDDEN, bias=False)
        self.attention_norm, self.mlp_norm = (nn.Parameter(torch.ones(HIDDEN)) for _ in range(2))

    def forward(self, x, ops, angles):
        normed = ops.rms_norm(x, self.attention_norm)
        q, k, v = (project(normed).unflatten(-1, (-1, HEAD)) for project in (self.q, self.k, self.v))
        q, k = ops.rope_qk(q, k, *angles) if self.packed else (ops.rope(q, *angles), ops.rope(k, *angles))
        weights = ops.causal_softmax(q.transpose(1, 2) @ k.permute(0, 2, 3, 1), scale=HEAD**-0.5)
        attended = self.o((weights @ v.transpose(1, 2)).transpose(1, 2).flatten(2))

        normed, x = ops.add_rms_norm(attended, x, self.mlp_norm)
        gate, up = self.gate(normed), self.up(normed)
        return x + self.down(
            ops.silu_and_mul(torch.cat([gate, up], -1)) if self.packed else ops.swiglu(up, gate)
        )


class Transformer(nn.Module):
    def __init__(self, plain=False):
        super().__init__()
        torch.manual_seed(1)
        self.plain = plain
        self.embed, self.head = nn.Embedding(VOCABULARY, HIDDEN), nn.Linear(HIDDEN, VOCABULARY)
        self.blocks = nn.ModuleList([Block(packed=False), Block(packed=True)])
        angles = torch.arange(SEQ)[:, None] * 100 ** -torch.linspace(0, 1, HEAD // 2)
        for name, buffer in {
            "positions": torch.arange(SEQ),
            "sin": angles.sin(),
            "cos": angles.cos(),
        }.items():
            self.register_buffer(name, buffer)

    def forward(self, tokens):
        """The loss of predicting the token two places back, which takes attention and positions."""
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, Plain if self.plain else infini_ops, (self.positions, self.sin, self.cos))
        return F.cross_entropy(self.head(x[:, 2:]).flatten(0, 1), tokens[:, :-2].flatten())


def batches(steps, size, device):
    generator = torch.Generator().manual_seed(2)
    return torch.randint(VOCABULARY, (steps, size, SEQ), generator=generator).to(device)
