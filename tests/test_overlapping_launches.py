"""A kernel may start while the one ahead of it still runs, and must not use memory until that has ended."""

import pytest
import torch

import infini_ops
from example_calls import OPERATORS, example
from helpers import ROOT, assert_accurate, wide
from infini_ops._check import exact
from serving_calls import CacheCall


def test_every_kernel_waits():
    by_path = {path: path.read_text() for path in (ROOT / "csrc").rglob("*.*") if path.name != "device.cu"}
    with_kernels = {path: text for path, text in by_path.items() if "__global__" in text}
    assert with_kernels
    for path, text in with_kernels.items():
        assert text.count("await_earlier_kernels();") == text.count("__global__"), path


class LateWriter:
    """One block that takes a millisecond over a long row, and writes the start of it last."""

    def __init__(self):
        self.buffer, self.used = torch.zeros(2**22, device="cuda"), 0
        self.ones, self.values = torch.ones_like(self.buffer), torch.zeros_like(self.buffer)

    def delivers(self, tensor):
        """A tensor of zeros that takes on these bits when the writer runs."""
        words = slice(self.used, self.used + tensor.nbytes // 4)
        self.used += -(-tensor.nbytes // 16) * 4
        self.values[words].view(tensor.dtype).copy_(tensor.flatten())
        return self.buffer[words].view(tensor.dtype).view(tensor.shape)

    def run_before(self, call, in_graph, cleared=()):
        def both():
            infini_ops.rms_norm(self.ones, self.values, eps=0.0, out=self.buffer)
            return call()

        results, graph = both(), torch.cuda.CUDAGraph()  # a kernel's first launch waits for its code
        if in_graph:
            with torch.cuda.graph(graph):
                results = both()
        for tensor in (self.buffer, *cleared):
            tensor.zero_()
        if in_graph:
            graph.replay()
        return results if in_graph else both()


in_streams_and_graphs = pytest.mark.parametrize("in_graph", [False, True], ids=["stream", "graph"])


@pytest.mark.gpu
@in_streams_and_graphs
@pytest.mark.parametrize("name", OPERATORS)
def test_inputs_that_arrive_late(name, in_graph):
    call, writer = example(name, device="cuda"), LateWriter()
    data = [writer.delivers(x) for x in call.data]
    call.assert_right(writer.run_before(lambda: call(*data), in_graph))


@pytest.mark.gpu
@in_streams_and_graphs
def test_positions_that_arrive_late(in_graph):
    call, writer = example("rope", device="cuda"), LateWriter()
    positions, *tables = call.rest
    late = writer.delivers(positions)
    call.assert_right([writer.run_before(lambda: infini_ops.rope(*call.data, late, *tables), in_graph)])


@pytest.mark.gpu
@in_streams_and_graphs
def test_a_gradient_that_arrives_late(in_graph):
    (grad, x), weight, writer = wide((2, 30, 64), device="cuda"), wide(64, device="cuda"), LateWriter()
    late = writer.delivers(grad)
    results = writer.run_before(
        lambda: torch.ops.infini._rms_norm_backward(late, x, weight, None, 1e-6, 0.0, True), in_graph
    )
    for result, expected in zip(results, exact.rms_norm_backward(grad, x, weight), strict=True):
        assert_accurate(result, expected)


@pytest.mark.gpu
@in_streams_and_graphs
@pytest.mark.parametrize("width", [1024, 1027])
def test_a_residual_and_a_weight_that_arrive_late(width, in_graph):
    """Both may be prefetched."""
    x, residual, weight = (wide(shape, device="cuda") for shape in [(30, width), (30, width), width])
    writer = LateWriter()
    late = writer.delivers(residual), writer.delivers(weight)
    results = writer.run_before(lambda: infini_ops.add_rms_norm(x, *late), in_graph)
    for result, expected in zip(results, exact.add_rms_norm(x, residual, weight), strict=True):
        assert_accurate(result, expected)


@pytest.mark.gpu
@in_streams_and_graphs
def test_slots_that_arrive_late(in_graph):
    call, writer = CacheCall(device="cuda"), LateWriter()
    slots, call.slots = call.slots, writer.delivers(call.slots)
    writer.run_before(call.run, in_graph, cleared=[call.v_cache])
    assert torch.equal(call.v_cache.flatten(0, 1)[slots], call.v)
