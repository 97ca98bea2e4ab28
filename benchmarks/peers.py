"""The implementations that a benchmark row compares."""

from importlib.util import find_spec

import torch
from torch import Tensor

import infini_ops
from backward import SwiGLUBackward
from infini_ops._check.serving import RoPEAndCache
from infini_ops._check.timing import Call, InputSets
from infini_ops._check.workloads import AddRMSNorm, CausalSoftmax, RMSNorm, RoPE, SwiGLU, Workload

PEERS = ["compile", "liger"]
LIGER_LONGEST_ROW = 65536


def contenders(workload: Workload, input_sets: InputSets, peers: list[str]) -> dict[str, Call]:
    calls: dict[str, Call] = {"ours": workload.ours, "eager": workload.eager}
    if "compile" in peers:
        torch.compiler.reset()  # or later shapes would share a dynamic kernel
        calls["torch.compile"] = torch.compile(workload.eager, dynamic=False, fullgraph=True)
    if (
        "liger" in peers
        and input_sets[0][0].is_cuda
        and find_spec("liger_kernel")
        and (call := liger(workload))
    ):
        calls["Liger"] = call
    if call := in_place(workload):
        calls["ours in place"] = call
    if isinstance(workload, RoPEAndCache):
        calls["separate"] = workload.separate
    return calls


def in_place(workload: Workload) -> Call | None:
    calls: dict[type, Call] = {
        SwiGLU: lambda up, gate: infini_ops.swiglu(up, gate, out=up),
        RoPE: lambda ids, sin, cos, _sin, _cos, q, k: infini_ops.rope_qk(q, k, ids, sin, cos, out=(q, k)),
        CausalSoftmax: lambda x, _hidden: infini_ops.causal_softmax(x, out=x),
    }
    return calls.get(type(workload))


def liger(workload: Workload) -> Call | None:
    """Its RoPE and its SwiGLU backward work in place. Its softmax has no mask."""
    from liger_kernel.ops.swiglu import swiglu_backward
    from liger_kernel.transformers import functional

    def rope(*inputs: Tensor) -> object:
        *_, sin, cos, q, k = inputs
        return functional.liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin)

    if isinstance(workload, CausalSoftmax) and workload.total > LIGER_LONGEST_ROW:
        return None
    calls: dict[type, Call] = {
        SwiGLU: lambda up, gate: functional.liger_swiglu(gate, up),
        SwiGLUBackward: lambda grad, up, gate: swiglu_backward(gate, up, grad),
        RoPE: rope,
        CausalSoftmax: lambda x, _hidden: functional.liger_softmax(x),
        RMSNorm: lambda x, weight: functional.liger_rms_norm(x, weight, 1e-6),
        AddRMSNorm: lambda *inputs: functional.liger_fused_add_rms_norm(*inputs, 1e-6),
    }
    return calls.get(type(workload))
