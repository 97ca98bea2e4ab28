"""What each gloo rank checks. test_distributed.py starts them."""

import contextlib
import functools
import itertools
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import infini_ops
from example_calls import OPERATORS, example
from helpers import additive_mask, assert_accurate, bits, tables, wide
from infini_ops._check import exact
from serving_calls import CacheCall
from transformer import Transformer, batches

# How many leading dimensions may stay sharded.
LOCAL_DIMS = {"rope": 3, "rope_qk": 3, "causal_softmax": 2, "masked_softmax": 3}
LOCAL_DIMS |= {
    "swiglu": 4,
    "geglu": 4,
    "silu_and_mul": 3,
    "gelu_and_mul": 3,
    "rms_norm": 3,
    "add_rms_norm": 3,
}
PLACEMENTS = [*map(Shard, range(4)), Replicate(), Partial()]


def is_usable(name, placement):
    return placement == Replicate() or (isinstance(placement, Shard) and placement.dim < LOCAL_DIMS[name])


def spread(tensor, mesh, *placements):
    if placements == (Partial(),):
        return DTensor.from_local(tensor / 2, mesh, placements)
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def whole(tensors):
    return [tensor.full_tensor() for tensor in tensors]


def placements_and_gradients(mesh):
    for name, placement in itertools.product(OPERATORS, PLACEMENTS):
        call = example(name, device=mesh.device_type, batch=3)  # batch and seq split unevenly
        grads, single = call.new_outputs(), call.requiring_grad()
        expected_gradients = torch.autograd.grad(call(*single), single, grads)

        data = [spread(x, mesh, placement).requires_grad_() for x in call.data]
        with CommDebugMode() as traffic:
            outputs = call(*data)
            gradients = torch.autograd.grad(outputs, data, [spread(g, mesh, Replicate()) for g in grads])
        stays = is_usable(name, placement)
        assert (traffic.get_total_counts() == 0) == stays, (name, placement)
        assert all(y.placements == (placement if stays else Replicate(),) for y in outputs), (name, placement)
        call.assert_right(whole(outputs))
        torch.testing.assert_close(whole(gradients), list(expected_gradients))


def mixed_placements(mesh):
    for name in ("swiglu", "rope_qk"):
        call = example(name, device=mesh.device_type)
        for placements in itertools.permutations([Shard(0), Shard(1), Shard(2), Replicate()], 2):
            call.assert_right(whole(call(*map(spread, call.data, [mesh] * 2, placements))))

    # Multi-query attention: q's heads are split, and every rank has the one k.
    with CommDebugMode() as traffic:
        q, k = call(spread(call.data[0], mesh, Shard(2)), spread(call.data[1][:, :, :1], mesh, Replicate()))
    assert (traffic.get_total_counts(), q.placements, k.placements) == (0, (Shard(2),), (Replicate(),))


def positions_and_tables(mesh):
    device = mesh.device_type
    x, pos_ids = wide((2, 5, 4, 16), device=device), torch.randint(9, (2, 5), device=device)
    forms = [(ids, *tables(9, 8, device=device)) for ids in (pos_ids, pos_ids[:1], pos_ids[0])]
    forms += [(None, *tables(*leading, 8, device=device)) for leading in [(5,), (1, 5), (2, 5)]]
    for angles, dim, theirs in itertools.product(forms, range(3), [None, Replicate(), Shard(0)]):
        placed = [t if t is None or theirs is None else spread(t, mesh, theirs) for t in angles]
        assert_accurate(
            infini_ops.rope(spread(x, mesh, Shard(dim)), *placed).full_tensor(), exact.rope(x, *angles)
        )


