import json
import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
INFINICORE_LAYOUTS = json.loads((ROOT / "tests" / "data" / "infinicore_layouts.json").read_text())

GUARD = 64  # elements on both sides of a view, which no call may change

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


def extent_of(shape, strides):
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True) if size)


def strided(shape, strides, dtype, device, offset=0):
    """A view with random values, in a buffer that has more of them on both sides."""
    strides = strides or torch.empty(shape, device="meta").stride()
    buffer = wide(GUARD + offset + extent_of(shape, strides) + GUARD, dtype, device)
    return buffer.as_strided(shape, strides, GUARD + offset)


def whole_buffer(view):
    return view.as_strided([view.untyped_storage().nbytes() // view.element_size()], [1], 0)


def bits(tensor):
    return tensor.view(
        {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    )


def snapshot(arguments):
    """The bytes of each argument that has any."""
    tensors = [
        x for x in arguments if type(x) is torch.Tensor and x.layout == torch.strided and not x.is_meta
    ]
    return [
        torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage()).clone() for x in tensors
    ]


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
