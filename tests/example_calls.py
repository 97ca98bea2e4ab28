"""The list of operators, and a small valid call of each."""

from dataclasses import dataclass, field

import torch

import infini_ops
from helpers import additive_mask, assert_accurate, tables, wide
from infini_ops._check import exact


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
            return tuple(exact.rope(x, *self.rest, **self.options) for x in data)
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
