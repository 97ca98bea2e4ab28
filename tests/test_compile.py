"""torch.compile and torch.export."""

import io

import pytest
import torch
from torch.export import Dim

import infini_ops
from example_calls import OPERATORS, example
from helpers import assert_accurate, tables, wide
from infini_ops._check import exact

each_operator = pytest.mark.parametrize("name", OPERATORS)
pytestmark = pytest.mark.usefixtures("fresh_compiler")


def outputs_and_gradients(function, call, grads):
    data = call.requiring_grad()
    outputs = function(*data, *call.rest, **call.options)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [tensor.clone() for tensor in (*outputs, *torch.autograd.grad(outputs, data, grads))]


def assert_like_eager(compiled, call):
    grads = call.new_outputs()
    expected = outputs_and_gradients(getattr(infini_ops, call.name), call, grads)
    assert all(map(torch.equal, outputs_and_gradients(compiled, call, grads), expected))


@each_operator
def test_one_graph_serves_all_lengths_forward_and_backward(name, device):
    compiled = torch.compile(getattr(infini_ops, name), fullgraph=True, dynamic=True)
    assert_like_eager(compiled, example(name, torch.bfloat16, device, batch=3, seq=7))
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, seq in [(3, 8), (2, 33), (5, 2), (4, 4)]:
            assert_like_eager(compiled, example(name, torch.bfloat16, device, batch, seq))


def test_options_computed_from_symbolic_sizes(device):
    def function(x, sin, cos):
        rotated = infini_ops.rope(x, None, sin, cos, rotary_dim=2 * sin.shape[-1])
        return infini_ops.causal_softmax(rotated, scale=x.shape[-1] ** -0.5)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for seq, dim, pairs in [(5, 16, 4), (7, 24, 6)]:
        arguments = wide((seq, 3, dim), device=device), *tables(seq, pairs, device=device)
        assert torch.equal(compiled(*arguments), function(*arguments))


@each_operator
def test_reduce_overhead(name, device):
    compiled = torch.compile(getattr(infini_ops, name), mode="reduce-overhead", fullgraph=True)
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_like_eager(compiled, example(name, device=device))
    if device == "cuda":
        assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == 0


@each_operator
def test_out(name, device):
    call = example(name, device=device)
    outs = call.new_outputs()
    torch.compile(lambda *data: call(*data, out=outs), fullgraph=True)(*call.data)
    call.assert_right(outs)


WINDOW = slice(1, None), slice(None), slice(2, None)


def in_place_on_views(qkv, scores, gate_up, pos_ids, sin, cos):
    q, k, v = qkv.split([4, 2, 2], dim=1)
    infini_ops.rope_qk(q, k, pos_ids, sin, cos, infini_ops.RoPEAlgo.GPT_J, rotary_dim=8, out=(q, k))
    infini_ops.rope(v[..., 8:], pos_ids, sin, cos, out=v[..., 8:])
    window = scores[WINDOW]
    infini_ops.causal_softmax(window, scale=0.25, out=window)
    gate, up = gate_up.chunk(2, dim=-1)
    infini_ops.swiglu(up, gate, out=up)
    infini_ops.silu_and_mul(gate_up, out=gate)
    return qkv * 2, scores * 2, gate_up * 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("on_inputs", [True, False], ids=["inputs", "intermediates"])
def test_in_place_on_views(dynamic, on_inputs, device):
    def function(qkv, scores, gate_up, *angles):
        buffers = (qkv, scores, gate_up) if on_inputs else (qkv + 1, scores + 1, gate_up + 1)
        return in_place_on_views(*buffers, *angles)

    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic)
    for seq in (5, 7, 11) if dynamic else (5,):
        buffers = [wide(shape, device=device) for shape in [(seq, 8, 16), (3, seq, seq + 4), (seq, 24)]]
        twins = [buffer.clone() for buffer in buffers]
        angles = torch.randint(30, (seq,), device=device), *tables(30, 4, device=device)
        probabilities = exact.causal_softmax((buffers[1] + (0 if on_inputs else 1))[WINDOW], scale=0.25)
        with torch.compiler.set_stance("default" if seq == 5 else "fail_on_recompile"):
            actual, expected = compiled(*buffers, *angles), function(*twins, *angles)

        # A graph may give the softmax another layout, and so another order of summation. The window is
        # therefore held to float64, and everything else to eager's bits.
        for scores in (actual[1], expected[1]):
            assert_accurate(scores[WINDOW] / 2, probabilities)
            scores[WINDOW] = 0
        for scores in (buffers[1], twins[1]) if on_inputs else ():
            assert_accurate(scores[WINDOW], probabilities)
            scores[WINDOW] = 0
        torch.testing.assert_close([*actual, *buffers], [*expected, *twins], rtol=0, atol=0)


def test_sizes_that_depend_on_data(device):
    def function(x, keep, sin, cos):
        positions = keep.nonzero()[:, 0]
        rows = infini_ops.rope(x[positions], positions, sin, cos)
        return infini_ops.causal_softmax(
            infini_ops.silu_and_mul(infini_ops.swiglu(rows, rows)).transpose(0, 1)
        )

    arguments = (
        wide((6, 2, 16), device=device),
        torch.arange(6, device=device) > 1,
        *tables(6, 8, device=device),
    )
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert torch.equal(torch.compile(function, fullgraph=True)(*arguments), function(*arguments))


@each_operator
def test_a_transform_inside_a_graph(name, device):
    call = example(name, torch.float64, device)
    gradient = torch.func.grad(lambda *data: call(*data)[0].square().sum())
    compiled, data = torch.compile(gradient, backend="aot_eager", fullgraph=True), call.requiring_grad()
    (expected,) = torch.autograd.grad(call.plain(*data)[0].square().sum(), data[0])
    torch.testing.assert_close(compiled(*call.data), expected)


