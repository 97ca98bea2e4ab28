"""Times single operators beside the memory floor and their peers."""

import functools
import re
from dataclasses import dataclass

import torch
from torch import Tensor

import infini_ops
from infini_ops._check import timing
from infini_ops._check.workloads import Workload
from peers import contenders
from report import Result
from rows import CPU_ROWS, GPU_ROWS, HOST_ROWS, LAYOUT_ROWS
from sweep import SWEEP_ROWS

DTYPES = ("bfloat16", "float16", "float32")


@dataclass(frozen=True)
class Table:
    title: str
    device: str
    rows: list[Workload]
    measure: timing.Measure
    baseline: str  # the column that ours is divided by
    dtypes: tuple[str, ...] = ("bfloat16",)
    has_peers: bool = True


TABLES = {
    "gpu": Table("Device time", "cuda", GPU_ROWS, timing.gpu_time, "floor"),
    "host": Table(
        "Host time", "cuda", HOST_ROWS, functools.partial(timing.wall_time, passes=10), "torch.mul"
    ),
    "layouts": Table("Other layouts", "cuda", LAYOUT_ROWS, timing.gpu_time, "floor", DTYPES, has_peers=False),
    "sweep": Table("Sweep", "cuda", SWEEP_ROWS, timing.gpu_time, "floor", has_peers=False),
    "cpu": Table("CPU time", "cpu", CPU_ROWS, timing.wall_time, "eager", ("bfloat16", "float32")),
}


def negate(a: Tensor, b: Tensor) -> None:
    torch.neg(a, out=b)


def measure_row(table: Table, workload: Workload, dtype: torch.dtype, peers: list[str]) -> dict[str, float]:
    device = torch.device(table.device)
    sets = range(timing.input_sets_needed(workload.bytes_moved(dtype)))
    size = workload.bytes_moved(dtype) // dtype.itemsize // 2
    pairs = [[torch.randn(size, dtype=dtype, device=device) for _ in range(2)] for _ in sets]
    base, reference = ("torch.mul", torch.mul) if table.baseline == "torch.mul" else ("floor", negate)
    row = {base: table.measure(reference, pairs)}

    input_sets = [workload.inputs(dtype, device) for _ in sets]
    calls = contenders(workload, input_sets, peers) if table.has_peers else {"ours": workload.ours}
    for name, call in calls.items():
        row[name] = table.measure(call, input_sets)
    # One slow reading of it would flatter all the others.
    return row | {base: min(row[base], table.measure(reference, pairs))}


def measure_table(table: Table, dtype: str, peers: list[str], pattern: str) -> Result:
    threads = f"{torch.get_num_threads()} threads, {infini_ops.build_info()['cpu_isa']}"
    hardware = torch.cuda.get_device_name() if table.device == "cuda" else threads
    return Result(
        title=f"{table.title} in us: {dtype}, {hardware}, torch {torch.__version__}",
        heading="Workload",
        baseline=table.baseline,
        rows={
            workload.name: measure_row(table, workload, getattr(torch, dtype), peers)
            for workload in table.rows
            if re.search(pattern, workload.name)
        },
    )