def masks_and_sinks(mesh):
    def results(x, mask, sinks):
        inputs = [tensor.detach().requires_grad_() for tensor in (x, mask, sinks)]
        y = infini_ops.causal_softmax(inputs[0], mask=inputs[1], window=4, softcap=9.0, sinks=inputs[2])
        return [y, *torch.autograd.grad(y.square().sum(), inputs)]

    x, sinks = (
        torch.randn(shape, dtype=torch.float64, device=mesh.device_type) for shape in [(2, 4, 5, 8), 4]
    )
    for shape, dim, theirs in itertools.product(
        [(5, 8), (2, 1, 5, 8), (1, 4, 1, 8)], range(4), [Replicate(), Shard(0)]
    ):
        mask = additive_mask(shape, x.dtype, x.device)
        actual = results(spread(x, mesh, Shard(dim)), spread(mask, mesh, theirs), spread(sinks, mesh, theirs))
        torch.testing.assert_close(whole(actual), results(x, mask, sinks))


def weights_that_learn(mesh):
    def results(*tensors):
        inputs = [tensor.detach().requires_grad_() for tensor in tensors]
        outputs = infini_ops.add_rms_norm(*inputs)
        return [*outputs, *torch.autograd.grad(outputs, inputs, outputs)]

    x, weight = (
        wide(shape, torch.float64, mesh.device_type) for shape in [(1, 5, 8), 8]
    )  # a rank may get no rows
    for residual, dim, theirs in itertools.product([x * 2, x.float()], range(3), [Replicate(), Shard(0)]):
        actual = results(
            spread(x, mesh, Shard(dim)), spread(residual, mesh, Shard(dim)), spread(weight, mesh, theirs)
        )
        assert actual[-1].placements == (Partial() if dim < 2 else Replicate(),)
        torch.testing.assert_close(whole(actual), results(x, residual, weight))
    with pytest.raises(ValueError, match="a weight that learns must be a DTensor"):
        results(spread(x, mesh, Shard(1)), spread(x, mesh, Shard(1)), weight)


def quantised_rows(mesh):
    gate_up = wide((3, 16), device=mesh.device_type)
    for dim in (0, 1):
        results = infini_ops.silu_and_mul_fp8(spread(gate_up, mesh, Shard(dim)))
        for result, single in zip(results, infini_ops.silu_and_mul_fp8(gate_up), strict=True):
            assert result.placements == (Replicate() if dim else Shard(0),)
            assert_accurate(
                result.to_local(),
                exact.Exact(single.double() if dim else single.double().chunk(2)[mesh.get_local_rank()]),
            )


def cache_call(mesh, q_placement, kv_placement):
    """A call on DTensors, and what it would write in one process."""
    call = CacheCall(device=mesh.device_type, normed="qk", float8="v")  # heads split unevenly
    call.slots[2] = -1
    cache_placement = Shard(kv_placement.dim + 1) if isinstance(kv_placement, Shard) else kv_placement
    placements = {"q": q_placement, "k": kv_placement, "v": kv_placement, "k_weight": Replicate()}
    placements |= {"k_cache": cache_placement, "v_cache": cache_placement}
    arguments = vars(call) | {name: held(getattr(call, name), mesh, at) for name, at in placements.items()}
    call.check()
    return arguments, dict(zip(["q", "k", "k_cache", "v_cache"], call.written, strict=True))


def held(tensor, mesh, placement):
    """Without a collective, which gloo lacks for float8."""
    shard = tensor.chunk(2, placement.dim)[mesh.get_local_rank()] if placement.is_shard() else tensor
    whole = tensor.contiguous()
    return DTensor.from_local(shard.clone(), mesh, [placement], shape=whole.shape, stride=whole.stride())


