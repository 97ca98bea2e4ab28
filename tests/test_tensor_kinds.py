"""The tensors that PyTorch makes in ordinary use are right, or clearly refused, as any argument."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import infini_ops
from example_calls import OPERATORS, SERVING_OPERATORS, example
from helpers import assert_accurate, wide
from infini_ops._check import exact
from registered_calls import REGISTERED, arguments_for

pytestmark = pytest.mark.filterwarnings("ignore:.*(nested tensors|Sparse)")
PUBLIC = [op for op in REGISTERED if not op.startswith("_")]


class Subclass(torch.Tensor):
    pass


def made_in_inference_mode(x):
    with torch.inference_mode():
        return x.clone()


def negated(x):
    return torch._neg_view(-x)


def off_its_alignment(x):
    """As in a mapped checkpoint whose header has an odd length."""
    if not x.is_cpu:
        pytest.skip("only host memory is wrapped at any address")
    return torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape).copy_(x)


def freed(x):
    """As FSDP leaves a parameter outside its module's forward."""
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


def nested(layout):
    return lambda x: torch.nested.as_nested_tensor([x.float().flatten()], layout=layout)


ACCEPTED = {
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=x.is_floating_point()),
    "subclass": lambda x: x.as_subclass(Subclass),
    "inference": made_in_inference_mode,
    "lazy clone": torch._lazy_clone,
    "negated": negated,
    "misaligned": off_its_alignment,
}
REFUSED = {
    "sparse": (lambda x: x.to_sparse(), "be a strided tensor, got layout Sparse"),
    "nested": (nested(torch.strided), "be a strided tensor, got a nested one"),
    "jagged": (nested(torch.jagged), "be a strided tensor, got a nested one"),
    "freed": (freed, r"have the \d+ bytes of storage that it spans, got 0"),
    "none": (lambda x: None, "be a tensor, got None"),
}


def places_of_tensors(arguments):
    return [i for i, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]


def outcome(op, device, changed=None, change=None):
    """All that a call returns or writes."""
    torch.manual_seed(0)
    overload = getattr(torch.ops.infini, op).default
    with torch.inference_mode(change is made_in_inference_mode), torch.no_grad():
        arguments = arguments_for(op, device)
        if change:
            arguments[changed] = change(arguments[changed].detach())
        returned = overload(*arguments)
    written = [
        x for x, formal in zip(arguments, overload._schema.arguments, strict=True) if formal.alias_info
    ]
    return written or (list(returned) if isinstance(returned, tuple) else [returned])


@pytest.mark.parametrize("kind", ACCEPTED)
@pytest.mark.parametrize("op", PUBLIC)
def test_the_result_is_that_of_a_plain_tensor(op, kind, device):
    plain, formals = outcome(op, device), getattr(torch.ops.infini, op).default._schema.arguments
    for place in places_of_tensors(arguments_for(op, device)):
        if kind == "negated" and formals[place].alias_info:
            with pytest.raises(ValueError, match=f"BAD_PARAM: {formals[place].name} .* got a negated view"):
                outcome(op, device, place, negated)
            continue
        for actual, expected in zip(outcome(op, device, place, ACCEPTED[kind]), plain, strict=True):
            torch.testing.assert_close(actual.float().as_subclass(torch.Tensor), expected.float())


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize("op", PUBLIC)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_refusal_names_the_argument(op, kind, mode, device):
    overload, (change, words) = getattr(torch.ops.infini, op).default, REFUSED[kind]
    valid = arguments_for(op, device)
    for place in places_of_tensors(valid):
        formal = overload._schema.arguments[place]
        if kind == "none" and isinstance(formal.type, torch.OptionalType):
            continue
        arguments = [*valid[:place], change(valid[place].detach()), *valid[place + 1 :]]
        with mode(), pytest.raises(ValueError, match=f"BAD_PARAM: {formal.name} must {words}"):
            overload(*arguments)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_missing_out_is_named_on_the_meta_device_too(name):
    _, *rest = (
        x.to("meta") if isinstance(x, torch.Tensor) else x for x in arguments_for(f"{name}_out", "cpu")
    )
    with pytest.raises(ValueError, match=rf"infini::{name}: BAD_PARAM: \w*out must be a tensor, got None"):
        getattr(torch.ops.infini, f"{name}_out")(None, *rest)


@pytest.mark.parametrize("name", OPERATORS)
def test_backward_refuses_memory_that_was_freed_since(name, device):
    call = example(name, device=device)
    data = call.requiring_grad()
    outputs, grads = call(*data), call.new_outputs()
    for saved in (*data, *outputs, *call.rest):
        saved.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="Was its memory freed"):
        torch.autograd.grad(outputs, data, grads)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_wrapper_subclass(name, device):
    call = example(name, device=device)
    results = call(*(TwoTensor(x, -x) for x in call.data))
    call.assert_right([y.a for y in results])
    call.assert_right([y.b for y in results], *(-x for x in call.data))


@pytest.mark.parametrize("name", ["swiglu", "geglu"])
def test_elementwise_operators_take_0_d_tensors(name, dtype, device):
    up, gate = (wide((), dtype, device).requires_grad_() for _ in range(2))
    y = getattr(infini_ops, name)(up, gate)
    assert_accurate(y, getattr(exact, name)(up, gate))
    expected = getattr(exact, f"{name}_backward")(y, up, gate)
    for actual, right in zip(torch.autograd.grad(y, (up, gate), y), expected, strict=True):
        assert_accurate(actual, right)


@pytest.mark.parametrize("op", [op for op in OPERATORS + SERVING_OPERATORS if not op.endswith("glu")])
def test_the_others_refuse_them(op, device):
    _, *rest = arguments_for(op, device)
    with pytest.raises(ValueError, match=r"BAD_TENSOR_SHAPE: .* got \[\]"):
        getattr(torch.ops.infini, op)(torch.ones((), device=device), *rest)


def test_autocast_refuses_float8_with_our_error(device):
    x = wide(8, device=device)
    with torch.autocast(device), pytest.raises(TypeError, match=r"BAD_TENSOR_DTYPE: .* got float8_e4m3fn"):
        infini_ops.swiglu(x, x.to(torch.float8_e4m3fn))
