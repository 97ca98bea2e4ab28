torch_version: str
gpu_vendor: str
gpu_architectures: str
no_gpu_reason: str

def cpu_isa() -> str: ...
