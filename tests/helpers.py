import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch

import infini_ops
from infini_ops._check import exact

ROOT = Path(__file__).parent.parent
INFINICORE_LAYOUTS = json.loads((ROOT / "tests" / "data" / "infinicore_layouts.json").read_text())

# A softmax row for each kind of kernel: part of a warp, ragged, a block, a small cluster and a large one.
WIDTHS = [8, 37, 1024, 4099, 20_003, 140_000]


def infinicore_cases(op):
    return [(layout, mode) for layout in INFINICORE_LAYOUTS[op] for mode in layout["modes"]]


def wide(shape, dtype=torch.float32, device="cpu"):
    """Random values of both signs, over several orders of magnitude."""
    # A CPU draws float64 several times slower.
    drawn_as = torch.float32 if str(device) == "cpu" and dtype != torch.float64 else torch.float64
    magnitudes = torch.empty(shape, device=device, dtype=drawn_as).uniform_(-5, 3).exp()
    return (torch.randn_like(magnitudes) * magnitudes).to(dtype)


def tables(*shape, dtype=torch.float32, device="cpu"):
    angles = torch.rand(shape, dtype=torch.float64, device=device) * 100
    return angles.sin().to(dtype), angles.cos().to(dtype)


def additive_mask(shape, dtype, device):
    return wide(shape, dtype, device).masked_fill(torch.rand(shape, device=device) < 0.3, -torch.inf)


def gradients_like(y):
    """Contiguous, stride 0 as from sum(), transposed, and sliced off alignment."""
    make = lambda shape: wide(shape, y.dtype, y.device)  # noqa: E731
    yield make(y.shape)
    yield make(()).expand(y.shape)
    yield make(y.mT.shape).mT
    yield make((*y.shape[:-1], y.shape[-1] + 3))[..., 3:]


def strided(shape, strides, dtype, device, offset=0):
    """A view with random values, in a buffer that has more of them on both sides."""
    strides = strides or torch.empty(shape, device="meta").stride()
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True) if size)
    return wide(64 + offset + extent + 64, dtype, device).as_strided(shape, strides, 64 + offset)


def whole_buffer(view):
    return view.as_strided([view.untyped_storage().nbytes() // view.element_size()], [1], 0)


def assert_accurate(actual, expected):
    error = expected.error_of(actual)
    if error.numel() and error.max() > 1:
        index = tuple(int(i) for i in torch.unravel_index(error.argmax(), error.shape))
        raise AssertionError(
            f"{int((error > 1).sum())} of {list(error.shape)} are wrong. At {index}, expected "
            f"{expected.value[index].item()}, got {actual[index].item()}: {error.max():.3g} x the limit"
        )


def assert_writes_only(call, *outs_and_expected):
    """Checks each output, and that the rest of their buffers is as it was."""
    outs = [out for out, _ in outs_and_expected]
    before = [whole_buffer(out).clone() for out in outs]
    call()
    for (out, expected), old in zip(outs_and_expected, before, strict=True):
        assert_accurate(out, expected)
        for written in (other for other in outs if shares_buffer(other, out)):
            old.as_strided(written.shape, written.stride(), written.storage_offset()).copy_(written)
        torch.testing.assert_close(whole_buffer(out), old, rtol=0, atol=0, equal_nan=True)


def shares_buffer(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=900
    )


@dataclass
class Example:
    """A small valid call, for tests of what all operators have in common."""

    name: str
    data: list  # the tensors that the outputs correspond to
    rest: list  # the other positional arguments
    options: dict = field(default_factory=dict)  # in the order of the schema

    @property
    def arguments(self):
        return [*self.data, *self.rest, *self.options.values()]

    def __call__(self, *data, out=None):
        """Takes and returns a tuple of outputs, however many there are."""
        if out is not None and len(out) == 1:
            (out,) = out
        result = getattr(infini_ops, self.name)(*(data or self.data), *self.rest, **self.options, out=out)
        return result if isinstance(result, tuple) else (result,)

    def expected(self, *data):
        data = data or self.data
        if self.name.startswith("rope"):
            return tuple(exact.rope(x, *self.rest) for x in data)
        expected = getattr(exact, self.name)(*data, *self.rest, **self.options)
        return expected if isinstance(expected, tuple) else (expected,)

    def plain(self, *data):
        """The float64 formula, for autograd to differentiate."""
        return tuple(expected.value for expected in self.expected(*data))

    def requiring_grad(self):
        return [x.detach().requires_grad_() for x in self.data]

    def new_outputs(self):
        return tuple(wide(e.value.shape, self.data[0].dtype, self.data[0].device) for e in self.expected())

    def assert_right(self, results, *data):
        for result, expected in zip(results, self.expected(*data), strict=True):
            assert_accurate(result, expected)


OPERATORS = [
    "rope",
    "rope_qk",
    "causal_softmax",
    "masked_softmax",
    "swiglu",
    "silu_and_mul",
    "geglu",
    "gelu_and_mul",
    "rms_norm",
    "add_rms_norm",
]
SERVING_OPERATORS = ["rope_and_cache_", "silu_and_mul_fp8"]  # which have no gradient and no out=
CLAMPED = {"alpha": 1.702, "limit": 7.0, "up_bias": 1.0}  # as in gpt-oss


def backward_op(name):
    return f"_{name.removeprefix('add_')}_backward"


def example(name, dtype=torch.float32, device="cpu", batch=2, seq=5):
    """Of two operators that share their kernels, one is called plainly and the other with all options."""
    if name.startswith("rope"):
        heads = [4, 2] if name == "rope_qk" else [4]
        rest = [torch.randint(20, (batch, seq), device=device), *tables(20, 8, dtype=dtype, device=device)]
        return Example(name, [wide((batch, seq, count, 16), dtype, device) for count in heads], rest)
    shape = (batch, 4, seq, 2 * seq + 6)
    data = [
        wide(shape, dtype, device) for _ in range(2 if name.endswith("glu") or name.startswith("add") else 1)
    ]
    if name.endswith("norm"):
        options = {"eps": 0.01, "weight_offset": 1.0} if name == "add_rms_norm" else {}
        return Example(name, data, [wide(shape[-1], dtype, device)], options)
    if name == "masked_softmax":
        options = {"scale": 0.5, "softcap": 20.0, "sinks": wide(4, dtype, device).clamp(-3, 3)}
        return Example(name, data, [additive_mask((batch, 1, *shape[2:]), dtype, device)], options)
    return Example(
        name, data, [], {"silu_and_mul": CLAMPED, "gelu_and_mul": {"approximate": "tanh"}}.get(name, {})
    )