def cached_heads(mesh):
    def step(arguments):
        infini_ops.rope_and_cache_(**arguments)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for run, placements in [
        (step, [Shard(1)] * 2),
        (step, [Shard(1), Replicate()]),
        (compiled, [Shard(1)] * 2),
    ]:
        arguments, expected = cache_call(mesh, *placements)
        with CommDebugMode() if run is step else contextlib.nullcontext() as traffic:
            run(arguments)
        assert traffic is None or traffic.get_total_counts() == 0
        for name, single in expected.items():
            own = held(single, mesh, *arguments[name].placements)
            assert torch.equal(bits(arguments[name].to_local()), bits(own.to_local())), name

    for placements, name in [([Shard(0), Shard(1)], "q"), ([Shard(1), Shard(0)], "k")]:
        arguments, _ = cache_call(mesh, *placements)
        before = arguments["q"].to_local().clone()
        with pytest.raises(ValueError, match=f"rope_and_cache_: BAD_PARAM: {name} cannot be redistributed"):
            step(arguments)
        assert torch.equal(arguments["q"].to_local(), before)


def writes(mesh):
    for name, placement in itertools.product(OPERATORS, PLACEMENTS):
        call = example(name, device=mesh.device_type)
        data, before = [spread(x, mesh, Shard(1)) for x in call.data], call.new_outputs()
        outs = tuple(spread(out.clone(), mesh, placement) for out in before)
        if is_usable(name, placement):
            call.assert_right(whole(call(*data, out=outs)))
            assert all(out.placements == (placement,) for out in outs)
        else:
            with pytest.raises(ValueError, match=f"infini::{name}: BAD_PARAM: out cannot be redistributed"):
                call(*data, out=outs)
            assert all(map(torch.equal, whole(outs), before))

    call = example("rope_qk", device=mesh.device_type)
    data = tuple(spread(x.clone(), mesh, Shard(2)) for x in call.data)
    with CommDebugMode() as traffic:
        call(*data, out=data)
    assert traffic.get_total_counts() == 0
    call.assert_right(whole(data))


def bad_calls(mesh):
    seven, eight = (spread(wide(size, device=mesh.device_type), mesh, Shard(0)) for size in (7, 8))
    with pytest.raises(ValueError, match="BAD_TENSOR_SHAPE"):  # rank 0 holds four of each
        infini_ops.swiglu(seven, eight)
    plain = eight.full_tensor()
    for arguments in [{"gate": plain}, {"gate": eight, "out": plain}]:
        with pytest.raises(ValueError, match=r"BAD_PARAM: .* got a plain tensor"):
            infini_ops.swiglu(eight, **arguments)


def two_dimensional_mesh(mesh):
    grid = init_device_mesh(mesh.device_type, (2, 2))
    for name, dims in itertools.product(OPERATORS, itertools.product(range(4), repeat=2)):
        call = example(name, device=mesh.device_type, batch=3)
        call.assert_right(whole(call(*(spread(x, grid, *map(Shard, dims)) for x in call.data))))


def second_derivatives(mesh):
    def curvature(call, data):
        loss = sum(y.square().sum() for y in call(*data))
        gradients = torch.autograd.grad(loss, data, create_graph=True)
        return list(torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), data))

    for name, dim in itertools.product(OPERATORS, range(4)):
        call = example(name, torch.float64, mesh.device_type, seq=4)
        data = [spread(x, mesh, Shard(dim)).requires_grad_() for x in call.data]
        expected = curvature(call, call.requiring_grad())
        if name.endswith("norm"):  # the formula multiplies by the weight
            call.rest = [spread(call.rest[0], mesh, Replicate())]
        torch.testing.assert_close(whole(curvature(call, data)), expected)


def gradients_of_tables(mesh):
    def gradients(algo, x, pos_ids, *tables):
        tables = [table.detach().requires_grad_() for table in tables]
        return list(torch.autograd.grad(infini_ops.rope(x, pos_ids, *tables, algo).square().sum(), tables))

    x, *angles = example("rope", torch.float64, mesh.device_type).arguments
    for algo, dim in itertools.product(infini_ops.RoPEAlgo, range(4)):
        actual = gradients(algo, spread(x, mesh, Shard(dim)), *(spread(t, mesh, Replicate()) for t in angles))
        torch.testing.assert_close(whole(actual), gradients(algo, x, *angles))


