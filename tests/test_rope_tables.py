import copy
import math

import pytest
import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from infini_ops import rope_tables

PAIRS, LONGEST = 32, 512
TRAINED = {"original_max_position_embeddings": 128}
YARN = {"rope_type": "yarn", "factor": 4.0, **TRAINED}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 50 for i in range(PAIRS)],
    "long_factor": [1.0 + i for i in range(PAIRS)],
    **TRAINED,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
SCALINGS = [
    {"rope_type": "default", "rope_theta": 500_000.0},
    {"type": "linear", "factor": 2.5},
    {"rope_type": "dynamic", "factor": 2.0},
    YARN,
    YARN | {"truncate": False, "beta_fast": 8.0, "beta_slow": 2.0, "rope_theta": 150_000.0},
    YARN | {"beta_fast": 4.0, "beta_slow": 4.0, "truncate": False},
    YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
    YARN | {"attention_factor": 0.9},
    YARN | {"factor": None},
    {"rope_type": "yarn", "factor": 4.0},
    LONGROPE,
    LONGROPE | {"factor": 16.0},
    LONGROPE | {"attention_factor": 1.3},
    LLAMA3,
    LLAMA3 | {"high_freq_factor": 1.0},
]


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling.get("rope_type", "linear"))
@pytest.mark.parametrize("length", [128, 129, 1500])
def test_against_transformers(scaling, length, device):
    config = LlamaConfig(
        head_dim=2 * PAIRS, max_position_embeddings=LONGEST, rope_parameters=copy.deepcopy(scaling)
    )
    theirs = LlamaRotaryEmbedding(config)
    cos, sin = (table[0, :, :PAIRS] for table in theirs(torch.empty(0), torch.arange(length)[None]))
    given = scaling | {"max_position_embeddings": LONGEST}
    ours = [table.cpu() for table in rope_tables(length, 2 * PAIRS, scaling=given, device=device)]

    # Their angles are float32, and so lose digits as they grow. Position 1 shows each frequency.
    angles = torch.arange(length)[:, None] * theirs.inv_freq
    assert all(((a - b).abs() <= 2e-6 * angles + 2e-7).all() for a, b in zip(ours, (sin, cos), strict=True))
    torch.testing.assert_close(torch.atan2(*ours)[1], theirs.inv_freq, rtol=2e-6, atol=0)


def test_far_positions_are_rounded_once(dtype, device):
    sin, cos = rope_tables(131_072, 8, 500_000, dtype=dtype, device=device)
    angles = [131_071 * 500_000 ** (-i / 4) for i in range(4)]
    assert (sin.dtype, sin.device.type, sin.shape, sin.is_contiguous()) == (dtype, device, (131_072, 4), True)
    for table, function in [(sin, math.sin), (cos, math.cos)]:
        expected = torch.tensor(list(map(function, angles)), dtype=torch.float64)
        torch.testing.assert_close(
            table[-1].cpu().double(), expected, rtol=torch.finfo(dtype).eps / 2, atol=1e-10
        )


def test_where_the_base_comes_from():
    def base(*arguments, **options):
        return pytest.approx(
            math.asin(rope_tables(2, 4, *arguments, **options, dtype=torch.float64)[0][1, 1]) ** -2
        )

    assert base() == base(scaling={"rope_theta": None}) == 10_000
    assert base(77) == base(scaling={"rope_theta": 77}) == base(77.0, scaling={"rope_theta": 77}) == 77


def test_rotary_dim_is_final_and_may_be_zero():
    assert rope_tables(3, 8, scaling={"partial_rotary_factor": 0.5})[0].shape == (3, 4)
    assert rope_tables(0, 0, scaling=YARN)[1].shape == (0, 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rotary_dim": 7}, "rotary_dim must be even"),
        ({"max_positions": -1}, "max_positions must be"),
        ({"max_positions": 2.5}, "max_positions must be"),
        ({"base": 0}, "base must be a positive number, got 0"),
        ({"base": 100, "scaling": {"rope_theta": 200}}, "base must be the rope_theta of scaling, 200"),
        ({"scaling": {"rope_type": "mrope"}}, "must be one of .* got 'mrope'"),
        ({"scaling": {"full_attention": YARN}}, "one layer type"),
        ({"scaling": {"rope_type": "linear"}}, "'factor'.* got None"),
        ({"scaling": {"rope_type": "dynamic", "factor": 2}}, "'max_position_embeddings'.* got None"),
        ({"scaling": YARN | {"factor": None}}, "'max_position_embeddings'.* got None"),
        ({"scaling": LONGROPE}, "'max_position_embeddings'.* got None"),
        ({"scaling": LONGROPE | {"short_factor": [1.0]}}, "must have rotary_dim / 2 = 32 items, got 1"),
    ],
)
def test_bad_arguments(change, words):
    with pytest.raises(ValueError, match=f"infini::rope_tables: BAD_PARAM: .*{words}"):
        rope_tables(**{"max_positions": 16, "rotary_dim": 2 * PAIRS} | change)


def test_an_integer_dtype_is_refused():
    with pytest.raises(TypeError, match="infini::rope_tables: BAD_TENSOR_DTYPE"):
        rope_tables(4, 4, dtype=torch.int32)
