from collections.abc import Callable
from typing import Any

built_against: str
block_cap_as_metax: int
gpu_vendor: str
gpu_architectures: str
no_gpu_reason: str

def cpu_isa() -> str: ...
def direct_call(name: str, overload: Callable[..., Any]) -> Callable[..., Any]: ...
