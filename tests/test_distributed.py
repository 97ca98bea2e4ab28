from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import run_python
from sharded_checks import CHECKS

RANK_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",  # a cached graph would hide a change in how calls are traced
}


@pytest.mark.parametrize("count", CHECKS)
def test_ranks(count, device, tmp_path):
    def run_rank(rank):
        arguments = str(rank), str(count), device, str(tmp_path / "store")
        return run_python("-X", "faulthandler", "tests/sharded_checks.py", *arguments, **RANK_ENVIRONMENT)

    with ThreadPoolExecutor(count) as pool:
        ranks = list(pool.map(run_rank, range(count)))
    for rank in ranks:
        assert rank.returncode == 0, "\n".join(r.stdout + r.stderr[-4000:] for r in ranks)
        assert rank.stdout.count("passed") == len(CHECKS[count])


@pytest.mark.parametrize(
    "imports",
    [
        "import infini_ops; assert not {'torch.distributed.tensor', 'torch._dynamo'} & set(sys.modules)",
        "import infini_ops, importlib.util; importlib.util.find_spec('torch.distributed.tensor')",
        "import infini_ops, torch.distributed.fsdp",
        "import torch.distributed.tensor, infini_ops",
    ],
)
def test_the_rules_load_with_dtensor_and_not_before(imports):
    loaded = "import torch.distributed.tensor; assert 'infini_ops._sharding.rules' in sys.modules"
    process = run_python("-c", f"import sys; {imports}; {loaded}")
    assert process.returncode == 0, process.stderr
