"""patch and unpatch."""

import functools
import warnings
from typing import Any

from torch.nn import Module

from .._native import ops
from .classes import patched_class, set_class
from .instances import is_overridden, is_patched, stock_class
from .mlp import ACTIVATION_ATTRIBUTES, gating_for
from .recognition import parts_of, recognise
from .replacement import Part, Replacement
from .report import PatchReport, Replaced, Skipped


def patch(model: Module) -> PatchReport:
    """Makes a Hugging Face model run its RMSNorm, RoPE, gated activation and eager softmax on our kernels.

    Only this instance changes, and its weights do not. What is not recognised for certain is left as it is.

    Returns:
        A report with the lists `replaced` and `skipped`; print it for a summary.
    """
    report, verdicts_on = PatchReport([], []), functools.cache(recognise)
    for name, module in _candidates(model, "patch"):
        stock = stock_class(module)
        verdicts = verdicts_on(stock)
        replacements = [verdict for verdict in verdicts.values() if isinstance(verdict, Replacement)]
        objection = _objection(module, replacements) if replacements else None
        if objection is None and type(module) is stock:
            set_class(module, patched_class(stock, replacements))

        for part, verdict in verdicts.items():
            reason = verdict if isinstance(verdict, str) else objection or _dormancy(module, part)
            if reason:
                report.skipped.append(Skipped(name, part.value, reason))
            else:
                report.replaced.append(Replaced(name, part.value))
    if not report.replaced:
        warnings.warn(f"infini_ops.patch replaced nothing in {type(model).__name__}:\n{report}", stacklevel=2)
    return report


def unpatch(model: Module) -> None:
    """Undoes `patch`. A model that is not patched stays as it is."""
    for name, module in _candidates(model, "unpatch"):
        if is_patched(module) and not is_overridden(module, "forward"):
            set_class(module, stock_class(module))
        elif stock_class(module) is not type(module):
            warnings.warn(f"{name} stays patched, because other code has wrapped it since", stacklevel=2)


def _candidates(model: Module, caller: str) -> list[tuple[str, Module]]:
    """What looks like attention, an MLP or an RMSNorm, but for wrappers such as an MLP around experts."""
    if not isinstance(model, Module):
        raise TypeError(f"infini_ops.{caller} takes a torch.nn.Module, got {type(model).__name__}")

    def wraps_its_like(module: Module) -> bool:
        parts = parts_of(type(module))
        inner = (other for other in module.modules() if other is not module)
        return stock_class(module) is type(module) and any(parts_of(type(other)) == parts for other in inner)

    return [
        (name, module)
        for name, module in model.named_modules()
        if parts_of(type(module)) and not wraps_its_like(module)
    ]


def _objection(module: Module, replacements: list[Replacement]) -> str | None:
    """What speaks against patching this instance of a class that we know."""
    for name in {"forward", *(name for r in replacements for name in (r.name, *r.helpers))}:
        if hasattr(type(module), name) and is_overridden(module, name):
            return f"other code has replaced its {name}"
    for attribute in ACTIVATION_ATTRIBUTES:
        activation = getattr(module, attribute, None)
        if activation is not None and gating_for(activation) is None:
            return f"its {type(activation).__name__} is not an activation that infini_ops fuses, or is hooked"
    for device in {parameter.device for parameter in module.parameters() if not parameter.is_meta}:
        try:
            ops._check_device("patch", device)
        except RuntimeError as error:
            return str(error)
    return None


def _dormancy(module: Any, part: Part) -> str | None:
    if part is Part.SOFTMAX and (implementation := module.config._attn_implementation) not in ("eager", None):
        return f"the model uses {implementation} attention, which is left alone"
    return None
