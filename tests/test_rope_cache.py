"""rope_and_cache_."""

import io
import itertools
import math
import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode

import infini_ops
from helpers import strided, tables, wide
from serving_calls import FLOAT8, PAGE, PAGES, TABLE, CacheCall

each_kernel = pytest.mark.parametrize(
    "dim", [64, 24, 20, 22, 45, 514], ids=["chunks", "staged by 8", "by 4", "by 2", "flat", "elements"]
)


@pytest.mark.parametrize(
    ("dim", "rotary_dim", "v_dim"),
    [
        (128, None, 128),
        (64, None, 64),
        (128, 32, 128),
        (80, 20, 80),
        (96, None, 96),
        (72, None, 40),
        (192, 64, 128),
        (40, 16, 200),
        (512, None, 512),
        (4096, 64, 3),
        (2, None, 1),
        (9, 4, 9),
        (16, 0, 16),
        (120, None, 120),
        (88, 22, 88),
        (1024, 1000, 1024),
        (80, None, 80),
        (382, None, 382),
        (1536, None, 8),
        (1544, None, 8),
        (0, None, 8),
        (1, 0, 1),
        (129, 128, 129),
        (97, 22, 511),
        (64, None, 33),
        (511, 510, 0),
        (513, 512, 8),
    ],
)
@pytest.mark.parametrize("algo", infini_ops.RoPEAlgo)
def test_head_sizes(dim, rotary_dim, v_dim, algo, dtype, device):
    for normed, float8, kv_heads in [
        ("", "", 3),
        ("qk", "kv", 3),
        ("q", "v", 3),
        ("k", "k", 3),
        ("k", "v", 1),
    ]:
        call = CacheCall(
            dtype,
            device,
            heads=(5, kv_heads),
            dim=dim,
            rotary_dim=rotary_dim,
            v_dim=v_dim,
            normed=normed,
            float8=float8,
        )
        call.algo = algo
        call.check()


@pytest.mark.parametrize(
    ("tokens", "heads"),
    [(1, (32, 8)), (70_000, (1, 1)), (2, (70_000, 2)), (3, (0, 2)), (3, (2, 0)), (0, (2, 2))],
)
@pytest.mark.parametrize("dim", [16, 64, 17], ids=["staged", "chunks", "flat"])
def test_counts_of_tokens_and_heads(dim, tokens, heads, device):
    CacheCall(
        torch.bfloat16, device, tokens=tokens, heads=heads, dim=dim, normed="qk", pages=tokens // PAGE + 1
    ).check()


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [25, 4003])
@pytest.mark.parametrize("heads", [(14, 2), (9, 1), (33, 7), (32, 8)], ids=str)
@pytest.mark.parametrize("dim", [8, 16, 64, 65, 72, 96, 100, 120, 150, 192, 255, 258, 390, 514])
def test_batches_of_tokens_with_heads_that_do_not_fill_a_block(dim, heads, tokens, dtype):
    call = CacheCall(
        dtype, "cuda", tokens=tokens, heads=heads, dim=dim, normed="qk", float8="k", pages=tokens
    )
    call.slots[3::11], call.pos_ids[3::11] = -1, 2**40
    call.check()
    call.pos_ids, (call.sin_table, call.cos_table) = None, tables(tokens, dim // 2, device="cuda")
    call.check()


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [*range(3, 36, 2), 63, 95, 97, 191, 193, 257, 511])
@pytest.mark.parametrize("heads", [(2, 1), (19, 2), (20, 20), (71, 1)], ids=str)
def test_odd_heads_at_any_distance_from_a_pack(heads, dim, dtype):
    for normed, float8 in [("", "v"), ("qk", "k")]:
        call = CacheCall(dtype, "cuda", tokens=19, heads=heads, dim=dim, normed=normed, float8=float8)
        for offset, name in enumerate("qkv"):
            count = heads[name != "q"]
            setattr(call, name, strided((19, count, dim), (count * dim | 1, dim, 1), dtype, "cuda", offset))
        call.k_cache = call.cache(call.k_cache.shape, call.k_cache.dtype, offset=3)
        call.check()


