"""The time of one call, in microseconds."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Call = Callable[..., object]
InputSets = Sequence[Sequence[Tensor]]
Measure = Callable[[Call, InputSets], float]


def input_sets_needed(bytes_moved: int) -> int:
    """How many sets of inputs to rotate through, so that the cache does not serve them."""
    return min(32, -(-400_000_000 // bytes_moved))


def gpu_time(call: Call, input_sets: InputSets, replays: int = 21) -> float:
    """The median over replays of a CUDA graph, which leaves the host out."""
    calls = list(input_sets) * -(-8 // len(input_sets))
    for inputs in input_sets:
        call(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Outputs rotate like inputs: freed at once, they would all be one block that stays in the cache.
        outputs: list[object] = [None] * len(input_sets)
        for i, inputs in enumerate(calls):
            outputs[i % len(outputs)] = call(*inputs)

    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    graph.replay()
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return statistics.median(milliseconds) * 1000 / len(calls)


def wall_time(call: Call, input_sets: InputSets, passes: int = 1, rounds: int = 7) -> float:
    """The median over rounds of back-to-back calls. With small GPU tensors this is the host's time."""
    calls = list(input_sets) * passes
    times = []
    for _ in range(1 + rounds):  # the first warms up
        if calls[0][0].is_cuda:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for inputs in calls:
            call(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e6 / len(calls)


def measure_on(device: torch.device) -> Measure:
    return gpu_time if device.type == "cuda" else wall_time