def compiled(mesh):
    for name, dim in itertools.product(OPERATORS, [1, 3]):
        torch.compiler.reset()
        call = example(name, device=mesh.device_type, seq=4)
        data = [spread(x, mesh, Shard(dim)).requires_grad_() for x in call.data]
        outputs = torch.compile(call, fullgraph=True, backend="aot_eager")(*data)
        call.assert_right(whole(outputs))
        grads = [y.detach() for y in outputs]
        actual, expected = (torch.autograd.grad(ys, data, grads) for ys in (outputs, call(*data)))
        torch.testing.assert_close(whole(actual), whole(expected))


def compiled_writes(mesh):
    for name in OPERATORS:
        torch.compiler.reset()
        call = example(name, device=mesh.device_type, seq=4)
        data, outs = (
            tuple(spread(x, mesh, Shard(1)) for x in tensors) for tensors in (call.data, call.new_outputs())
        )
        torch.compile(call, fullgraph=True)(*data, out=outs)
        call.assert_right(whole(outs))

        unusable = tuple(spread(out, mesh, Partial()) for out in call.new_outputs())
        with pytest.raises(Exception, match=f"infini::{name}: BAD_PARAM: out cannot be redistributed"):
            torch.compile(call, fullgraph=True)(*data, out=unusable)


def assert_gradients_of_one_process(model, tokens):
    single = Transformer(plain=True).to(tokens.device)
    single(tokens).backward()
    for ours, theirs in zip(model.parameters(), single.parameters(), strict=True):
        gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
        torch.testing.assert_close(gradient, theirs.grad, rtol=1e-4, atol=1e-7)


def tensor_parallel(mesh):
    model, (tokens,) = Transformer().to(mesh.device_type), batches(1, 1, mesh.device_type)
    for block in model.blocks:
        plan = {name: ColwiseParallel(use_local_output=False) for name in ("q", "k", "v", "gate", "up")}
        parallelize_module(block, mesh, plan | {"o": RowwiseParallel(), "down": RowwiseParallel()})
    model(tokens).backward()
    assert_gradients_of_one_process(model, tokens)


def fully_sharded(mesh):
    model, (tokens,) = Transformer().to(mesh.device_type), batches(1, 4, mesh.device_type)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    model(tokens.chunk(2)[mesh.get_local_rank()]).backward()
    assert_gradients_of_one_process(model, tokens)


TWO_RANK_CHECKS = [
    placements_and_gradients,
    mixed_placements,
    positions_and_tables,
    masks_and_sinks,
    weights_that_learn,
    quantised_rows,
    cached_heads,
    writes,
    bad_calls,
    second_derivatives,
    gradients_of_tables,
    compiled,
    compiled_writes,
    tensor_parallel,
    fully_sharded,
]
CHECKS = {2: TWO_RANK_CHECKS, 4: [two_dimensional_mesh]}


def stage_collectives_on_the_cpu(library):
    """DTensor's collectives crash gloo on GPU tensors, and NCCL refuses two ranks on one GPU."""
    collectives = torch.ops._c10d_functional

    def staged(collective, tensor, *options):
        return collectives.wait_tensor(collective(tensor.cpu(), *options)).to(tensor.device)

    for name in ("all_gather_into_tensor", "reduce_scatter_tensor", "all_reduce", "all_to_all_single"):
        library.impl(name, functools.partial(staged, getattr(collectives, name)), "CUDA")


if __name__ == "__main__":
    rank, ranks, device, store = sys.argv[1:]
    if device == "cuda":
        torch.cuda.set_device(int(rank) % torch.cuda.device_count())
        overrides = torch.library.Library("_c10d_functional", "IMPL")  # they last while this name does
        stage_collectives_on_the_cpu(overrides)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=int(rank), world_size=int(ranks))
    for check in CHECKS[int(ranks)]:
        torch.manual_seed(0)
        check(init_device_mesh(device, (int(ranks),)))
        print("passed", check.__name__, flush=True)
    dist.destroy_process_group()