def large_call(dtype, device, heads, dim, **options):
    """Large enough for the flat kernel to take it in spite of gaps between heads."""
    tokens = 2**20 // (sum(heads) * dim) + 2
    call = CacheCall(dtype, device, tokens=tokens, heads=heads, dim=dim, pages=tokens // PAGE + 1, **options)
    call.slots[3::11] = -1
    return call


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [31, 32, 33, 75, 129, 511])
@pytest.mark.parametrize("heads", [(2, 2), (19, 3), (21, 22)], ids=str)
@pytest.mark.parametrize("gaps", [(1, 1, 1), (7, 0, 2), (0, 8, 5), (0, 0, 3), (4, 70, 6)], ids=str)
def test_gaps_between_heads_that_allow_no_packs(gaps, heads, dim, dtype):
    for normed, float8 in [("", "v"), ("qk", "k")]:
        call = large_call(dtype, "cuda", heads, dim, normed=normed, float8=float8)
        for offset, (name, gap) in enumerate(zip("qkv", gaps, strict=True)):
            shape = getattr(call, name).shape
            strides = (shape[1] * (dim + gap) | 1, dim + gap, 1)
            setattr(call, name, strided(shape, strides, dtype, "cuda", offset))
        call.check()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("heads", "v_dim"),
    [((71, 2), 511), ((9, 1), 511), ((0, 5), 511), ((5, 0), 511), ((5, 3), 0), ((13, 25), 511)],
    ids=["empty slices", "one KV head", "no q", "no k", "no channels in v", "full shared memory"],
)
def test_counts_of_heads_with_gaps(heads, v_dim, dtype):
    call = large_call(dtype, "cuda", heads, 511, v_dim=v_dim, normed="qk")
    for name in "qkv":
        shape = getattr(call, name).shape
        setattr(call, name, strided(shape, (shape[1] * 518 + 1, 518, 1), dtype, "cuda"))
    call.check()


@pytest.mark.parametrize("dim", [64, 75], ids=["chunks", "flat"])
def test_interleaved_and_heads_first_projections(dim, dtype, device):
    call = large_call(dtype, device, (13, 13), dim, normed="qk")
    tokens = len(call.q)
    call.q, call.k, call.v = strided((tokens, 13, 3, dim), None, dtype, device).unbind(2)
    call.check()
    call.q, call.k, call.v = strided((3, 13, tokens, dim), None, dtype, device).transpose(1, 2)
    call.k_cache = call.k_cache.transpose(1, 2).contiguous().transpose(1, 2)
    call.check()


@pytest.mark.parametrize(("v_dim", "head_stride"), [(75, 0), (75, 1), (75, 67), (1, 3), (511, 513)])
def test_heads_of_v_with_gaps_or_overlaps(v_dim, head_stride, dtype, device):
    call = large_call(dtype, device, (5, 9), 75, v_dim=v_dim)
    call.v = strided(call.v.shape, (9 * 513, head_stride, 1), dtype, device)
    call.check()


@each_kernel
def test_a_head_with_nan_leaves_its_neighbours_alone(dim, dtype, device):
    call = CacheCall(dtype, device, dim=dim, normed="qk")
    call.q[:, 1], call.k[::2, 1, 0], call.k[1::2, 1, -1] = math.nan, math.nan, math.nan
    call.check()


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "dim"), [((2, 15), 65), ((13, 25), 511)], ids=str)
def test_slices_of_heads_that_fill_shared_memory(heads, dim, dtype):
    CacheCall(dtype, "cuda", tokens=101, heads=heads, dim=dim, v_dim=511, normed="qk", pages=26).check()


@pytest.mark.gpu
@pytest.mark.parametrize("float8", ["", "kv"])
@pytest.mark.parametrize(("heads", "tokens"), [((33, 7), 1001), ((20, 20), 19), ((4, 2), 19)], ids=str)
@pytest.mark.parametrize(
    ("dim", "v_dim"), [(3, 1), (9, 511), (33, 33), (65, 64), (75, 75), (150, 150), (257, 7)]
)
def test_narrow_packs_and_head_major_caches(dim, v_dim, heads, tokens, float8, dtype):
    sizes = {"tokens": tokens, "heads": heads, "dim": dim, "v_dim": v_dim, "pages": tokens // PAGE + 1}
    for names in [["k_cache"], ["k_cache", "v_cache"]]:
        call = CacheCall(dtype, "cuda", normed="qk", float8=float8, **sizes)
        call.slots[3::11] = -1
        for name in names:
            setattr(call, name, getattr(call, name).transpose(1, 2).contiguous().transpose(1, 2))
        call.check()


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [75, 150])
def test_many_tokens_with_narrow_packs_and_gaps_between_heads(dim, dtype):
    call = CacheCall(dtype, "cuda", tokens=4003, heads=(33, 7), dim=dim, normed="qk", pages=1001)
    call.q = strided(call.q.shape, (33 * 152, 152, 1), dtype, "cuda")
    call.check()


