"""Times the operators beside the memory floor and their peers. docs/performance.md explains the method."""

import argparse
import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import infini_ops
from backward import (
    CausalSoftmaxBackward,
    MaskedSoftmaxBackward,
    RMSNormBackward,
    RoPEBackward,
    SwiGLUBackward,
)
from infini_ops._check import timing
from infini_ops._check.serving import QuantisedSwiGLU, RoPEAndCache
from infini_ops._check.workloads import (
    AddRMSNorm,
    CausalSoftmax,
    GeGLU,
    MaskedSoftmax,
    RMSNorm,
    RoPE,
    SwiGLU,
    Workload,
)
from options import ClampedSwiGLU, TanhGeGLU, WindowedSoftmax
from peers import PEERS, contenders
from report import markdown

NORM_WIDTHS = [64, 128, 1024, 4096, 16384]
GPU_ROWS: list[Workload] = [
    *(SwiGLU(tokens, 14336) for tokens in (1, 64, 1024, 8192)),
    *(kind(8192, 14336) for kind in (GeGLU, TanhGeGLU, ClampedSwiGLU)),
    *(RoPE(tokens, 32, 8, 128) for tokens in (1, 64, 2048, 16384)),
    RoPE(16384, 14, 2, 64),
    CausalSoftmax(8, 128, 256),
    CausalSoftmax(32, 1, 4096),
    CausalSoftmax(32, 1, 131072),
    CausalSoftmax(2048, 128, 128),
    CausalSoftmax(512, 512, 512),
    CausalSoftmax(128, 1023, 1023),
    CausalSoftmax(32, 2048, 2048),
    CausalSoftmax(8, 8192, 8192),
    CausalSoftmax(32, 128, 32768),
    CausalSoftmax(8, 128, 131072),
    WindowedSoftmax(8, 8192, 8192, window=1024),
    MaskedSoftmax(4, 32, 1023),
    MaskedSoftmax(2, 32, 2048),
    MaskedSoftmax(2, 32, 2048, softcap=50.0),
    MaskedSoftmax(2, 32, 2048, has_sinks=True),
    *(RMSNorm(rows, 4096) for rows in (1, 2560)),
    *(RMSNorm(2**26 // width, width) for width in NORM_WIDTHS),
    *(AddRMSNorm(rows, 4096) for rows in (1, 2560, 16384)),
    AddRMSNorm(4096, 16384),
    *(
        RoPEAndCache(tokens, 32, 8, 128, *options)
        for options in [(), (True,), (True, True)]
        for tokens in (1, 64, 2048, 16384)
    ),
    *(QuantisedSwiGLU(tokens, 14336) for tokens in (1, 1024, 8192)),
    SwiGLUBackward(8192, 14336),
    RoPEBackward(16384, 32, 8, 128),
    CausalSoftmaxBackward(32, 2048, 2048),
    MaskedSoftmaxBackward(2, 32, 2048),
    MaskedSoftmaxBackward(2, 32, 2048, softcap=50.0),
    *(RMSNormBackward(rows, 4096) for rows in (2560, 4096)),
    *(RMSNormBackward(2**26 // width, width) for width in NORM_WIDTHS),
    RMSNormBackward(16384, 4096, adds=True),
]
HOST_ROWS: list[Workload] = [
    SwiGLU(1, 14336),
    CausalSoftmax(32, 1, 128),
    RoPE(1, 32, 8, 128),
    RMSNorm(1, 4096),
    RoPEAndCache(1, 32, 8, 128, is_normed=True),
]
CPU_ROWS: list[Workload] = [
    *(SwiGLU(tokens, 14336) for tokens in (1, 1024)),
    *(RoPE(tokens, 32, 8, 128) for tokens in (1, 2048)),
    CausalSoftmax(32, 1, 4096),
    CausalSoftmax(32, 1024, 1024),
    MaskedSoftmax(1, 32, 1024),
    GeGLU(1024, 14336),
    *(RMSNorm(rows, 4096) for rows in (1, 4096)),
    RMSNormBackward(4096, 4096),
    RoPEAndCache(2048, 32, 8, 128, is_normed=True),
    QuantisedSwiGLU(1024, 14336),
]


@dataclass(frozen=True)
class Table:
    title: str
    device: str
    rows: list[Workload]
    measure: timing.Measure
    baseline: str  # the column that ours is divided by


TABLES = {
    "gpu": Table("Device time", "cuda", GPU_ROWS, timing.gpu_time, "floor"),
    "host": Table(
        "Host time", "cuda", HOST_ROWS, functools.partial(timing.wall_time, passes=10), "torch.mul"
    ),
    "cpu": Table("CPU time", "cpu", CPU_ROWS, timing.wall_time, "eager"),
}


def negate(a: Tensor, b: Tensor) -> None:
    torch.neg(a, out=b)


def measure_row(table: Table, workload: Workload, dtype: torch.dtype, peers: list[str]) -> dict[str, float]:
    device = torch.device(table.device)
    sets = range(timing.input_sets_needed(workload.bytes_moved(dtype)))
    size = workload.bytes_moved(dtype) // dtype.itemsize // 2
    pairs = [[torch.randn(size, dtype=dtype, device=device) for _ in range(2)] for _ in sets]
    if table.baseline == "torch.mul":
        row = {"torch.mul": table.measure(torch.mul, pairs)}
    else:
        row = {"floor": table.measure(negate, pairs)}

    input_sets = [workload.inputs(dtype, device) for _ in sets]
    for name, call in contenders(workload, input_sets, peers).items():
        row[name] = table.measure(call, input_sets)
    return row


def main() -> None:
    default_tables = ["gpu", "host"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=default_tables)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the workloads whose name matches")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times there")
    options = parser.parse_args()

    results = {}
    for key in options.tables:
        table = TABLES[key]
        if table.device == "cuda" and not torch.cuda.is_available():
            parser.error(f"the {key} table needs a GPU")
        threads = f"{torch.get_num_threads()} threads, {infini_ops.build_info()['cpu_isa']}"
        hardware = torch.cuda.get_device_name() if table.device == "cuda" else threads
        print(f"\n{table.title} in us: {options.dtype}, {hardware}, torch {torch.__version__}\n", flush=True)
        results[key] = {
            workload.name: measure_row(table, workload, getattr(torch, options.dtype), options.peers)
            for workload in table.rows
            if re.search(options.rows, workload.name)
        }
        ratio = f"ours / {table.baseline}"
        rows = {name: {ratio: row["ours"] / row[table.baseline], **row} for name, row in results[key].items()}
        print(markdown("Workload", rows), flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
