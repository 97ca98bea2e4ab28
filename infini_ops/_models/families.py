"""The model families that `patch` and `RotaryEmbedding.from_config` know."""

import functools
from dataclasses import dataclass

from .._rope import RoPEAlgo
from . import attention, mlp, norm, rope
from .replacement import Replacement


@dataclass(frozen=True)
class Family:
    """The defaults are Llama's."""

    name: str  # of its package in transformers.models
    algo: RoPEAlgo = RoPEAlgo.GPT_NEOX
    is_partial: bool = False  # whether it can leave part of a head unrotated
    angle_copies: int = 2  # how often its tables hold each angle
    own_rope: Replacement | None = None
    softmax: tuple[Replacement, ...] = (attention.PLAIN,)  # several where releases of transformers differ
    activation: Replacement | None = mlp.SEPARATE
    rms_norm: Replacement = norm.PROMOTING

    @functools.cached_property
    def replacements(self) -> tuple[Replacement, ...]:
        rotation = self.own_rope or rope.of_q_and_k(
            self.algo, is_partial=self.is_partial, copies=self.angle_copies
        )
        return rotation, *self.softmax, self.rms_norm, *filter(None, [self.activation])


FAMILIES = [
    Family("llama"),
    Family("mistral"),
    Family("qwen2"),
    Family("qwen3"),
    Family("gemma2", softmax=(attention.CAPPED,), rms_norm=norm.AROUND_ZERO),
    Family("gemma3", softmax=(attention.CAPPED,), rms_norm=norm.AROUND_ZERO),
    Family("phi3", is_partial=True, activation=mlp.PACKED),
    Family("glm", RoPEAlgo.GPT_J, is_partial=True, activation=mlp.PACKED),
    Family("gpt_neox", is_partial=True, activation=None),
    Family(
        "gpt_oss",
        angle_copies=1,
        softmax=(attention.WITH_SINKS,),
        activation=mlp.INTERLEAVED_EXPERTS,
        rms_norm=norm.KEEPING_DTYPE,
    ),
    Family(
        "gptj",
        RoPEAlgo.GPT_J,
        is_partial=True,
        own_rope=rope.OF_ONE_TENSOR,
        softmax=(attention.IN_FLOAT32, attention.METHOD_IN_FLOAT32),
        activation=None,
    ),
]


def family_of(cls: type) -> Family | None:
    return next(
        (f for f in FAMILIES if cls.__module__ == f"transformers.models.{f.name}.modeling_{f.name}"), None
    )
