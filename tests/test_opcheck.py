"""torch.library.opcheck, for everything in torch.ops.infini."""

import pytest
import torch

from example_calls import OPERATORS
from registered_calls import LAYOUTS, REGISTERED, calls_for, other_calls


def opcheck(calls):
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(torch.ops.infini, name).default, arguments)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_operators(name, layout, device):
    opcheck(calls_for(name, layout, device))


def test_other_ops(device):
    opcheck(other_calls(device))


def test_no_registered_op_is_left_out():
    checked = [
        *other_calls("cpu"),
        *(op for name in OPERATORS for op in calls_for(name, "contiguous", "cpu")),
    ]
    assert set(REGISTERED) == set(checked)
