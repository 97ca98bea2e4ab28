"""A benchmark row is fair only if its contenders compute the same thing."""

import dataclasses
import json
import sys

import pytest
import torch

import compiled
import models
import peers
import run as benchmark
from backward import (
    CausalSoftmaxBackward,
    MaskedSoftmaxBackward,
    RMSNormBackward,
    RoPEBackward,
    SwiGLUBackward,
)
from helpers import assert_accurate
from infini_ops import RoPEAlgo
from infini_ops._check import timing
from infini_ops._check.serving import HeadMajorRoPEAndCache, QuantisedSwiGLU, RoPEAndCache
from infini_ops._check.workloads import (
    AddRMSNorm,
    CausalSoftmax,
    GeGLU,
    MaskedSoftmax,
    PackedGeGLU,
    PackedSwiGLU,
    RMSNorm,
    RoPE,
    SwiGLU,
)
from options import (
    ClampedSwiGLU,
    ProjectedRoPE,
    SlicedGradientRMSNormBackward,
    TanhGeGLU,
    WindowedSoftmax,
)
from small_models import counting_our_operators, expected_counts, padded_batch, small_model
from sweep import SWEEP_ROWS

WORKLOADS = [
    *(
        kind(5, 24)
        for kind in (SwiGLU, PackedSwiGLU, SwiGLUBackward, GeGLU, PackedGeGLU, TanhGeGLU, ClampedSwiGLU)
    ),
    *(kind(2, 3, 5, cap) for kind in (MaskedSoftmax, MaskedSoftmaxBackward) for cap in (None, 2.0)),
    MaskedSoftmax(2, 3, 5, has_sinks=True),
    WindowedSoftmax(3, 5, 9, window=6),
    *(kind(3, 5, 9) for kind in (CausalSoftmax, CausalSoftmaxBackward)),
    *(kind(5, 4, 2, 16) for kind in (RoPE, RoPEBackward)),
    RoPE(5, 4, 0, 16),
    *(ProjectedRoPE(5, 4, 2, 16, algo, turning) for algo in RoPEAlgo for turning in (8, 16)),
    *(kind(5, 24) for kind in (RMSNorm, AddRMSNorm, RMSNormBackward, SlicedGradientRMSNormBackward)),
    RMSNormBackward(5, 24, adds=True),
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


@pytest.mark.parametrize(
    "workload",
    [
        QuantisedSwiGLU(5, 24),
        *(
            kind(21, 4, 2, 16, *options)
            for kind in (RoPEAndCache, HeadMajorRoPEAndCache)
            for options in [(), (True, True)]
        ),
    ],
    ids=repr,
)
def test_the_contenders_of_a_serving_row_compute_the_formula(workload, device):
    inputs = workload.inputs(torch.float32, torch.device(device))
    expected, calls = workload.expected(*inputs), peers.contenders(workload, [inputs], [])
    assert ("separate" in calls) == isinstance(workload, RoPEAndCache)
    for call in calls.values():
        for result, right in zip(call(*map(torch.clone, inputs)), expected, strict=True):
            assert_accurate(result, right)


def test_a_table_is_printed_and_stored(monkeypatch, capsys, tmp_path):
    table = dataclasses.replace(benchmark.TABLES["cpu"], rows=[SwiGLU(2, 64), CausalSoftmax(2, 3, 4)])
    monkeypatch.setitem(benchmark.TABLES, "cpu", table)
    file = tmp_path / "times.json"
    monkeypatch.setattr(sys, "argv", ["run.py", "--tables=cpu", "--peers", "--rows=swi", f"--json={file}"])
    benchmark.main()

    ((name, times),) = json.loads(file.read_text())["cpu"].items()
    assert (name, list(times)) == ("swiglu 2x64", ["floor", "ours", "eager", "ours in place"])
    assert f"| swiglu 2x64 | {times['ours'] / times['eager']:.2f} |" in capsys.readouterr().out


def test_one_command_stores_all_tables_and_draws_the_charts(monkeypatch, tmp_path):
    """The CPU stands in for the GPU."""
    small = {"gpu": [SwiGLU(1, 14336)], "sweep": [PackedSwiGLU(1, 14336)], "cpu": [RMSNorm(2, 8)]}
    assert small["sweep"][0] in SWEEP_ROWS
    for key, rows in small.items():
        table = dataclasses.replace(benchmark.TABLES[key], rows=rows, device="cpu", measure=timing.wall_time)
        monkeypatch.setitem(benchmark.TABLES, key, table)
    monkeypatch.setattr(benchmark, "what_is_missing", lambda key: None if key in small else "more")
    for tables in ([], ["--rows=nothing"]):  # the second run keeps what the first stored
        monkeypatch.setattr(sys, "argv", ["run.py", *tables, "--peers", f"--output={tmp_path}"])
        benchmark.main()

    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == ["gpu bfloat16", "sweep bfloat16", "cpu bfloat16", "cpu float32"]
    times = results["gpu bfloat16"]["rows"]["swiglu 1x14336"]
    assert f">{times['ours'] / times['floor']:.2f}<" in (tmp_path / "peers.svg").read_text()
    assert ">Tokens<" in (tmp_path / "sweep.svg").read_text()


def test_a_window_counts_the_columns_that_it_reads():
    for window in (1, 6, 20):
        workload = WindowedSoftmax(3, 5, 9, window=window)
        x, hidden = workload.inputs(torch.float32, torch.device("cpu"))
        assert workload.elements_moved == x.numel() + 3 * int((~hidden).sum())


def test_each_variant_of_the_whole_model_is_what_it_says(monkeypatch, device):
    model, batch, variants = small_model("llama", device=device), padded_batch(device), models.variants(False)
    for variant in variants * 2:
        with variant.applied_to(model), counting_our_operators() as counts:
            model(**batch)
        assert counts == (expected_counts("llama", variant.attention) if "patched" in variant.name else {})

    monkeypatch.setattr(models, "BATCH", (2, 20))
    rows = models.compare(model, variants, rounds=1)
    assert [len(row) for row in rows.values()] == [3 + (device == "cuda")] * len(variants)


def test_only_the_patched_variant_of_the_compiled_model_runs_our_operators(monkeypatch):
    monkeypatch.setattr(models, "BATCH", (2, 20))
    monkeypatch.setattr(models, "NEW_TOKENS", 2)
    counted = []

    def count(step, _device):
        with counting_our_operators() as counts:
            step()
        counted.append(counts["swiglu"])
        return 1.0

    monkeypatch.setattr(models, "milliseconds", count)
    rows = compiled.compare(small_model("llama", num_hidden_layers=1), rounds=1, backend="eager")
    assert list(rows) == ["stock, SDPA", "patched, SDPA"]
    assert counted[-6:] == [0, 0, 0, 2, 1, 1]  # decode, prefill and training