def test_autocast_inside_a_graph(device):
    def function(up, gate):
        with torch.autocast(device, torch.bfloat16):
            return infini_ops.swiglu(up, gate)

    up, gate = wide((3, 8), torch.bfloat16, device), wide((3, 8), torch.float32, device)
    assert_accurate(torch.compile(function, fullgraph=True)(up, gate), exact.swiglu(up, gate))


@each_operator
def test_compiled_autograd(name, device):
    call = example(name, device=device)
    data, grads = call.requiring_grad(), call.new_outputs()
    expected = torch.autograd.grad(call(*data), data, grads)
    outputs = call(*data)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        torch.autograd.backward(outputs, grads)
    assert all(torch.equal(x.grad, gradient) for x, gradient in zip(data, expected, strict=True))


@each_operator
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_bad_shape_names_operator_and_status(name, dynamic, device):
    call = example(name, device=device)
    data = [x[..., : 3 + 2 * i] for i, x in enumerate(call.data)]
    for function in (call, torch.compile(call, fullgraph=True, dynamic=dynamic)):
        with pytest.raises(Exception, match=f"infini::{name}: BAD_TENSOR_SHAPE"):
            function(*data)


class Attention(torch.nn.Module):
    def forward(self, qkv, history, pos_ids, sin, cos):
        q, k, v = (qkv * 1).split([2, 2, 2], dim=2)
        infini_ops.rope_qk(q, k, pos_ids, sin, cos, out=(q, k))
        v = infini_ops.rope(v, pos_ids, sin, cos, infini_ops.RoPEAlgo.GPT_J)
        scores = torch.einsum("bshd,bthd->bhst", q, torch.cat([history, k], dim=1))
        sinks, weight = sin[0, :2], cos[:2].flatten()
        return (
            infini_ops.causal_softmax(scores, scale=0.25),
            infini_ops.causal_softmax(scores, mask=scores[:, :1] > 0, window=3, softcap=5.0, sinks=sinks),
            infini_ops.masked_softmax(scores, scores[:, :1, :1], sinks=sinks),
            infini_ops.silu_and_mul(infini_ops.swiglu(q, v, limit=2.0)),
            infini_ops.gelu_and_mul(infini_ops.geglu(q, v), approximate="tanh"),
            *infini_ops.add_rms_norm(infini_ops.rms_norm(q, weight), v, weight, weight_offset=1.0),
            infini_ops.silu_and_mul_fp8(v)[1],
        )


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_shapes_saved_and_loaded(strict, device):
    def inputs(batch, seq, past):
        tensors = wide((batch, seq, 6, 16), device=device), wide((batch, past, 2, 16), device=device)
        return *tensors, torch.randint(40, (batch, seq), device=device), *tables(40, 8, device=device)

    batch, seq, past = Dim("batch"), Dim("seq"), Dim("past")
    shapes = {0: batch, 1: seq}, {0: batch, 1: past}, {0: batch, 1: seq}, None, None
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(Attention(), inputs(3, 5, 4), dynamic_shapes=shapes, strict=strict), file
    )
    file.seek(0)
    program = torch.export.load(file)
    assert all(f"infini.{name}" in str(program.graph) for name in OPERATORS)

    for module in (program.module(), program.run_decompositions().module()):
        for sizes in [(2, 9, 7), (4, 2, 30), (1, 1, 3)]:
            arguments = inputs(*sizes)
            torch.testing.assert_close(module(*arguments), Attention()(*arguments))


def overwrite(out):
    infini_ops.swiglu(out.flip(0), out.flip(1), out=out)


def into_a_view_of_a_clone(buffer):
    twin = buffer[1:].clone()
    overwrite(twin[1:])
    return twin + 1


def into_two_clones(buffer):
    base, angles = buffer * 2, (buffer[:, 0, :4], buffer[:, 1, :4])
    q, k = base.clone(), base.clone()
    return infini_ops.rope_qk(q, k, None, *angles, rotary_dim=8, out=(q, k))


def into_slices_of_a_projection(buffer):
    q, k, _ = buffer.split([2, 2, 1], dim=1)
    infini_ops.rope_qk(q, k, None, buffer[:, 4, :4], buffer[:, 4, 4:8], rotary_dim=8, out=(q, k))


WRITES = {
    "row": lambda buffer: overwrite(buffer[1]),
    "rows": lambda buffer: overwrite(buffer[1:]),
    "transposed": lambda buffer: overwrite(buffer.transpose(0, 1)),
    "shifted": lambda buffer: infini_ops.swiglu(buffer[:-1].clone(), buffer[1:], out=buffer[1:]) + 1,
    "view of a clone": into_a_view_of_a_clone,
    "two clones": into_two_clones,
    "projection": into_slices_of_a_projection,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_writing_where_the_input_has_a_storage_offset(write, dynamic, device):
    compiled = torch.compile(WRITES[write], fullgraph=True, dynamic=dynamic)
    for index in (1, 2):
        cache = wide((4, 3, 5, 9), device=device)
        twin = cache.clone()
        actual, expected = compiled(cache[index]), WRITES[write](twin[index])
        torch.testing.assert_close((actual, cache), (expected, twin), rtol=0, atol=0)


def test_an_out_that_a_copy_would_broadcast_to_is_refused():
    function = torch.compile(
        lambda x, buffer: infini_ops.swiglu(x, x, out=buffer[1]), fullgraph=True, dynamic=True
    )
    with pytest.raises(Exception, match="infini::swiglu: BAD_TENSOR_SHAPE"):
        function(wide((1, 9)), wide((3, 5, 9)))
