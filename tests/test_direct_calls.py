"""The functions reach the dispatcher by a short way, which must do just what torch.ops does."""

import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import infini_ops
from example_calls import OPERATORS, example
from helpers import wide
from infini_ops._operator import entry

X = wide((2, 3, 8))


def outcome(function, *arguments):
    try:
        return function(*arguments).tolist()
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            ("causal_softmax", (X, scale))
            for scale in [0.5, 2, True, np.float32(0.5), "1", None, float("nan")]
        ),
        *(("causal_softmax", (X, 1.0, None, n)) for n in [2, True, np.int64(2), 2.0, 0, 2**63, -(2**63) - 1]),
        *(("geglu", (X, X, word)) for word in ["tanh", "tänh", "\ud800", "tanh\0", b"tanh", 1, None]),
        *(("swiglu", (X, gate)) for gate in [torch.nn.Parameter(X), None, 1.0, [X], X[0], X.double()]),
        ("swiglu", (X,)),
        ("swiglu", (X, X, 1.0, None, 0.0, 0.0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_result_or_error_is_that_of_torch_ops(name, arguments):
    assert outcome(entry(name), *arguments) == outcome(getattr(torch.ops.infini, name).default, *arguments)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_function_mode_and_a_subclass_see_the_call(name):
    call, seen = example(name), []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    class Marked(torch.Tensor):
        pass

    with Watching():
        call()
    assert seen == [getattr(torch.ops.infini, name).default]
    assert all(type(y) is Marked for y in call(*(x.as_subclass(Marked) for x in call.data)))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_call_keeps_no_reference(name):
    call = example(name)
    results = call()

    def references():
        return [(sys.getrefcount(x), x._use_count()) for x in (*call.data, *results)]

    before = references()
    call(out=results)
    with pytest.raises(TypeError):
        call(out=[y.int() for y in results])
    dropped = [weakref.ref(y) for y in call()]
    assert references() == before
    assert all(reference() is None for reference in dropped)


def test_other_threads_run_during_a_call():
    """Without turns by the clock, the other thread gets its own only where the call lets go of the GIL."""
    x, interval, may_run, has_run = wide((500, 4096)), sys.getswitchinterval(), threading.Event(), []
    thread = threading.Thread(target=lambda: has_run.append(may_run.wait()))
    sys.setswitchinterval(1000)
    try:
        thread.start()
        may_run.set()
        for _ in range(1000):
            if not has_run:
                infini_ops.swiglu(x, x, out=x)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        thread.join()
