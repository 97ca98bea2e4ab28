"""Times each operator at a layer's usual size and at ten times that, to show that time grows in step."""

import dataclasses

import torch

from infini_ops.__main__ import WORKLOADS, best_device
from infini_ops._check import timing
from infini_ops._check.workloads import Workload
from report import markdown

GROWTH = 10


def grown(workload: Workload) -> Workload:
    """Each workload is a dataclass whose first field counts its tokens, rows or samples."""
    sizes = dataclasses.asdict(workload)  # type: ignore[call-overload]
    first = next(iter(sizes))
    return type(workload)(**sizes | {first: GROWTH * sizes[first]})


def time_of(workload: Workload, dtype: torch.dtype, device: torch.device) -> float:
    sets = range(timing.input_sets_needed(workload.bytes_moved(dtype)))
    return timing.measure_on(device)(workload.ours, [workload.inputs(dtype, device) for _ in sets])


def main() -> None:
    rows = {}
    for workload in WORKLOADS:
        usual, large = (time_of(each, torch.bfloat16, best_device()) for each in (workload, grown(workload)))
        rows[workload.name] = {"us": usual, f"us at {GROWTH} times the size": large, "ratio": large / usual}
    print(markdown(f"bfloat16 on {best_device()}", rows))


if __name__ == "__main__":
    main()
