"""RoPE as a layer that owns its tables."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._errors import Status, value_error
from .._models.config import rotary_options
from .._rope import RoPEAlgo, rope, rope_qk
from .._rope_tables import LENGTH_DEPENDENT, rope_tables, rows_of_tables, scaling_type

_bad = functools.partial(value_error, "RotaryEmbedding")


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

        # Not buffers, which loaders leave uninitialised, FSDP casts and DDP broadcasts.
        self._tables = self._new_tables(max_positions, None)
        self._all_tables = [self._tables]  # a captured graph may still read one that was outgrown

    @classmethod
    def from_config(
        cls,
        hf_config: Any,
        *,
        layer_type: str | None = None,
        algo: RoPEAlgo | int | None = None,
        max_positions: int | None = None,
    ) -> "RotaryEmbedding":
        """The layer for a transformers configuration.

        Args:
            hf_config: Of a model without M-RoPE.
            layer_type: Needed where layers differ in their RoPE, as Gemma 3's do.
            algo: Needed for a model type whose pairing is not known.
            max_positions: By default the model's context. For `dynamic` and `longrope` it is the length up to
                which the model's angles stay the same; a longer one gives the angles of so long a sequence.
        """
        return cls(**rotary_options(hf_config, layer_type, algo, max_positions))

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
            sin, cos = self._rows(offset, offset + q.shape[-3], q.device)
        elif offset == 0:
            sin, cos = self._rows(0, self.max_positions, q.device)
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
        current = self._tables[0].device
        try:
            device = fn(torch.empty(0, dtype=torch.float32, device=current)).device
        except NotImplementedError:  # built on the meta device, and no state dict has brought the tables
            device = fn(torch.empty(0, dtype=torch.float32, device="cpu")).device
        if device != current:
            self._all_tables = [tables for tables in self._all_tables if tables[0].device == device]
            self._switch_tables(self.max_positions, device)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _rows(self, start: int, end: int, device: torch.device) -> tuple[Tensor, Tensor]:
        # The inputs may have come to another device without `to`, which some loaders never call.
        if end > self.max_positions or self._tables[0].device != device:
            if end > self.max_positions and (kind := scaling_type(self.scaling)) in LENGTH_DEPENDENT:
                limit = f"max_positions, {self.max_positions}, with {kind} scaling"
                raise _bad(f"offset + seq must be at most {limit}, got {end}")
            if not _new_tensors_last(device):
                positions = torch.arange(start, end, dtype=torch.float64, device=device)
                sin, cos = rows_of_tables(
                    positions, self.max_positions, self.rotary_dim, self.base, self.scaling
                )
                return sin.float(), cos.float()
            length = max(end, 2 * self.max_positions) if end > self.max_positions else self.max_positions
            self._switch_tables(length, device)
        sin, cos = self._tables
        return sin[start:end], cos[start:end]

    def _switch_tables(self, length: int, device: torch.device) -> None:
        tables = next((t for t in self._all_tables if t[0].device == device and len(t[0]) == length), None)
        if tables is None:
            tables = self._new_tables(length, device)
            self._all_tables.append(tables)
        self._tables, self.max_positions = tables, length

    def _new_tables(self, length: int, device: torch.device | None) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False):  # or a later backward could not save them
            return rope_tables(length, self.rotary_dim, self.base, scaling=self.scaling, device=device)


def _new_tensors_last(device: torch.device) -> bool:
    """Whether a tensor made now keeps its values after this call. In a graph or a transform it does not."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active() or device.type == "meta":
        return False
    is_captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    return not is_captured and type(torch.empty(0)) is Tensor
