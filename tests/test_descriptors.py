import dataclasses
import pickle

import pytest
import torch

import infini_ops
from example_calls import example
from helpers import assert_accurate, strided, tables, wide
from infini_ops import (
    CausalSoftmaxDescriptor,
    DescriptorError,
    RoPEAlgo,
    RoPEDescriptor,
    Status,
    SwiGLUDescriptor,
    TensorDescriptor,
)
from infini_ops._check import exact

DESCRIPTORS = {"rope": RoPEDescriptor, "causal_softmax": CausalSoftmaxDescriptor, "swiglu": SwiGLUDescriptor}
each_operator = pytest.mark.parametrize("name", DESCRIPTORS)


def refused_with(status):
    return pytest.raises(DescriptorError, match=status.name, check=lambda error: error.status is status)


def test_status_values():
    assert {status.name: status.value for status in Status} == {
        "SUCCESS": 0,
        "INTERNAL_ERROR": 1,
        "BAD_PARAM": 3,
        "DEVICE_TYPE_NOT_SUPPORTED": 5,
        "DEVICE_ARCHITECTURE_NOT_SUPPORTED": 8,
        "BAD_TENSOR_DTYPE": 10,
        "BAD_TENSOR_SHAPE": 11,
        "BAD_TENSOR_STRIDES": 12,
    }


def test_tensor_descriptors():
    assert TensorDescriptor(torch.float16, [2, 3]) == TensorDescriptor.of(torch.empty(2, 3).half())
    assert TensorDescriptor.of(torch.empty(2, 3).t()).strides == (1, 3)
    with refused_with(Status.BAD_TENSOR_DTYPE):
        TensorDescriptor("float16", [2])
    with refused_with(Status.BAD_TENSOR_SHAPE):
        TensorDescriptor(torch.float16, [-1])
    for strides in ([1], [3, -1]):
        with refused_with(Status.BAD_TENSOR_STRIDES):
            TensorDescriptor(torch.float16, [2, 3], strides)


@each_operator
@pytest.mark.parametrize("describe", [TensorDescriptor.of, lambda tensor: tensor])
def test_calculate(name, describe, dtype, device):
    call = example(name, dtype, device)
    (out,) = call.new_outputs()
    descriptor = DESCRIPTORS[name].create(*map(describe, [out, *call.arguments]), device=device)
    assert descriptor.workspace_size == 0
    assert descriptor.calculate(out, *call.arguments) is out
    call.assert_right([out])


def test_rope_options_and_info():
    x, (sin, cos) = wide((2, 5, 3, 16)), tables(5, 4)
    descriptor = RoPEDescriptor.create(x, x, None, sin, cos, RoPEAlgo.GPT_J, rotary_dim=8)
    assert dataclasses.asdict(descriptor.info) == {
        "dtype": torch.float32,
        "batch": 2,
        "seqlen": 5,
        "nhead": 3,
        "dhead": 16,
        "table_len": 5,
        "table_dim": 4,
        "algo": RoPEAlgo.GPT_J,
    }
    expected = exact.rope(x, None, sin, cos, 0, 8)
    assert_accurate(descriptor.calculate(x, x, None, sin, cos), expected)
    with refused_with(Status.BAD_PARAM):
        descriptor.calculate(x, x, torch.arange(5), sin, cos)


def test_softmax_options_and_info():
    x = wide((2, 3, 4, 9))
    descriptor = CausalSoftmaxDescriptor.create(x, x, scale=0.5)
    assert (descriptor.info.batch, descriptor.info.seq_len, descriptor.info.total_seq_len) == (6, 4, 9)
    expected = exact.causal_softmax(x, 0.5)
    assert_accurate(descriptor.calculate(x, x), expected)


def test_no_memory_is_needed():
    huge = TensorDescriptor(torch.bfloat16, [2**24, 2**24])
    assert SwiGLUDescriptor.create(huge, huge, huge).info.shape == (2**24, 2**24)


@each_operator
def test_create_applies_the_operators_rules(name):
    call = example(name)
    shape = call.data[0].shape
    for status, out in {
        Status.BAD_TENSOR_DTYPE: TensorDescriptor(torch.float16, shape),
        Status.BAD_TENSOR_SHAPE: TensorDescriptor(torch.float32, shape[1:]),
        Status.BAD_TENSOR_STRIDES: TensorDescriptor(torch.float32, shape, [1] * len(shape)),
    }.items():
        with refused_with(status):
            DESCRIPTORS[name].create(out, *call.arguments)


@each_operator
def test_calculate_refuses_other_tensors(name):
    call = example(name)
    (out,) = call.new_outputs()
    descriptor = DESCRIPTORS[name].create(out, *call.arguments, device="cpu")
    before, (x, *rest) = out.clone(), call.arguments
    for status, other in {
        Status.BAD_TENSOR_DTYPE: x.half(),
        Status.BAD_TENSOR_SHAPE: x[:1],
        Status.BAD_TENSOR_STRIDES: strided(x.shape, [2 * stride for stride in x.stride()], x.dtype, "cpu"),
    }.items():
        with refused_with(status):
            descriptor.calculate(out, other, *rest)
    with refused_with(Status.BAD_PARAM):
        descriptor.calculate(*(tensor.to("meta") for tensor in (out, *call.arguments)))
    assert torch.equal(out, before)


@pytest.mark.parametrize("other", [None, (2, 4)])
def test_create_takes_only_tensors_and_their_descriptors(other):
    with refused_with(Status.BAD_PARAM) as error:
        CausalSoftmaxDescriptor.create(other, torch.ones(2, 4))
    assert "y must be a tensor or a TensorDescriptor" in str(error.value)


def test_a_descriptor_refuses_a_tensor_as_scale():
    with refused_with(Status.BAD_PARAM):
        CausalSoftmaxDescriptor.create(torch.ones(2, 4), torch.ones(2, 4), scale=torch.ones(()))


def test_devices_without_kernels():
    x = TensorDescriptor(torch.float32, [4])
    for device in ["xpu", "mps"] + ([] if infini_ops.build_info()["gpu_vendor"] else ["cuda"]):
        with refused_with(Status.DEVICE_TYPE_NOT_SUPPORTED) as error:
            SwiGLUDescriptor.create(x, x, x, device=device)
        assert "pip install" in str(error.value)
    with refused_with(Status.BAD_PARAM):
        SwiGLUDescriptor.create(x, x, x, device="abacus")


def test_descriptors_are_immutable_values():
    x = TensorDescriptor(torch.float32, [4])
    descriptor = SwiGLUDescriptor.create(x, x, x)
    for target, field in [
        (descriptor, "info"),
        (descriptor, "workspace_size"),
        (descriptor.info, "shape"),
        (x, "dtype"),
    ]:
        with pytest.raises(AttributeError):
            setattr(target, field, None)
    assert {descriptor} == {pickle.loads(pickle.dumps(descriptor))}
    assert pickle.loads(pickle.dumps(DescriptorError(Status.BAD_PARAM, "no"))).status is Status.BAD_PARAM
