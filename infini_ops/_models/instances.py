"""What has been done to a module, by us or by other code."""

from functools import partial
from typing import Any


def stock_class(module: Any) -> Any:
    return getattr(type(module), "_stock_class", type(module))


def is_patched(module: Any) -> bool:
    """Whether its class is ours, and not only derived from that."""
    return "_stock_class" in vars(type(module))


def is_overridden(module: Any, name: str) -> bool:
    """Whether other code has put a method on the instance. accelerate's hook only wraps the one it finds."""
    own = module.__dict__
    method = own.get(name)
    if name == "forward" and "_hf_hook" in own and isinstance(method, partial):
        method = own.get("_old_forward")
    return method is not None and getattr(method, "__func__", None) is not getattr(type(module), name)


def is_hooked(module: Any) -> bool:
    """Whether more than its class's forward happens in a call, apart from accelerate's moving of tensors."""
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    ):
        return True
    if "forward" not in module.__dict__:
        return False
    hook = getattr(module, "_hf_hook", None)
    return is_overridden(module, "forward") or (
        hook is not None and type(hook).__name__ != "AlignDevicesHook"
    )
