import torch

import infini_ops
from helpers import OPERATORS, run_python
from infini_ops import __main__ as main_job
from infini_ops._check.workloads import SwiGLU


def test_the_main_job_checks_every_operator(device):
    process = run_python("-m", "infini_ops", "--device", device)
    assert process.returncode == 0, process.stderr
    assert f"built against torch {torch.__version__}" in process.stdout
    assert [line.split()[0] for line in process.stdout.splitlines() if line.endswith(" ok")] == OPERATORS


def test_the_main_job_fails_on_a_wrong_result(monkeypatch, capsys):
    swiglu = infini_ops.swiglu
    monkeypatch.setattr(infini_ops, "swiglu", lambda up, gate: swiglu(up, gate) * 1.02)
    monkeypatch.setattr(main_job, "WORKLOADS", [SwiGLU(4, 64)])
    assert main_job.main([]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_another_torch_is_told_how_to_rebuild():
    process = run_python("-c", "import torch; torch.__version__ = '9.9.9'; import infini_ops")
    assert "but this is 9.9.9. Build it from the source with `pip install" in process.stderr
