"""Any valid call is right, and writes nothing but its outputs."""

import pytest
import torch

import infini_ops
from drawing import Drawing, property_test
from example_calls import OPERATORS
from helpers import GUARD, assert_accurate, assert_writes_only, extent_of, snapshot
from infini_ops._check import exact

each_operator = pytest.mark.parametrize("name", OPERATORS)


def tensors_of(call):
    return [argument for argument in call.arguments if isinstance(argument, torch.Tensor)]


def in_place(drawing, call):
    call.data = [drawing.moved(x) for x in call.data]
    if call.name.endswith("and_mul"):
        return [drawing.one_of(*exact.up_and_gate(*call.data))]
    if call.name.endswith("glu"):
        return [drawing.one_of(*call.data)]
    may_swap = call.name == "add_rms_norm" and call.data[0].dtype == call.data[1].dtype
    return call.data[::-1] if may_swap and drawing.sometimes() else call.data


def elsewhere(drawing, call):
    return [drawing.tensor(y.shape, y.dtype) for y in call()]


def interleaved(drawing, call):
    """Inputs and outputs of the main dtype become slices of one buffer."""
    tensors = [*call.data, *elsewhere(drawing, call)]
    members = {i: x for i, x in enumerate(tensors) if x.dtype == drawing.dtype}
    room = [max(sizes) for sizes in zip(*(x.shape for x in members.values()), strict=True)]
    for (i, x), part in zip(members.items(), drawing.tensor([len(members), *room]), strict=True):
        tensors[i] = part[tuple(map(slice, x.shape))].copy_(x)
    call.data = tensors[: len(call.data)]
    return tensors[len(call.data) :]


@each_operator
@property_test(examples=100)
def test_forward(name, device, data):
    drawing = Drawing(data, device)
    drawing.has_specials = drawing.sometimes()
    call = drawing.call(name)
    before = snapshot(tensors_of(call))
    expected, results = call.expected(), call()
    for result, right in zip(results, expected, strict=True):
        assert result.is_contiguous()
        assert_accurate(result, right)
    assert all(map(torch.equal, snapshot(tensors_of(call)), before))

    outs = tuple(drawing.one_of(elsewhere, in_place, interleaved)(drawing, call))
    assert_writes_only(lambda: call(out=outs), *zip(outs, expected, strict=True))


def expected_gradients(call, results, grads):
    """Pairs of an argument and its gradient."""
    x, options = call.data[0], call.options
    if call.name.startswith("rope"):
        pos_ids, sin, cos = call.rest
        return list(
            zip(call.data, (exact.rope(grad, pos_ids, -sin, cos, **options) for grad in grads), strict=True)
        )
    if call.name.endswith("softmax"):
        (grad,), (y,), mask = grads, results, call.rest[0] if call.rest else options["mask"]
        pairs = [(x, exact.masked_softmax_backward(grad, y, x, options["scale"], options["softcap"]))]
        if mask is not None and mask.is_floating_point():
            pairs.append((mask, exact.mask_gradient(grad, y, mask)))
        if options["sinks"] is not None:
            pairs.append((options["sinks"], exact.sinks_gradient(grad, y, *call.expected())))
        return pairs
    if call.name.endswith("norm"):
        normalised = results[1] if len(results) == 2 else x
        of_x, of_weight = exact.rms_norm_backward(grads[0], normalised, *call.rest, *grads[1:], **options)
        return [*((summand, of_x) for summand in call.data), (*call.rest, of_weight)]
    backward = exact.geglu_backward if call.name.startswith("ge") else exact.swiglu_backward
    if call.name.endswith("glu"):
        return list(zip(call.data, backward(*grads, *call.data, **options), strict=True))
    halves = backward(*grads, *exact.up_and_gate(x), **options)[::-1]
    terms = [torch.zeros_like(half.value) + half.terms for half in halves]
    return [(x, exact.Exact(torch.cat([half.value for half in halves], -1), torch.cat(terms, -1)))]


@each_operator
@property_test(examples=60)
def test_backward(name, device, data):
    drawing = Drawing(data, device)
    call = drawing.call(name)
    results = call()
    grads = [drawing.input(y.shape, y.dtype) for y in results]
    pairs = expected_gradients(call, results, grads)
    learning = [pair for pair in pairs if not drawing.sometimes()] or pairs
    inputs = [argument.requires_grad_() for argument, _ in learning]

    before = snapshot([*tensors_of(call), *grads])
    reached = [(y, grad) for y, grad in zip(call(), grads, strict=True) if y.requires_grad]
    outputs, their_grads = zip(*reached, strict=True)
    for actual, (argument, right) in zip(
        torch.autograd.grad(outputs, inputs, their_grads), learning, strict=True
    ):
        assert actual.dtype == argument.dtype
        assert_accurate(actual, right)
    with torch.no_grad():
        assert all(map(torch.equal, snapshot([*tensors_of(call), *grads]), before))


@each_operator
@property_test(examples=60)
def test_an_out_anywhere_in_an_inputs_buffer_is_refused_or_right(name, device, data):
    drawing = Drawing(data, device)
    call = drawing.call(name)
    outs, victim = elsewhere(drawing, call), drawing.one_of(*tensors_of(call))
    which = drawing.integer(0, len(outs) - 1)
    out = outs[which]
    strides = victim.stride() if victim.dim() == out.dim() and drawing.one_of(True, False) else out.stride()
    start = victim.storage_offset() * victim.element_size() // out.element_size()
    offset = max(0, start + drawing.one_of(0, 1, -1, drawing.integer(-GUARD, GUARD)))
    storage, needed = victim.untyped_storage(), offset + extent_of(out.shape, strides) + GUARD
    storage.resize_(max(storage.nbytes(), needed * out.element_size()))
    out.set_(storage, offset, out.shape, strides)

    expected, before = call.expected(), snapshot([*outs, *tensors_of(call)])
    try:
        assert_writes_only(lambda: call(out=tuple(outs)), *zip(outs, expected, strict=True))
    except ValueError as error:
        assert "BAD_TENSOR_STRIDES" in str(error)
        assert all(map(torch.equal, snapshot([*outs, *tensors_of(call)]), before))


@property_test(examples=150)
def test_rope_and_cache(device, data):
    Drawing(data, device).cache_call().check()


@property_test(examples=100)
def test_silu_and_mul_fp8(device, data):
    (gate_up,) = Drawing(data, device).call("silu_and_mul_fp8").data
    for actual, right in zip(
        infini_ops.silu_and_mul_fp8(gate_up), exact.silu_and_mul_fp8(gate_up), strict=True
    ):
        assert_accurate(actual, right)
