"""A benchmark row is fair only if its contenders compute the same thing."""

import dataclasses
import json
import sys

import pytest
import torch

import peers
import run as benchmark
from backward import CausalSoftmaxBackward, RoPEBackward, SwiGLUBackward
from helpers import assert_accurate
from infini_ops._check.workloads import CausalSoftmax, PackedSwiGLU, RoPE, SwiGLU

WORKLOADS = [
    *(kind(5, 24) for kind in (SwiGLU, PackedSwiGLU, SwiGLUBackward)),
    *(kind(3, 5, 9) for kind in (CausalSoftmax, CausalSoftmaxBackward)),
    *(kind(5, 4, 2, 16) for kind in (RoPE, RoPEBackward)),
    RoPE(5, 4, 0, 16),
]


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_ours_and_eager_compute_the_formula(workload, device):
    inputs = workload.inputs(torch.float64, torch.device(device))
    results = workload.ours(*inputs), workload.eager(*inputs), workload.expected(*inputs)
    for ours, eager, expected in zip(*results, strict=True):
        assert_accurate(ours, expected)
        torch.testing.assert_close(eager, expected.value)


@pytest.mark.parametrize("workload", [SwiGLU(5, 24), CausalSoftmax(3, 5, 9), RoPE(5, 4, 2, 16)], ids=repr)
def test_the_in_place_call_overwrites_its_inputs_with_the_formula(workload, device):
    inputs = workload.inputs(torch.float32, torch.device(device))
    expected = workload.expected(*inputs)
    results = peers.in_place(workload)(*inputs)
    for result, right in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        assert any(result is tensor for tensor in inputs)
        assert_accurate(result, right)


def test_a_table_is_printed_and_stored(monkeypatch, capsys, tmp_path):
    table = dataclasses.replace(benchmark.TABLES["cpu"], rows=[SwiGLU(2, 64), CausalSoftmax(2, 3, 4)])
    monkeypatch.setitem(benchmark.TABLES, "cpu", table)
    file = tmp_path / "times.json"
    monkeypatch.setattr(sys, "argv", ["run.py", "--tables=cpu", "--peers", "--rows=swi", f"--json={file}"])
    benchmark.main()

    ((name, times),) = json.loads(file.read_text())["cpu"].items()
    assert (name, list(times)) == ("swiglu 2x64", ["floor", "ours", "eager", "ours in place"])
    assert capsys.readouterr().out.endswith(f"| {times['ours'] / times['eager']:.2f} |\n")