@each_kernel
def test_float32_tables_and_weights_with_an_offset(dim, dtype, device):
    call = CacheCall(dtype, device, dim=dim, normed="qk")
    call.sin_table, call.cos_table = tables(TABLE, dim // 2, device=device)
    call.k_weight, call.weight_offset = wide(dim, device=device), 1.0
    call.check()


CACHE_LAYOUTS = {
    "head-major": ((768, 64, 256, 1), 0),
    "every second page": ((1536, 192, 64, 1), 0),
    "offsets innermost": ((768, 1, 256, 4), 0),
    "off alignment": (None, 1),
    "aligned to 2": (None, 2),
    "strides of 4": ((820, 204, 68, 1), 0),
    "odd strides": ((795, 197, 65, 1), 0),
}
chunks_or_staged = pytest.mark.parametrize("rotary_dim", [64, 22], ids=["chunks", "staged"])
each_wide_kernel = pytest.mark.parametrize(
    ("dim", "rotary_dim"), [(64, 64), (64, 22), (65, 64)], ids=["chunks", "staged", "flat"]
)


@chunks_or_staged
@pytest.mark.parametrize("layout", CACHE_LAYOUTS)
@pytest.mark.parametrize("name", ["k_cache", "v_cache"])
@pytest.mark.parametrize("float8", ["", "kv"])
def test_layouts_of_a_cache(layout, name, float8, rotary_dim, dtype, device):
    call = CacheCall(dtype, device, dim=64, rotary_dim=rotary_dim, float8=float8)
    setattr(call, name, call.cache(call.k_cache.shape, call.k_cache.dtype, *CACHE_LAYOUTS[layout]))
    call.check()


def test_caches_interleaved_in_one_buffer(device):
    call = CacheCall(device=device)
    call.k_cache, call.v_cache = wide((PAGES, 2, PAGE, 3, 32), device=device).unbind(1)
    call.check()


@pytest.mark.parametrize("name", ["q", "k", "v", "sin_table", "cos_table", "q_weight", "k_weight"])
@pytest.mark.parametrize("dim", [64, 65])
def test_layouts_of_one_input(dim, name, dtype, device):
    call = CacheCall(dtype, device, dim=dim, normed="qk")
    shape = getattr(call, name).shape
    dense = torch.empty(shape).stride()
    for strides, offset in [(dense, 1), ([2 * s for s in dense], 0), ([dense[0] + 1, *dense[1:]], 0)]:
        setattr(call, name, strided(shape, strides, dtype, device, offset))
        call.check()


@pytest.mark.parametrize("algo", infini_ops.RoPEAlgo)
@pytest.mark.parametrize("offset", [1, 2, 4])
def test_without_a_norm_every_layout_gives_the_bits_of_rope(offset, algo, dtype, device):
    call = CacheCall(dtype, device, tokens=300, dim=64, pages=75)
    call.algo, call.v = algo, strided(call.v.shape, None, dtype, device, offset)
    expected = infini_ops.rope(call.q, call.pos_ids, call.sin_table, call.cos_table, algo)
    call.run()
    assert torch.equal(call.q, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["q", "k", "v", "sin_table", "cos_table", "q_weight", "k_weight"])
@pytest.mark.parametrize("offset", [2, 4])
def test_an_input_that_suits_only_narrow_packs(offset, name, dtype):
    call = CacheCall(dtype, "cuda", dim=64, normed="qk", float8="v")
    for side_dtype in (dtype, torch.float32):
        call.sin_table, call.cos_table = tables(TABLE, 32, dtype=side_dtype, device="cuda")
        call.q_weight, call.k_weight = (wide(64, side_dtype, "cuda") for _ in "qk")
        dense = getattr(call, name)
        setattr(call, name, strided(dense.shape, None, dense.dtype, "cuda", offset))
        call.check()


@each_kernel
def test_forms_of_positions_and_slots(dim, device):
    call = CacheCall(device=device, dim=dim)
    call.slots = call.slots.int().repeat_interleave(2)[::2]
    for pos_ids in (call.pos_ids.to(torch.uint8), call.pos_ids[None].short(), call.pos_ids[:1].expand(7)):
        call.pos_ids = pos_ids
        call.check()
    for leading in [(7,), (1, 7)]:
        call.pos_ids, (call.sin_table, call.cos_table) = None, tables(*leading, dim // 2, device=device)
        call.check()


@each_kernel
@pytest.mark.parametrize("scale", [None, 1 / 3, 0.75, 1e-4, 300.0])
def test_float8_saturates_and_rounds_as_a_division_does(dim, scale, dtype, device):
    call = CacheCall(dtype, device, tokens=200, dim=dim, float8="kv", pages=50)
    call.k_scale = call.v_scale = scale and torch.tensor(scale, device=device)
    call.v[0, 0, :5] = torch.tensor([math.inf, -math.inf, math.nan, 60_000, 0])
    call.check()


@each_kernel
@pytest.mark.parametrize("kv_heads", [1, 3])
@pytest.mark.parametrize("padding", [[0], [2, 3, 6], list(range(7))], ids=str)
def test_padding_is_left_alone(dim, padding, kv_heads, dtype, device, monkeypatch):
    monkeypatch.setenv("INFINI_OPS_CHECK_POSITIONS", "1")
    call = CacheCall(dtype, device, heads=(6, kv_heads), dim=dim, normed="qk", float8="v")
    call.slots[padding], call.pos_ids[padding], call.q[padding[0]] = -1, 2**40, math.nan
    call.slots[padding[-1]] = -(2**63)
    call.check()


BAD_INDICES = [
    ("slots", PAGES * PAGE),
    ("slots", 2**32 + 1),
    ("slots", 2**63 - 1),
    ("pos_ids", TABLE),
    ("pos_ids", -1),
    ("pos_ids", 2**32 + 1),
]


@pytest.mark.parametrize(("name", "index"), BAD_INDICES)
def test_a_bad_index_raises_before_anything_is_written(name, index, device, monkeypatch):
    if device == "cuda":
        monkeypatch.setenv("INFINI_OPS_CHECK_POSITIONS", "1")
    call = CacheCall(device=device)
    getattr(call, name)[5] = index
    before = [t.clone() for t in call.written]
    with pytest.raises(
        IndexError, match=f"infini::rope_and_cache_: BAD_PARAM: {name} must lie .* got {index}"
    ):
        call.run()
    assert all(map(torch.equal, call.written, before))


@pytest.mark.gpu
@each_kernel
@pytest.mark.parametrize(("name", "index"), BAD_INDICES)
@pytest.mark.parametrize("heads", [(5, 3), (5, 1), (33, 7)], ids=str)
def test_a_bad_index_gives_nan_on_a_gpu(name, index, heads, dim):
    turning = dim // 4 * 2
    call = CacheCall(torch.bfloat16, "cuda", heads=heads, dim=dim, rotary_dim=turning, normed="q", float8="k")
    getattr(call, name)[5] = index
    call.check(lost=[5])


@pytest.mark.gpu
@each_kernel
def test_caches_without_slots_are_never_written(dim):
    call = CacheCall(torch.bfloat16, "cuda", tokens=2, dim=dim)
    call.k_cache, call.v_cache = call.k_cache[:, :0], call.v_cache[:, :0]
    call.check(lost=[0, 1])


@each_wide_kernel
@pytest.mark.parametrize(("pages", "page_stride"), [(3, 2**31), (2, 2**32)])
def test_offsets_past_32_bits(pages, page_stride, dim, rotary_dim, device):
    call = CacheCall(torch.float16, device, dim=dim, rotary_dim=rotary_dim, pages=pages)
    buffer = torch.empty(2**32 + 2**16, dtype=torch.uint8, device=device).view(FLOAT8)  # mostly never touched
    shape = call.k_cache.shape
    near = call.k_cache = call.cache(shape, FLOAT8)
    far = buffer.as_strided(shape, (page_stride, *near.stride()[1:])).copy_(near)
    infini_ops.rope_and_cache_(**vars(call) | {"q": call.q.clone(), "k": call.k.clone(), "k_cache": far})
    call.check()
    assert torch.equal(far.float(), near.float())


def check_with_a_far_copy(call, name, far):
    written = {key: getattr(call, key).clone() for key in ["q", "k", "k_cache", "v_cache"]} | {name: far}
    infini_ops.rope_and_cache_(**vars(call) | written)
    call.check()
    assert all(torch.equal(tensor, getattr(call, key)) for key, tensor in written.items())


@each_wide_kernel
@pytest.mark.parametrize("name", ["q", "k", "v", "sin_table"])
@pytest.mark.gpu
def test_rows_of_an_input_past_32_bits(name, dim, rotary_dim):
    call = CacheCall(torch.float16, "cuda", tokens=3, dim=dim, rotary_dim=rotary_dim)
    call.pos_ids, call.sin_table, call.cos_table = (
        call.pos_ids.new_tensor([2, 0, 1]),
        call.sin_table[:3],
        call.cos_table[:3],
    )
    near = getattr(call, name)
    buffer = near.new_empty(2**32 + 2**16)  # mostly never touched
    far = buffer.as_strided(near.shape, (2**31, *near.stride()[1:])).copy_(near)
    check_with_a_far_copy(call, name, far)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["q", "k", "v"])
@pytest.mark.parametrize(("heads", "head_stride"), [(3, 2**31), (33, 160_000_000)])
def test_odd_heads_of_an_input_past_32_bits(name, heads, head_stride):
    call = large_call(torch.float16, "cuda", (heads, heads), 65)
    near = getattr(call, name)
    buffer = near.new_empty((heads - 1) * head_stride + near.numel())  # mostly never touched
    far = buffer.as_strided(near.shape, (65, head_stride, 1)).copy_(near)
    check_with_a_far_copy(call, name, far)


def test_both_doors_bump_the_versions_of_what_they_write(device):
    call = CacheCall(device=device, normed="k", float8="k")
    call.q, call.k, call.v = call.q.clone(), call.k.clone(), call.v.clone()
    call.check(lambda: torch.ops.infini.rope_and_cache_(*call.arguments))
    assert call.run() is None
    assert [t._version for t in (*call.written, call.v)] == [2, 2, 2, 2, 0]


@pytest.mark.parametrize("name", ["q", "v", "k_weight"])
def test_it_refuses_to_lose_a_gradient(name, device):
    call = CacheCall(device=device, normed="k")
    setattr(call, name, getattr(call, name).clone().requires_grad_())
    with pytest.raises(
        RuntimeError, match=f"rope_and_cache_: this operator does not .* {name} requires grad"
    ):
        call.run()
    with torch.no_grad():
        call.check()


@pytest.mark.gpu
def test_it_is_one_launch():
    call = CacheCall(torch.bfloat16, "cuda", normed="qk", float8="kv")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call.run()
    (kernel,) = (event for event in profile.events() if event.device_type.name == "CUDA")
    assert "rope_cache_kernel" in kernel.name


PARAM, DTYPE, SHAPE, STRIDES = "BAD_PARAM", "BAD_TENSOR_DTYPE", "BAD_TENSOR_SHAPE", "BAD_TENSOR_STRIDES"
# The argument, how to spoil it, the status, and what the message must say.
BAD_CALLS = [
    ("algo", lambda _: 2, PARAM, "algo must be 0"),
    ("eps", lambda _: -1.0, PARAM, "eps must not be negative"),
    ("weight_offset", lambda c: c.v_scale, PARAM, "weight_offset must be a number"),
    ("k_scale", lambda c: c.v_scale, PARAM, "k_scale must be None unless k_cache is float8_e4m3fn"),
    ("v", lambda c: c.v[0].half(), DTYPE, "v must have the dtype of q"),
    ("k_cache", lambda c: c.k_cache.half(), DTYPE, "k_cache must be float8_e4m3fn or .* got float16"),
    ("v_cache", lambda c: c.v_cache.view(torch.float8_e5m2), DTYPE, "v_cache .* got float8_e5m2"),
    ("slots", lambda c: c.slots.short(), DTYPE, "slots must be int32 or int64, got int16"),
    ("pos_ids", lambda c: c.pos_ids.float(), DTYPE, "pos_ids must have an integer dtype"),
    ("q_weight", lambda c: c.q_weight.double(), DTYPE, "q_weight must be float32 or"),
    ("v_scale", lambda c: c.v_scale.half(), DTYPE, "v_scale must be float32, got float16"),
    ("q", lambda c: c.q[None], SHAPE, r"q must be \[tokens, heads, dim\]"),
    ("k", lambda c: c.k[1:], SHAPE, "k must have the shape of q"),
    ("v", lambda c: c.v[:, 1:], SHAPE, "v must have the shape of k"),
    ("v", lambda c: c.v[0, 0], SHAPE, "v must have the shape of k"),
    ("sin_table", lambda c: c.sin_table[:, 1:], SHAPE, "sin_table must be"),
    (
        "k_cache",
        lambda c: c.k_cache[0],
        SHAPE,
        r"k_cache must be \[pages, page_size, 3, 32\], got \[4, 3, 32\]",
    ),
    ("k_cache", lambda c: c.k_cache.transpose(1, 2), SHAPE, "k_cache must be"),
    ("v_cache", lambda c: c.v_cache[1:], SHAPE, "v_cache must have the shape of k_cache"),
    ("slots", lambda c: c.slots[1:], SHAPE, r"slots must have .* \[7\], got \[6\]"),
    ("q_weight", lambda c: c.q_weight[1:], SHAPE, "q_weight must be as long as"),
    (
        "v_scale",
        lambda c: c.v_scale[None],
        SHAPE,
        r"v_scale must have the shape of a scalar, \[\], got \[1\]",
    ),
    ("k", lambda c: c.q[:, :3], STRIDES, "q must not overlap k"),
    ("v", lambda c: c.k, STRIDES, "k must not overlap v"),
    ("v", lambda c: c.k_cache.flatten(0, 1)[:7], STRIDES, "k_cache must not overlap v"),
    ("k_cache", lambda c: c.k_cache[:1].expand_as(c.k_cache), STRIDES, "k_cache must not overlap itself"),
    ("q_weight", lambda c: c.k_cache[0, 0, 0], STRIDES, "k_cache must not overlap q_weight"),
]


def assert_refused(call, status, words):
    with pytest.raises(
        TypeError if status == DTYPE else ValueError, match=f"infini::rope_and_cache_: {status}: .*{words}"
    ):
        call.run()


@pytest.mark.parametrize(("name", "spoil", "status", "words"), BAD_CALLS)
def test_bad_input_gets_one_error_run_or_traced(name, spoil, status, words, device):
    call = CacheCall(device=device, normed="q", float8="v")
    written, before = call.written, [t.float().clone() for t in call.written]
    with FakeTensorMode() as mode:
        fake = object.__new__(CacheCall)
        vars(fake).update(
            {key: mode.from_tensor(t) if torch.is_tensor(t) else t for key, t in vars(call).items()}
        )
        setattr(fake, name, spoil(fake))
        assert_refused(fake, status, words)
    setattr(call, name, spoil(call))
    assert_refused(call, status, words)
    assert all(torch.equal(t.float(), old) for t, old in zip(written, before, strict=True))


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_devices(other):
    for name in [
        name for name, value in vars(CacheCall(normed="qk", float8="kv")).items() if torch.is_tensor(value)
    ]:
        call = CacheCall(normed="qk", float8="kv")
        setattr(call, name, getattr(call, name).to(other))
        assert_refused(call, PARAM, "must be on the device of")


class Step(torch.nn.Module):
    """As a server has it: slices of one projection, and both caches in one buffer."""

    def forward(self, qkv, kv, positions, slots, sin, cos, weight):
        q, k, v = qkv.split([4, 2, 2], dim=1)
        infini_ops.rope_and_cache_(q, k, v, positions, sin, cos, kv[0], kv[1], slots, k_weight=weight)
        return q * 2, kv[0, -1].float() * 2


def step_inputs(slots, cache_dtype, device):
    """All of them have a storage offset."""
    qkv, kv = (
        wide((2, len(slots), 8, 16), device=device)[1],
        wide((2, 2, 3, 4, 2, 16), device=device).to(cache_dtype)[1],
    )
    positions = torch.randint(TABLE, (len(slots),), device=device)
    return (
        qkv,
        kv,
        positions,
        torch.tensor(slots, dtype=torch.int64, device=device),
        *tables(TABLE, 8, device=device),
        wide(16, device=device),
    )


def assert_like_eager(traced, inputs):
    twins = [t.clone() for t in inputs]
    torch.testing.assert_close(
        (traced(*inputs), inputs), (Step()(*twins), twins), rtol=0, atol=0, equal_nan=True
    )


SLOTS = [[3, 7, -1, 0, 11], [-1, 5, 6, 4, -1, 9, -7], [-1] * 6]


@pytest.mark.parametrize("cache_dtype", [torch.float32, FLOAT8], ids=str)
@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_graph_gives_the_bits_of_eager(cache_dtype, device):
    compiled = torch.compile(Step(), fullgraph=True, dynamic=True)
    past_the_end = [[1, 12, 2, 2**40, -1]] * (device == "cuda")
    for index, slots in enumerate(SLOTS + past_the_end):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_like_eager(compiled, step_inputs(slots, cache_dtype, device))


@pytest.mark.usefixtures("fresh_compiler")
def test_a_graph_serves_other_storage_offsets(device):
    compiled = torch.compile(Step(), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_like_eager(compiled, [t.clone() for t in step_inputs(SLOTS[0], torch.float32, device)])
    assert_like_eager(compiled, step_inputs(SLOTS[0], torch.float32, device))


@pytest.mark.usefixtures("fresh_compiler")
def test_a_compiled_graph_does_not_copy_the_caches(device):
    qkv, _, *rest = step_inputs(SLOTS[0], torch.float32, device)
    head_major = wide((2, 1000, 2, 4, 16), device=device).transpose(2, 3).detach()
    compiled = torch.compile(Step(), fullgraph=True)
    _, (code,) = run_and_get_code(assert_like_eager, compiled, [qkv, head_major, *rest])
    shapes = re.findall(r"empty_strided_\w+\(\((.*?)\)", code)
    assert 0 < max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes) <= qkv.numel()


@pytest.mark.usefixtures("fresh_compiler")
def test_a_graph_takes_one_page_with_a_stride_of_0(device):
    qkv, _, positions, slots, *rest = step_inputs([3, 1, -1], torch.float32, device)
    kv = torch.empty_strided((2, 1, 4, 2, 16), (128, 0, 32, 16, 1), device=device).normal_()
    compiled = torch.compile(Step(), fullgraph=True, backend="aot_eager")
    assert_like_eager(compiled, [qkv, kv, positions, slots, *rest])


@pytest.mark.usefixtures("fresh_compiler")
def test_a_graph_takes_bytes_that_it_views_as_float8(device):
    def step(qkv, kv, *rest):
        return Step()(qkv, kv.view(FLOAT8), *rest)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert_like_eager(
        lambda qkv, kv, *rest: compiled(qkv, kv.view(torch.uint8), *rest),
        step_inputs(SLOTS[0], FLOAT8, device),
    )


def test_a_graph_that_is_exported_saved_and_loaded(device):
    tokens, file = torch.export.Dim("tokens"), io.BytesIO()
    shapes = {0: tokens}, None, {0: tokens}, {0: tokens}, None, None, None
    inputs = tuple(t.clone() for t in step_inputs(SLOTS[0], torch.float32, device))
    torch.export.save(torch.export.export(Step(), inputs, dynamic_shapes=shapes), file)
    file.seek(0)
    program = torch.export.load(file)
    assert "infini.rope_and_cache_" in str(program.graph)
    modules = program.module(), program.run_decompositions().module()
    for module, slots in itertools.product(modules, [*SLOTS, [2], []]):
        assert_like_eager(module, step_inputs(slots, torch.float32, device))
