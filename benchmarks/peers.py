"""The implementations that a benchmark row compares."""

from importlib.util import find_spec

import torch
from torch import Tensor

import infini_ops
from infini_ops._check.timing import Call, InputSets
from infini_ops._check.workloads import CausalSoftmax, RoPE, SwiGLU, Workload

PEERS = ["compile", "liger"]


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
    return calls


def in_place(workload: Workload) -> Call | None:
    match workload:
        case SwiGLU():
            return lambda up, gate: infini_ops.swiglu(up, gate, out=up)
        case RoPE():
            return lambda ids, sin, cos, _sin, _cos, q, k: infini_ops.rope_qk(q, k, ids, sin, cos, out=(q, k))
        case CausalSoftmax():
            return lambda x, _hidden: infini_ops.causal_softmax(x, out=x)
    return None


def liger(workload: Workload) -> Call | None:
    from liger_kernel.transformers import functional

    def rope_in_place(*inputs: Tensor) -> object:
        *_, sin, cos, q, k = inputs
        return functional.liger_rope(q.transpose(1, 2), k.transpose(1, 2), cos, sin)

    match workload:
        case SwiGLU():
            return lambda up, gate: functional.liger_swiglu(gate, up)
        case RoPE():
            return rope_in_place
        case CausalSoftmax(total=total) if total <= 65536:  # its softmax has no mask, and no longer rows
            return lambda x, _hidden: functional.liger_softmax(x)
    return None
