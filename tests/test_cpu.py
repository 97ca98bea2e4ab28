"""The builds of the CPU kernels that this machine would not choose by itself, and threads."""

import pytest
import torch

import infini_ops
from example_calls import OPERATORS, example
from helpers import run_python
from sanitize import ISAS, KERNEL_TESTS

CAPABILITIES = {isa: capability for capability, isa in ISAS.items()}

# The tests that a vector's width or its arithmetic could fail. `make sanitize` runs the others too.
OF_VECTORS = ["short_width", "every_alignment", "head_sizes", "every_16_bit", "extreme", "caps"]
OF_VECTORS += ["special and not 140000", "float8_saturates", "drift", "equal_weights"]


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_lesser_instruction_sets(isa):
    ranked = list(CAPABILITIES)
    if ranked.index(isa) >= ranked.index(infini_ops.build_info()["cpu_isa"]):
        pytest.skip(f"{isa} is not below this machine's own instruction set")
    setting = {"ATEN_CPU_CAPABILITY": CAPABILITIES[isa]}
    chosen = run_python("-c", "import infini_ops; print(infini_ops.build_info()['cpu_isa'])", **setting)
    assert chosen.stdout.strip() == isa

    files = [f"tests/test_{name}.py" for name in KERNEL_TESTS]
    quick = " or ".join(OF_VECTORS)
    tests = run_python(
        "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-m", "not gpu", "-k", quick, *files, **setting
    )
    assert tests.returncode == 0, tests.stdout[-4000:]


@pytest.mark.parametrize("name", OPERATORS)
def test_the_number_of_threads_does_not_change_a_bit(name, dtype):
    call, threads = example(name, dtype, batch=37, seq=29), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = call()
        torch.set_num_threads(5)
        assert all(map(torch.equal, call(), alone))
    finally:
        torch.set_num_threads(threads)
    call.assert_right(alone)
