"""Reads RoPE's options from a transformers configuration."""

import functools
from collections.abc import Mapping
from typing import Any

from .._errors import value_error
from .._rope import RoPEAlgo
from .families import FAMILIES

_bad = functools.partial(value_error, "RotaryEmbedding")


def _parameters(config: Any, layer_type: str | None) -> dict[str, Any]:
    parameters = getattr(config, "rope_parameters", None) or {}
    layer_types = [key for key, value in parameters.items() if isinstance(value, Mapping)]
    if layer_types and layer_type not in layer_types:
        raise _bad(f"layer_type must be one of {layer_types}, got {layer_type!r}")
    return dict(parameters[layer_type] if layer_types else parameters)


def _context(scaling: Mapping[str, Any]) -> int:
    declared: int = scaling["max_position_embeddings"]
    trained: int = scaling.get("original_max_position_embeddings") or declared
    if scaling.get("rope_type") == "longrope":
        return trained
    if scaling.get("rope_type") == "yarn":  # configurations often keep the unscaled length
        return max(declared, int(trained * (scaling.get("factor") or 1)))
    return declared


def rotary_options(
    config: Any, layer_type: str | None, algo: RoPEAlgo | int | None, max_positions: int | None
) -> dict[str, Any]:
    """The arguments of RotaryEmbedding."""
    config = config.get_text_config()
    scaling = _parameters(config, layer_type)
    # Some models leave their sections to a default, and only declare the key.
    if "mrope_section" in [*scaling, *(getattr(config, "ignore_keys_at_rope_validation", None) or ())]:
        raise _bad(f"{config.model_type} uses M-RoPE; pass its own tables to rope, with pos_ids=None")
    family = next((f for f in FAMILIES if config.model_type in (f.name, f"{f.name}_text")), None)
    if algo is None:
        if family is None:
            raise _bad(f"algo must be given for {config.model_type}, whose pairing is not known")
        algo = family.algo
    if family is None and not scaling and not hasattr(config, "rotary_dim"):
        raise _bad(f"the configuration must have rope_parameters, got that of {config.model_type}")

    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    rotary_dim = head_dim
    if family is None or family.is_partial:
        share = scaling.get("partial_rotary_factor", 1.0)
        rotary_dim = int(head_dim * share) if scaling else config.rotary_dim or head_dim
    scaling = {**scaling, "max_position_embeddings": config.max_position_embeddings}
    length = _context(scaling) if max_positions is None else max_positions
    return {
        "head_dim": head_dim,
        "max_positions": length,
        "algo": algo,
        "rotary_dim": rotary_dim,
        "scaling": scaling,
    }
