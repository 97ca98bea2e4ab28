"""RoPE's tables, with the scalings that Hugging Face configurations name."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._descriptor import DeviceLike
from ._errors import Status, status_message, value_error

DEFAULT_BASE = 10000.0

# Their frequencies depend on the length, so a longer table is not a continuation of a shorter one.
LENGTH_DEPENDENT = ("dynamic", "longrope")


def rope_tables(
    max_positions: int,
    rotary_dim: int,
    base: float | None = None,
    *,
    scaling: Mapping[str, Any] | None = None,
    dtype: torch.dtype = torch.float32,
    device: DeviceLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `(sin, cos)`, each `[max_positions, rotary_dim / 2]`, from angles computed in float64.

    Args:
        max_positions: The tables' length. `dynamic` and `longrope` are evaluated for a sequence this long.
        rotary_dim: How many channels turn. A `partial_rotary_factor` in `scaling` is not applied to it.
        base: By default the `rope_theta` of `scaling`, or else 10000.
        scaling: A Hugging Face `rope_parameters` dict, of the type `default`, `linear`, `dynamic`, `yarn`,
            `longrope` or `llama3`. Add `max_position_embeddings` to it where the type needs that. The
            attention factor is folded into the tables.
        dtype: A floating dtype.
        device: By default torch's default device.
    """
    if not dtype.is_floating_point:
        problem = f"dtype must be floating, got {dtype}"
        raise TypeError(status_message("rope_tables", Status.BAD_TENSOR_DTYPE, problem))
    if max_positions < 0 or max_positions % 1:
        raise _bad(f"max_positions must be a whole number that is not negative, got {max_positions}")
    if rotary_dim < 0 or rotary_dim % 2:
        raise _bad(f"rotary_dim must be even and not negative, got {rotary_dim}")
    positions = torch.arange(max_positions, dtype=torch.float64, device=device)
    sin, cos = rows_of_tables(positions, max_positions, rotary_dim, base, scaling or {})
    return sin.to(dtype), cos.to(dtype)


def rows_of_tables(
    positions: Tensor, max_positions: int, rotary_dim: int, base: float | None, scaling: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """In the dtype of `positions`."""
    pairs = torch.arange(rotary_dim // 2, dtype=positions.dtype, device=positions.device)
    rotation = _Rotation(pairs, _base(base, scaling), max_positions, scaling)
    frequencies, attention_factor = _SCALINGS[scaling_type(scaling)](rotation)
    angles = torch.outer(positions, frequencies)
    return angles.sin() * attention_factor, angles.cos() * attention_factor


def scaling_type(scaling: Mapping[str, Any]) -> str:
    if nested := [key for key, value in scaling.items() if isinstance(value, Mapping)]:
        raise _bad(f"scaling must be the parameters of one layer type, got those of {nested}")
    name = scaling.get("rope_type", scaling.get("type", "default"))
    if name not in _SCALINGS:
        raise _bad(f"the rope_type of scaling must be one of {list(_SCALINGS)}, got {name!r}")
    return str(name)


_bad = functools.partial(value_error, "rope_tables")


def _positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise _bad(f"{name} must be a positive number, got {value!r}")
    return float(value)


def _base(given: float | None, scaling: Mapping[str, Any]) -> float:
    theta = scaling.get("rope_theta")
    if given is None:
        return DEFAULT_BASE if theta is None else _positive("rope_theta", theta)
    if theta is not None and theta != given:
        raise _bad(f"base must be the rope_theta of scaling, {theta}, or None, got {given}")
    return _positive("base", given)


@dataclass(frozen=True)
class _Rotation:
    pairs: Tensor  # 0, 1, 2, ...
    base: float
    length: int
    scaling: Mapping[str, Any]

    def frequencies(self, base_factor: float = 1.0) -> Tensor:
        return torch.pow(self.base * base_factor, -self.pairs / len(self.pairs))

    def has(self, key: str) -> bool:
        return self.scaling.get(key) is not None

    def number(self, key: str) -> float:
        return _positive(f"scaling[{key!r}]", self.scaling.get(key))

    def trained_length(self) -> float:
        key = "original_max_position_embeddings"
        return self.number(key if self.has(key) else "max_position_embeddings")

    def stretch(self) -> float:
        """How many times longer than in training the context is."""
        if self.has("factor"):
            return self.number("factor")
        return self.number("max_position_embeddings") / self.trained_length()

    def slowed(self, share: Tensor, factor: float) -> Tensor:
        """Takes each frequency its `share` of the way to being divided by `factor`."""
        return self.frequencies() * (1 + share.clamp(0, 1) * (1 / factor - 1))


Scaled = tuple[Tensor, float]  # the frequencies and the attention factor


def _default(rotation: _Rotation) -> Scaled:
    return rotation.frequencies(), 1.0


def _linear(rotation: _Rotation) -> Scaled:
    return rotation.frequencies() / rotation.number("factor"), 1.0


def _dynamic(rotation: _Rotation) -> Scaled:
    excess = max(rotation.length / rotation.number("max_position_embeddings") - 1, 0)
    slowdown_of_last_pair = 1 + rotation.number("factor") * excess
    count = len(rotation.pairs)
    return rotation.frequencies(slowdown_of_last_pair ** (count / max(count - 1, 1))), 1.0


def _llama3(rotation: _Rotation) -> Scaled:
    turns = rotation.frequencies() * rotation.trained_length() / math.tau
    few, many = rotation.number("low_freq_factor"), rotation.number("high_freq_factor")
    share = (many - turns) / (many - few) if many > few else (turns < few).double()
    return rotation.slowed(share, rotation.number("factor")), 1.0


def _yarn(rotation: _Rotation) -> Scaled:
    scaling, stretch, count = rotation.scaling, rotation.stretch(), len(rotation.pairs)

    def pair_that_makes(turns: float) -> float:
        return count * math.log(rotation.trained_length() / (turns * math.tau)) / math.log(rotation.base)

    first, last = (
        pair_that_makes(scaling.get("beta_fast") or 32),
        pair_that_makes(scaling.get("beta_slow") or 1),
    )
    if scaling.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * count - 1)
    frequencies = rotation.slowed((rotation.pairs - first) / (last - first or 1e-3), stretch)

    def temperature(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(stretch, 1))

    if rotation.has("attention_factor"):
        return frequencies, rotation.number("attention_factor")
    if scaling.get("mscale") and scaling.get("mscale_all_dim"):
        return frequencies, temperature(scaling["mscale"]) / temperature(scaling["mscale_all_dim"])
    return frequencies, temperature(1)


def _longrope(rotation: _Rotation) -> Scaled:
    trained = rotation.trained_length()
    key = "long_factor" if rotation.length > trained else "short_factor"
    factors = [_positive(f"each of scaling[{key!r}]", factor) for factor in rotation.scaling.get(key) or ()]
    if len(factors) != len(rotation.pairs):
        raise _bad(
            f"scaling[{key!r}] must have rotary_dim / 2 = {len(rotation.pairs)} items, got {len(factors)}"
        )
    frequencies = rotation.frequencies() / rotation.pairs.new_tensor(factors)
    if rotation.has("attention_factor"):
        return frequencies, rotation.number("attention_factor")
    return frequencies, math.sqrt(1 + math.log(max(rotation.stretch(), 1)) / math.log(trained))


_SCALINGS: dict[str, Callable[[_Rotation], Scaled]] = {
    "default": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "yarn": _yarn,
    "longrope": _longrope,
    "llama3": _llama3,
}
