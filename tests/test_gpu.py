"""What only a GPU has: streams, graphs, and room for tensors past 32-bit offsets."""

import pytest
import torch

import infini_ops
from example_calls import OPERATORS, Example, example
from helpers import assert_accurate, run_python, tables, wide
from infini_ops._check import exact
from serving_calls import CacheCall

pytestmark = pytest.mark.gpu


def fill_late(stream, targets, values):
    """Keeps the stream busy and then fills the targets, so that a kernel on another stream is too early."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        for target, value in zip(targets, values, strict=True):
            target.copy_(value)


@pytest.mark.parametrize("name", OPERATORS)
def test_work_goes_to_the_current_stream(name):
    call, stream = example(name, device="cuda"), torch.cuda.Stream()
    data, outs = [torch.zeros_like(x) for x in call.data], call()
    fill_late(stream, data, call.data)
    with torch.cuda.stream(stream):
        call(*data, out=outs)
    torch.cuda.synchronize()
    call.assert_right(outs)


def test_a_descriptor_takes_a_stream():
    call, stream = example("swiglu", device="cuda"), torch.cuda.Stream()
    data, (out,) = [torch.zeros_like(x) for x in call.data], call()
    descriptor = infini_ops.SwiGLUDescriptor.create(out, *data, device="cuda")
    fill_late(stream, data, call.data)
    descriptor.calculate(out, *data, stream=stream)
    torch.cuda.synchronize()
    call.assert_right([out])


def test_a_descriptor_refuses_a_missing_gpu():
    x = torch.empty(4)
    with pytest.raises(infini_ops.DescriptorError, match="BAD_PARAM: device must exist"):
        infini_ops.SwiGLUDescriptor.create(x, x, x, device=f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize("name", OPERATORS)
def test_a_gpu_that_is_not_current(name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    call = example(name, device="cuda:1")
    call.assert_right(call())
    assert torch.cuda.current_device() == 0


def capture_first_calls():
    calls = [example(name, device="cuda") for name in OPERATORS]
    calls.append(
        Example("causal_softmax", [wide((2, 50_000), device="cuda")], [])
    )  # a cluster, if there are any
    cache_call, gate_up = (
        CacheCall(device="cuda", normed="qk", float8="kv"),
        torch.zeros(3, 64, device="cuda"),
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call() for call in calls]
        cache_call.run()
        quantised = infini_ops.silu_and_mul_fp8(gate_up)
    gate_up.normal_()
    cache_call.slots[2] = -1
    cache_call.k_scale.fill_(0.7)
    for call in calls:
        for x in call.data:
            x.copy_(wide(x.shape, device="cuda"))
    cache_call.check(graph.replay)
    for actual, expected in zip(quantised, exact.silu_and_mul_fp8(gate_up), strict=True):
        assert_accurate(actual, expected)
    for call, result in zip(calls, results, strict=True):
        call.assert_right(result)


def test_the_first_call_of_a_process_can_be_captured():
    process = run_python("-c", "import test_gpu; test_gpu.capture_first_calls()", PYTHONPATH="tests")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("name", OPERATORS)
def test_backward_in_a_captured_graph(name):
    call = example(name, device="cuda")
    data, grads, graph = call.requiring_grad(), call.new_outputs(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = torch.autograd.grad(call(*data), data, grads)
    for tensor in (*call.data, *grads):
        tensor.copy_(wide(tensor.shape, device="cuda"))
    graph.replay()
    data = call.requiring_grad()
    assert all(map(torch.equal, captured, torch.autograd.grad(call(*data), data, grads)))


@pytest.mark.parametrize("width", [128, 20_000, 70_000])
def test_a_weights_gradient_in_a_captured_graph(width):
    x, weight, graph = (
        torch.zeros(50, width, device="cuda"),
        wide(width, device="cuda").requires_grad_(),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        (captured,) = torch.autograd.grad(infini_ops.rms_norm(x, weight), weight, x)
    x.normal_()
    graph.replay()
    assert_accurate(captured, exact.rms_norm_backward(x, x, weight)[1])


def huge(*shape):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def samples(length):
    return [0, length // 4, length // 2 - 1, length // 2, length - 2, length - 1]


@pytest.mark.parametrize("width", [28672, 28674], ids=["packs", "elements"])
def test_gate_up_past_32_bits(width):
    gate_up = huge(149_910, width)
    rows = samples(len(gate_up))
    y = infini_ops.silu_and_mul(gate_up.requires_grad_())
    assert_accurate(y[rows], exact.silu_and_mul(gate_up[rows]))

    y.backward(y.detach())
    expected = exact.swiglu_backward(y[rows], *reversed(gate_up[rows].chunk(2, -1)))
    for actual, half in zip(reversed(gate_up.grad[rows].chunk(2, -1)), expected, strict=True):
        assert_accurate(actual, half)


@pytest.mark.parametrize("shape", [(1_048_577, 4096), (1_048_577, 4099), (14_811_001, 290), (2**30 + 5, 2)])
def test_rms_norm_past_32_bits(shape):
    x, weight = huge(*shape), wide(shape[1], device="cuda")
    rows, grad = samples(len(x)), torch.zeros_like(x)
    grad[rows] = x[rows].flip(0)
    grad_x, grad_weight = torch.ops.infini._rms_norm_backward(grad, x, weight, None, 1e-6, 0.0, True)
    for actual, expected in zip(
        (grad_x[rows], grad_weight), exact.rms_norm_backward(grad[rows], x[rows], weight), strict=True
    ):
        assert_accurate(actual, expected)
    expected = exact.add_rms_norm(x[rows], grad[rows], weight)
    for actual, right in zip(infini_ops.add_rms_norm(x, grad, weight, out=(x, grad)), expected, strict=True):
        assert_accurate(actual[rows], right)


def test_float8_rows_past_32_bits():
    gate_up = huge(149_910, 28672)
    rows = samples(len(gate_up))
    for actual, expected in zip(
        infini_ops.silu_and_mul_fp8(gate_up), exact.silu_and_mul_fp8(gate_up[rows]), strict=True
    ):
        assert_accurate(actual[rows], expected)


def test_rope_and_cache_past_32_bits():
    qkv, (sin, cos) = huge(1_048_577, 34, 128), tables(100, 64, device="cuda")
    pos_ids, rows = torch.randint(100, qkv.shape[:1], device="cuda"), samples(len(qkv))
    q, k, v = qkv.split([32, 1, 1], dim=1)
    expected = exact.rope(qkv[rows, :33], pos_ids[rows], sin, cos)
    caches, slots = qkv.new_empty(2, len(qkv), 1, 1, 128), torch.arange(len(qkv), device="cuda")
    infini_ops.rope_and_cache_(q, k, v, pos_ids, sin, cos, *caches, slots)
    assert_accurate(qkv[rows, :33], expected)
    assert torch.equal(caches[:, :, 0], torch.stack([k, v]))


def test_rope_past_32_bits():
    x, (sin, cos) = huge(1_048_577, 32, 128), tables(100, 64, device="cuda")
    pos_ids, rows = torch.randint(100, x.shape[:1], device="cuda"), samples(len(x))
    expected = exact.rope(x[rows], pos_ids[rows], sin, cos)
    assert_accurate(infini_ops.rope(x, pos_ids, sin, cos, out=x)[rows], expected)


@pytest.mark.parametrize("shape", [(4100, 1024, 1024), (2**29 + 3, 1, 8)])
def test_softmax_past_32_bits(shape):
    x = huge(*shape)
    rows = samples(len(x))
    expected = exact.causal_softmax(x[rows])
    y = infini_ops.causal_softmax(x, out=x)
    assert_accurate(y[rows], expected)
    gradient = torch.ops.infini._causal_softmax_backward(y, y, 1.0)
    assert_accurate(gradient[rows], exact.causal_softmax_backward(y[rows], y[rows]))


def test_a_mask_past_32_bits():
    x, sinks = huge(4100, 1024, 1024), wide(4100, device="cuda")
    mask, rows = x < 1, samples(len(x))
    expected = exact.causal_softmax(x[rows], mask=mask[rows], window=100, softcap=2.0, sinks=sinks[rows])
    y = infini_ops.causal_softmax(x, mask=mask, window=100, softcap=2.0, sinks=sinks, out=x)
    assert_accurate(y[rows], expected)
    gradient, means = torch.ops.infini._masked_softmax_backward(y, y, y, True, 1.0, 100, 2.0)
    assert_accurate(gradient[rows], exact.masked_softmax_backward(y[rows], y[rows], y[rows], softcap=2.0))
    assert_accurate(means[rows], exact.Exact(y[rows].double().square().sum(-1)))


def test_one_softmax_row_past_32_bits():
    x = huge(1, 2**32 + 5).fill_(-torch.inf)
    columns = samples(x.shape[1])
    x[:, columns] = wide((1, len(columns)), x.dtype, "cuda")
    expected = exact.causal_softmax(x[:, columns])
    assert_accurate(infini_ops.causal_softmax(x, out=x)[:, columns], expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_stride_past_32_bits(name):
    call = example(name, torch.bfloat16, "cuda")
    first, *others = call.data
    spread = huge(2, 2**31 + 8 * first[0].numel())[:, : first[0].numel()].view(first.shape).copy_(first)
    call.assert_right(call(spread, *others))
