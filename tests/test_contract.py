"""What holds for every operator."""

import pytest
import torch

from example_calls import OPERATORS, example
from helpers import assert_writes_only

pytestmark = pytest.mark.parametrize("name", OPERATORS)


def test_results_are_new_contiguous_and_repeatable(name, dtype, device):
    call = example(name, dtype, device)
    data = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in call.data]
    results = call(*data)
    call.assert_right(results)
    assert all(y.is_contiguous() and y.dtype == dtype and y.device == data[0].device for y in results)
    assert all(map(torch.equal, data, call.data))
    assert all(map(torch.equal, results, call(*data)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_results_are_rounded_once_and_to_nearest(name, dtype, device):
    """Truncation stays within 1 ulp. It misses half of the nearest values, and rounding twice a quarter."""
    call = example(name, dtype, device, seq=29)
    for actual, expected in zip(call(), call.plain(), strict=True):
        nearest = expected.to(dtype)
        assert (actual == nearest)[nearest != expected].float().mean() > 0.9


def test_outs_of_another_layout_than_the_inputs(name, device):
    call = example(name, device=device)
    outs = tuple(torch.cat([y, y], dim=2)[:, :, : y.shape[2]] for y in call.new_outputs())
    assert_writes_only(lambda: call(out=outs), *zip(outs, call.expected(), strict=True))


def test_both_doors_agree(name, device):
    call = example(name, device=device)
    results, outs = getattr(torch.ops.infini, name)(*call.arguments), call.new_outputs()
    assert getattr(torch.ops.infini, f"{name}_out")(*outs, *call.arguments) is None
    for other in (results if isinstance(results, tuple) else (results,), outs):
        assert all(map(torch.equal, call(), other))


def test_out_is_returned_with_a_new_version(name, device):
    call = example(name, device=device)
    outs = call.new_outputs()
    versions = [tensor._version for tensor in (*outs, *call.data)]
    assert all(returned is out for returned, out in zip(call(out=outs), outs, strict=True))
    bumps = [tensor._version - old for tensor, old in zip((*outs, *call.data), versions, strict=True)]
    assert bumps == [1] * len(outs) + [0] * len(call.data)


@pytest.mark.parametrize("on_output", [False, True])
def test_out_refuses_to_lose_a_gradient(name, on_output, device):
    call = example(name, device=device)
    outs = call.new_outputs()
    (outs if on_output else call.data)[-1].requires_grad_()
    before = [out.clone() for out in outs]
    with pytest.raises(
        RuntimeError, match=f"infini::{name}_out: out= does not support automatic differentiation"
    ):
        call(out=outs)
    assert all(map(torch.equal, outs, before))
    with torch.no_grad():
        call.assert_right(call(out=outs))


def test_inference_tensors_are_written_only_in_inference_mode(name, device):
    call = example(name, device=device)
    with torch.inference_mode():
        outs = call.new_outputs()
    before = [out.clone() for out in outs]
    with pytest.raises(RuntimeError, match="inference tensor"):
        call(out=outs)
    assert all(map(torch.equal, outs, before))
    with torch.inference_mode():
        call.assert_right(call(out=outs))


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"seq": 0}])
def test_empty_tensors(name, sizes, dtype, device):
    call = example(name, dtype, device, **sizes)
    call.assert_right(call())
    call.assert_right(call(out=call.new_outputs()))


def test_negated_views(name, device):
    call = example(name, device=device)
    negated = [torch.complex(x, -x).conj().imag for x in call.data]
    assert negated[0].is_neg()
    call.assert_right(call(*negated))
    call.assert_right(call(*negated, out=call.new_outputs()))
    with pytest.raises(ValueError, match=r"BAD_PARAM: .* got a negated view"):
        call(out=tuple(torch.complex(out, out).conj().imag for out in call.new_outputs()))


def test_a_stride_past_32_bits(name, device):
    call = example(name, torch.float16, device)
    buffer = torch.empty(2**31 + 2**16, dtype=torch.float16, device=device)  # mostly never touched

    def spread(x, offset):
        return buffer.as_strided(x.shape, (2**31, *x.stride()[1:]), offset).copy_(x)

    data = [spread(x, 2**12 * i) for i, x in enumerate(call.data)]
    outs = tuple(spread(out, 2**12 * (i + 2)) for i, out in enumerate(call.new_outputs()))
    call.assert_right(call(*data, out=outs))
