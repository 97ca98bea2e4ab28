import itertools

import pytest
import torch

from helpers import assert_accurate, assert_writes_only, infinicore_cases, strided, tables, wide
from infini_ops import RoPEAlgo, rope, rope_qk
from infini_ops._check import exact

SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]


@pytest.fixture(params=[RoPEAlgo.GPT_J, RoPEAlgo.GPT_NEOX], ids=lambda algo: algo.name)
def algo(request):
    return request.param


def angles_for(x, rotary_dim=None, table_dtype=None):
    sin, cos = tables(50, (rotary_dim or x.shape[-1]) // 2, dtype=table_dtype or x.dtype, device=x.device)
    return torch.randint(50, x.shape[:-2], device=x.device), sin, cos


def check(x, out, angles, algo, rotary_dim=None):
    expected = exact.rope(x, *angles, algo, rotary_dim)
    assert_writes_only(lambda: rope(x, *angles, algo, rotary_dim=rotary_dim, out=out), (out, expected))


def check_new(x, angles, algo):
    assert_accurate(rope(x, *angles, algo), exact.rope(x, *angles, algo))


@pytest.mark.parametrize(("layout", "mode"), infinicore_cases("rope"))
def test_infinicore_layouts(layout, mode, dtype, device):
    for name in layout["algos"]:
        x = strided(layout["shape"], layout["x_strides"], dtype, device)
        out = strided(layout["shape"], layout["y_strides"], dtype, device) if mode == "out" else x
        check(x, out, angles_for(x), RoPEAlgo[name])


def test_the_default_pairs_halves(device):
    x = wide((3, 2, 8), device=device)
    angles = angles_for(x)
    assert RoPEAlgo.DEFAULT is RoPEAlgo.GPT_NEOX
    assert_accurate(rope(x, *angles), exact.rope(x, *angles, algo=1))
    assert_accurate(torch.ops.infini.rope(x, *angles), exact.rope(x, *angles, algo=1))


@pytest.mark.parametrize(
    ("dim", "rotary_dim"),
    [(2, 2), (6, 6), (72, 72), (96, 96), (128, 32), (80, 20), (40, 16), (33, 32), (4096, 4096), (9000, 8192)],
)
def test_head_sizes_and_partial_rotary(dim, rotary_dim, algo, dtype, device):
    for table_dtype, in_place in itertools.product([dtype, torch.float32], [False, True]):
        x, out = (strided((2, 3, 5, dim), None, dtype, device) for _ in range(2))
        check(x, x if in_place else out, angles_for(x, rotary_dim, table_dtype), algo, rotary_dim)


def test_no_rotary_channels_is_a_copy(algo, device):
    x = wide((3, 2, 8), device=device)
    angles = torch.arange(3, device=device), *tables(3, 0, device=device)
    assert torch.equal(rope(x, *angles, algo, rotary_dim=0), x)
    check(x, x, angles, algo, rotary_dim=0)


def test_trailing_channels_turn_in_place(algo, dtype, device):
    trailing = strided((6, 4, 192), None, dtype, device)[..., 128:]
    check(trailing, trailing, angles_for(trailing), algo)


@pytest.mark.parametrize(
    "shape",
    [(70_000, 1, 1, 2), (70_000, 1, 16), (1, 70_000, 16), (1, 140_001, 4), (3, 129, 128), (300, 1, 64)],
)
def test_many_batches_tokens_or_heads(shape, algo, device):
    x = wide(shape, torch.bfloat16, device)
    check_new(x, angles_for(x), algo)


@pytest.mark.parametrize(
    ("strides", "offset"),
    [
        ((640, 128, 32, 1), 1),
        ((640, 128, 32, 1), 2),
        ((641, 128, 32, 1), 0),
        ((700, 129, 32, 1), 0),
        ((720, 136, 33, 1), 0),
        ((720, 144, 36, 1), 0),
        ((1280, 256, 64, 2), 0),
        ((1, 2, 10, 40), 0),
    ],
)
def test_odd_layouts(strides, offset, algo, dtype, device):
    odd, plain = (
        strided((2, 5, 4, 32), strides, dtype, device, offset),
        strided((2, 5, 4, 32), None, dtype, device),
    )
    angles = angles_for(odd)
    for x, out in [(odd, plain), (plain, odd), (odd, odd)]:
        check(x, out, angles, algo)


def test_expanded_input(algo, dtype, device):
    for source in [(1, 5, 4, 16), (2, 1, 1, 16), (2, 5, 4, 1)]:
        x = wide(source, dtype, device).expand(2, 5, 4, 16)
        check_new(x, angles_for(x), algo)


def test_position_layouts(algo, device):
    x = wide((3, 6, 2, 16), device=device)
    ids, sin, cos = torch.randint(50, (12, 12), device=device), *tables(50, 8, device=device)
    forms = [ids[0, :6], ids[:1, :6], ids[:3, :6], ids[:3, ::2], ids.t()[:3, 1:7], ids[0, :6].expand(3, 6)]
    for pos_ids in [*forms, ids[0, 0].expand(6)]:
        check_new(x, (pos_ids, sin, cos), algo)
    for pos_ids in forms[:2]:
        check_new(x[0], (pos_ids, sin, cos), algo)


@pytest.mark.parametrize("position_dtype", SIGNED + UNSIGNED)
def test_position_dtypes(position_dtype, device):
    last = min(torch.iinfo(position_dtype).max, 131_071)
    x, (sin, cos) = wide((4, 2, 8), device=device), tables(last + 1, 4, device=device)
    pos_ids = torch.tensor([last, 0, last // 2 + 1, 5])
    actual = rope(x, pos_ids.to(position_dtype).to(device), sin, cos)
    assert_accurate(actual, exact.rope(x, pos_ids.to(device), sin, cos))


@pytest.mark.parametrize("leading", [(6,), (1, 6), (3, 6)])
def test_tables_with_a_row_for_each_token(leading, algo, dtype, device):
    x = wide((3, 4, 6, 32), dtype, device).transpose(1, 2)
    sin, cos = tables(*leading, 32, dtype=torch.float32, device=device)
    check_new(x, (None, sin[..., :16], cos[..., :16].contiguous()), algo)


def test_table_layouts(algo, dtype, device):
    x = wide((7, 3, 32), dtype, device)
    pos_ids, cache = torch.randint(16, (7,), device=device), tables(16, 40, dtype=dtype, device=device)[0]
    views = [
        cache[:, :16],
        cache[:, 16:32],
        cache[:, 1:17],
        cache[:, :32:2],
        cache[:, :16].t(),
        cache[:1, :16].expand(16, 16),
    ]
    for sin, cos in itertools.permutations(views, 2):
        check_new(x, (pos_ids, sin, cos), algo)


@pytest.mark.parametrize(("q_heads", "k_heads"), [(32, 8), (9, 3), (1, 1), (2, 5), (3, 0), (0, 3), (96, 96)])
def test_q_and_k(q_heads, k_heads, algo, dtype, device):
    q = wide((2, 7, q_heads, 64), dtype, device)
    k = wide((2, k_heads, 7, 64), dtype, device).transpose(1, 2)
    angles = angles_for(q)
    for x, actual in zip((q, k), rope_qk(q, k, *angles, algo), strict=True):
        assert_accurate(actual, exact.rope(x, *angles, algo))


@pytest.mark.parametrize("rotary_dim", [64, 16])
@pytest.mark.parametrize("k_in_place", [True, False])
def test_slices_of_a_fused_projection(rotary_dim, k_in_place, algo, dtype, device):
    q, k, _ = strided((2, 7, 9 + 3 + 3, 64), None, dtype, device).split([9, 3, 3], dim=2)
    k_out = k if k_in_place else strided(k.shape, None, dtype, device)
    angles = angles_for(q, rotary_dim)
    assert_writes_only(
        lambda: rope_qk(q, k, *angles, algo, rotary_dim=rotary_dim, out=(q, k_out)),
        *((out, exact.rope(x, *angles, algo, rotary_dim)) for x, out in [(q, q), (k, k_out)]),
    )


def test_special_values_stay_in_their_pair(algo, dtype, device):
    x = wide((3, 2, 16), dtype, device)
    x[0, 0, 1], x[1, 1, 2], x[2, 0, 9] = torch.nan, torch.inf, -torch.inf
    check_new(x, angles_for(x), algo)


BAD_POSITIONS = [
    (16, torch.int64),
    (-1, torch.int64),
    (-1, torch.int8),
    (2**32 + 1, torch.int64),
    (2**63, torch.uint64),
]


@pytest.mark.parametrize(("position", "position_dtype"), BAD_POSITIONS)
def test_a_checked_bad_position_raises(position, position_dtype, device, monkeypatch):
    if device != "cpu":
        monkeypatch.setenv("INFINI_OPS_CHECK_POSITIONS", "1")
    x = wide((3, 2, 8), device=device)
    before, pos_ids = x.clone(), torch.tensor([0, 15, position], dtype=position_dtype).to(device)
    with pytest.raises(IndexError, match=rf"infini::rope: BAD_PARAM: pos_ids .*\[0, 16\).* got {position}$"):
        rope(x, pos_ids, *tables(16, 4, device=device), out=x)
    assert torch.equal(x, before)


@pytest.mark.gpu
@pytest.mark.parametrize(("position", "position_dtype"), BAD_POSITIONS)
def test_an_unchecked_bad_position_gives_nan(position, position_dtype, algo):
    x, (sin, cos) = wide((3, 2, 24), device="cuda"), tables(16, 8, device="cuda")
    y = rope(x, torch.tensor([3, position, 15], dtype=position_dtype).cuda(), sin, cos, algo, rotary_dim=16)
    expected = exact.rope(x, torch.tensor([3, 0, 15], device="cuda"), sin, cos, algo, 16)
    expected.value[1, :, :16] = torch.nan
    assert_accurate(y, expected)
