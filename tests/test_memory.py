"""Calls keep no memory, and a forward call borrows none."""

import contextlib
import ctypes
import gc
import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from example_calls import OPERATORS, SERVING_OPERATORS, example
from helpers import wide
from registered_calls import arguments_for

LIBC = ctypes.CDLL(None)


class MallocInfo(ctypes.Structure):
    _fields_ = [(f"field_{index}", ctypes.c_size_t) for index in range(10)]


def bytes_in_use():
    """On the C heap, in Python's small objects, and on the GPU."""
    gc.collect()
    LIBC.mallinfo2.restype = MallocInfo
    info = LIBC.mallinfo2()
    mapped, on_heap = info.field_4, info.field_7
    return mapped + on_heap + 16 * sys.getallocatedblocks() + torch.cuda.memory_allocated()


def leaks(call, times):
    """The least that a call could leak is a block of 16 bytes."""
    for _ in range(200):  # fills the caches that grow once
        call()
    before = bytes_in_use()
    for _ in range(times):
        call()
    return bytes_in_use() - before > 8 * times


@pytest.fixture(scope="module")
def run_apart():
    """In a process that no other test has used, since the whole heap is counted."""
    if not hasattr(LIBC, "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), make_collections_fast) as process:
        yield lambda check, *arguments: process.submit(check, *arguments).result()


def make_collections_fast():
    gc.freeze()


def planted_leaks():
    in_c = leaks(lambda: LIBC.malloc(1), 2000)
    return in_c, leaks(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(object())), 2000)


def leaks_of(name, device):
    call = example(name, device=device, batch=1, seq=1)
    outs, data = itertools.cycle([None, call.new_outputs()]), call.requiring_grad()
    grads, integers = call.new_outputs(), [x.int() for x in call.data]

    def refused():
        with contextlib.suppress(TypeError):
            call(*integers)

    # A GPU's backward runs on a second thread, and a used heap then grows by tens of KB before it settles.
    backwards = 2000 if device == "cpu" else 100_000
    uses = {
        "forward": (lambda: call(out=next(outs)), 100_000),
        "backward": (lambda: torch.autograd.grad(call(*data), data, grads), backwards),
        "a graph that is dropped": (lambda: call(*data), 2000),
        "a refused call": (refused, 2000),
    }
    return [use for use, (run, times) in uses.items() if leaks(run, times)]


def serving_call_leaks(name, device):
    overload, arguments = getattr(torch.ops.infini, name).default, arguments_for(name, device)
    return leaks(lambda: overload(*arguments), 100_000)


def test_the_smallest_leaks_are_noticed(run_apart):
    assert run_apart(planted_leaks) == (True, True)


@pytest.mark.parametrize("name", OPERATORS)
def test_calls_leak_nothing(name, device, run_apart):
    assert run_apart(leaks_of, name, device) == []


@pytest.mark.parametrize("name", SERVING_OPERATORS)
def test_serving_calls_leak_nothing(name, device, run_apart):
    assert not run_apart(serving_call_leaks, name, device)


def allocations_of(call):
    """How many times it asks torch for memory, on any device."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        results = call()
    assert all(y.untyped_storage().nbytes() == y.nbytes for y in results or ())
    events = profile.profiler.kineto_results.events()
    return sum(event.name() == "[memory]" and event.nbytes() > 0 for event in events)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("layout", ["contiguous", "head-major", "sliced"])
def test_forward_allocates_only_its_outputs(name, layout, device):
    call = example(name, torch.bfloat16, device, seq=29)
    outs = call.new_outputs()
    data = {
        "contiguous": call.data,
        "head-major": [x.transpose(1, 2).contiguous().transpose(1, 2) for x in call.data],
        "sliced": [torch.cat([x, x], -1)[..., x.shape[-1] :] for x in call.data],
    }[layout]
    assert allocations_of(lambda: call(*data, out=outs)) == 0
    assert allocations_of(lambda: call(*data)) == len(outs)
    assert allocations_of(lambda: call(*(x.requires_grad_() for x in data))) == len(outs)


def test_the_serving_fusions_allocate_only_their_outputs(device):
    arguments, gate_up = arguments_for("rope_and_cache_", device), wide((5, 4096), device=device)
    assert allocations_of(lambda: torch.ops.infini.rope_and_cache_(*arguments)) == 0
    assert allocations_of(lambda: torch.ops.infini.silu_and_mul_fp8(gate_up)) == 2
