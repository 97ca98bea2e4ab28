"""RoPE as a layer that owns its tables."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._descriptor import Status, status_message
from .._models.config import rotary_options
from .._rope import RoPEAlgo, rope, rope_qk
from .._rope_tables import LENGTH_DEPENDENT, rope_tables, scaling_type


def _bad(problem: str, status: Status = Status.BAD_PARAM) -> ValueError:
    return ValueError(status_message("RotaryEmbedding", status, problem))


class RotaryEmbedding(torch.nn.Module):
    """Rotates queries and keys, with float32 tables that follow the layer's device but not its dtype.

    Args:
        head_dim: The last dimension of the inputs.
        max_positions: The tables' length at first.
        base: As for `rope_tables`.
        algo: Which channels form a pair.
        rotary_dim: How many leading channels turn; by default all.
        scaling: As for `rope_tables`.
    """

    def __init__(
        self,
        head_dim: int,
        max_positions: int,
        base: float | None = None,
        *,
        algo: RoPEAlgo | int = RoPEAlgo.GPT_NEOX,
        rotary_dim: int | None = None,
        scaling: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.head_dim, self.max_positions, self.base = head_dim, max_positions, base
        self.rotary_dim = head_dim if rotary_dim is None else rotary_dim
        self.scaling = copy.deepcopy(dict(scaling or {}))
        if algo not in list(RoPEAlgo):
            raise _bad(f"algo must be 0 (GPT_J) or 1 (GPT_NEOX), got {algo!r}")
        if self.rotary_dim > head_dim:
            raise _bad(f"rotary_dim must be at most head_dim, {head_dim}, got {rotary_dim}")
        self.algo = RoPEAlgo(algo)

        # Not buffers, which loaders leave uninitialised, FSDP casts and DDP broadcasts. The newest come
        # first; older ones stay alive because a captured graph may read them.
        self._tables = [self._new_tables(max_positions, None)]

    @classmethod
    def from_config(
        cls, hf_config: Any, *, layer_type: str | None = None, algo: RoPEAlgo | int | None = None
    ) -> "RotaryEmbedding":
        """The layer for a transformers configuration.

        Args:
            hf_config: Of a model without M-RoPE.
            layer_type: Needed where layers differ in their RoPE, as Gemma 3's do.
            algo: Needed for a model type whose pairing is not known.
        """
        return cls(**rotary_options(hf_config, layer_type, algo))

    def forward(
        self, q: Tensor, k: Tensor | None = None, pos_ids: Tensor | None = None, *, offset: int = 0
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Returns `q`, or `(q, k)`, rotated. They are `[seq, heads, dim]` or `[batch, seq, heads, dim]`.

        Tokens are at `offset, offset + 1, ...`, and the tables grow to reach them. Or they are at `pos_ids`,
        which must lie inside the tables.
        """
        if q.dim() not in (3, 4) or q.shape[-1] != self.head_dim:
            problem = f"q must be [seq, heads, {self.head_dim}] or have a batch too, got {list(q.shape)}"
            raise _bad(problem, Status.BAD_TENSOR_SHAPE)
        if isinstance(offset, Tensor) or offset < 0:
            raise _bad(f"offset must be an int that is not negative, got {offset!r}")
        if pos_ids is None:
            end = offset + q.shape[-3]
            sin, cos = (table[offset:end] for table in self._tables_for(end, q.device))
        elif offset == 0:
            sin, cos = self._tables_for(0, q.device)
        else:
            raise _bad(f"offset must be 0 where pos_ids is given, got {offset}")

        if k is None:
            return rope(q, pos_ids, sin, cos, self.algo, rotary_dim=self.rotary_dim)
        return rope_qk(q, k, pos_ids, sin, cos, self.algo, rotary_dim=self.rotary_dim)

    def extra_repr(self) -> str:
        text = f"{self.head_dim}, max_positions={self.max_positions}"
        text += "" if self.base is None else f", base={self.base}"
        text += f", algo={self.algo.name}, rotary_dim={self.rotary_dim}"
        scalars = {key: value for key, value in self.scaling.items() if not isinstance(value, list)}
        return f"{text}, scaling={scalars}" if scalars else text

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "RotaryEmbedding":
        """Behind `to`, `half`, `to_empty` and the like. Only the device that `fn` gives counts."""
        current = self._tables[0][0].device
        device = fn(torch.empty(0, dtype=torch.float32, device=current)).device
        if device != current:
            self._tables = [self._new_tables(self.max_positions, device)]
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _tables_for(self, end: int, device: torch.device) -> tuple[Tensor, Tensor]:
        length = self.max_positions
        if end > length:
            if (kind := scaling_type(self.scaling)) in LENGTH_DEPENDENT:
                raise _bad(
                    f"offset + seq must be at most max_positions, {length}, with {kind} scaling, got {end}"
                )
            length = max(end, 2 * length)
        for tables in self._tables:
            if tables[0].device == device and tables[0].shape[0] == length:
                return tables

        # The inputs may also have come to another device without `to`, which some loaders never call.
        if (
            device.type == "cuda"
            and not torch.compiler.is_compiling()
            and torch.cuda.is_current_stream_capturing()
        ):
            raise _bad(
                f"tables of {length} positions on {device} must exist before a capture; call it once before"
            )
        self._tables, self.max_positions = [self._new_tables(length, device), *self._tables], length
        return self._tables[0]

    def _new_tables(self, length: int, device: torch.device | None) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False):  # or a later backward could not save them
            return rope_tables(length, self.rotary_dim, self.base, scaling=self.scaling, device=device)
