"""infini_ops.nn."""

import copy
import pickle
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode
from transformers import AutoConfig, LlamaConfig
from transformers.models.gemma2.modeling_gemma2 import Gemma2RMSNorm
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm, LlamaRotaryEmbedding

import infini_ops
from helpers import additive_mask, assert_accurate, wide
from infini_ops import RoPEAlgo, nn
from infini_ops._check import exact
from small_models import FAMILIES, small_config, small_model

LINEAR = {"rope_type": "linear", "factor": 2.0}
LAYERS = {
    "RotaryEmbedding": lambda: nn.RotaryEmbedding(16, 8, 500, algo=0, rotary_dim=8, scaling=LINEAR),
    "CausalSoftmax": lambda: nn.CausalSoftmax(0.5, window=3, softcap=4.0),
    "RMSNorm": lambda: nn.RMSNorm(16, 0.01, weight_offset=0.25),
    "SwiGLU": nn.SwiGLU,
    "GatedMLP": lambda: nn.GatedMLP(16, 24, activation="gelu", bias=True),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def heads(seq=5, dtype=torch.float32, device="cpu"):
    return wide((2, seq, 4, 16), dtype, device)


def rotated(x, positions, length=4096):
    """What the RotaryEmbedding of LAYERS must give."""
    angles = (
        torch.arange(length, device=x.device).double()[:, None]
        / 2
        * 500 ** -(torch.arange(4).double() / 4).to(x.device)
    )
    return exact.rope(x, positions.to(x.device), angles.sin().float(), angles.cos().float(), 0, 8)


@each_layer
def test_copies_and_pickles(name, device):
    layer, x = LAYERS[name]().to(device), heads(device=device)
    stored = pickle.dumps(layer, protocol=2)
    module = {"Rot": "_rotary", "Cau": "_softmax", "RMS": "_norm"}.get(name[:3], "_gated")
    assert f"infini_ops.nn.{module}\n{name}".encode() in stored  # stored pickles name it, so it must not move
    for twin in (copy.deepcopy(layer), pickle.loads(stored)):
        assert torch.equal(twin(x), layer(x))
        assert repr(twin) == repr(layer)


@each_layer
@pytest.mark.parametrize("assign", [False, True], ids=["to_empty", "assign"])
def test_construction_on_the_meta_device(name, assign, device):
    real, x = LAYERS[name]().to(device), heads(device=device)
    with torch.device("meta"):
        layer = LAYERS[name]()
    assert layer(x.to("meta")).shape == real(x).shape
    (layer if assign else layer.to_empty(device=device)).load_state_dict(real.state_dict(), assign=assign)
    assert torch.equal(copy.deepcopy(layer)(x), real(x))
    assert torch.equal(layer.to(device)(x), real(x))


@each_layer
def test_compiled_and_exported(name, device):
    torch.compiler.reset()
    layer, x = LAYERS[name]().to(device), heads(device=device)
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), layer(x))


def test_reprs():
    assert [repr(make()).splitlines()[:2][-1].strip() for make in LAYERS.values()] == [
        f"RotaryEmbedding(16, max_positions=8, base=500, algo=GPT_J, rotary_dim=8, scaling={LINEAR})",
        "CausalSoftmax(scale=0.5, window=3, softcap=4.0)",
        "RMSNorm(16, eps=0.01, weight_offset=0.25)",
        "SwiGLU()",
        "activation='gelu'",
    ]


def test_causal_softmax(dtype, device):
    x, mask, sinks = heads(5, dtype, device), additive_mask(16, dtype, device), wide(5, dtype, device)
    y = LAYERS["CausalSoftmax"]()(x, mask, sinks)
    assert_accurate(y, exact.causal_softmax(x, 0.5, mask, window=3, softcap=4.0, sinks=sinks))


@pytest.mark.parametrize(
    ("stock", "weight_offset"), [(torch.nn.RMSNorm, 0), (LlamaRMSNorm, 0), (Gemma2RMSNorm, 1)]
)
def test_rms_norm_stands_in_for_others(stock, weight_offset, device):
    theirs, ours = (
        stock(16, eps=0.01).to(device),
        nn.RMSNorm(16, 0.01, weight_offset=weight_offset, device=device),
    )
    assert torch.equal(ours.weight, theirs.weight)
    torch.nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    x, grad = heads(device=device).requires_grad_(), torch.randn(2, 5, 4, 16, device=device)
    actual, expected = (
        [layer(x), *torch.autograd.grad(layer(x), (x, layer.weight), grad)] for layer in (ours, theirs)
    )
    torch.testing.assert_close(actual, expected)


def test_rms_norm_refuses_a_bad_option_at_once():
    with pytest.raises(ValueError, match="eps must not be negative"):
        nn.RMSNorm(16, -1e-6)


def test_swiglu(dtype, device):
    up, gate = heads(5, dtype, device), heads(5, dtype, device)
    for y in (nn.SwiGLU()(up, gate), nn.SwiGLU()(torch.cat([gate, up], -1))):
        assert_accurate(y, exact.swiglu(up, gate))


@pytest.mark.parametrize("activation", ["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh"])
@pytest.mark.parametrize("bias", [False, True])
def test_gated_mlp_stands_in_for_llamas(activation, bias, device):
    config = LlamaConfig(
        hidden_size=16, intermediate_size=24, num_attention_heads=2, hidden_act=activation, mlp_bias=bias
    )
    theirs = LlamaMLP(config).to(device, torch.float64)
    ours = nn.GatedMLP(16, 24, activation=activation, bias=bias, device=device, dtype=torch.float64)
    ours.load_state_dict(theirs.state_dict())
    x = heads(5, torch.float64, device)
    actual, expected = (
        [y := mlp(x), *torch.autograd.grad(y.sin().sum(), mlp.parameters())] for mlp in (ours, theirs)
    )
    torch.testing.assert_close(actual, expected)


def test_rotary_at_an_offset_and_at_positions(dtype, device):
    layer, q, k = (
        LAYERS["RotaryEmbedding"]().to(device),
        heads(5, dtype, device),
        heads(5, dtype, device)[:, :, :2],
    )
    pos_ids = torch.randint(8, (2, 5), device=device)
    assert_accurate(layer(q[0]), rotated(q[0], torch.arange(5)))
    for results, positions in [(layer(q, k, offset=3), torch.arange(3, 8)), (layer(q, k, pos_ids), pos_ids)]:
        assert_accurate(results[0], rotated(q, positions))
        assert_accurate(results[1], rotated(k, positions))


@pytest.mark.parametrize(
    "cast", [lambda m: m.to(torch.bfloat16), torch.nn.Module.half, lambda m: m.type(torch.half)]
)
def test_rotary_tables_outlast_a_cast_and_are_no_state(cast, device):
    model, x = cast(torch.nn.Sequential(LAYERS["RotaryEmbedding"]())).to(device), heads(device=device)
    assert_accurate(model(x), rotated(x, torch.arange(5)))
    assert not model.state_dict()


def test_rotary_grows_and_keeps_its_old_tables(device):
    layer, x = LAYERS["RotaryEmbedding"]().to(device), heads(device=device).requires_grad_()
    first = weakref.ref(layer._tables[0])
    with torch.inference_mode():
        for offset, length in [(3, 8), (4, 16), (4000, 4005), (0, 4005)]:
            assert_accurate(layer.to(device)(x, offset=offset), rotated(x, torch.arange(5) + offset))
            assert layer.max_positions == length
    assert first() is not None
    layer(x, offset=4000).sum().backward()  # tables from inference mode could not be saved


def test_rotary_passes_its_end_in_a_compiled_graph(device):
    torch.compiler.reset()
    layer, x = LAYERS["RotaryEmbedding"]().to(device), heads(1, device=device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for offset in range(0, 4000, 7):
        assert_accurate(compiled(x, offset=offset), rotated(x, torch.tensor([offset])))


def test_rotary_keeps_no_tables_that_would_not_last():
    layer, x = LAYERS["RotaryEmbedding"](), heads()
    layer(x.to("meta"), offset=50)
    torch.func.grad(lambda x: layer(x, offset=100).sum())(x)
    with FakeTensorMode(allow_non_fake_inputs=True):
        layer(x, offset=200)
    with torch.inference_mode():
        torch.compile(layer, fullgraph=True, backend="aot_eager")(x, offset=400)
    y = copy.deepcopy(layer)(x.requires_grad_(), offset=20)
    y.sum().backward()
    assert_accurate(y, rotated(x, torch.arange(20, 25)))


@pytest.mark.gpu
def test_rotary_in_a_captured_graph():
    layer, x, graph = LAYERS["RotaryEmbedding"]().cuda(), heads(device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = {offset: layer(x, offset=offset) for offset in (2, 100)}
    assert_accurate(layer(x, offset=100), rotated(x, torch.arange(100, 105)))
    overwriting = [torch.full((8, 4), torch.nan, device="cuda") for _ in range(100)]
    graph.replay()
    del overwriting
    for offset, y in results.items():
        assert_accurate(y, rotated(x, torch.arange(5) + offset))


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "max_position_embeddings": 4}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.RotaryEmbedding(16, 8, rotary_dim=18), "rotary_dim must be at most head_dim"),
        (lambda: nn.RotaryEmbedding(15, 8), "rotary_dim must be even"),
        (lambda: nn.RotaryEmbedding(16, 8, algo=2), "algo must be"),
        (lambda: nn.RotaryEmbedding(8, 8)(heads()), r"q must be \[seq, heads, 8\]"),
        (lambda: nn.RotaryEmbedding(16, 8)(heads(), offset=-1), "offset must be an int"),
        (lambda: nn.RotaryEmbedding(16, 8)(heads(), offset=torch.tensor(1)), "offset must be an int"),
        (
            lambda: nn.RotaryEmbedding(16, 8)(heads(), None, torch.arange(5), offset=1),
            "offset must be 0 where",
        ),
        (
            lambda: nn.RotaryEmbedding(16, 8, scaling=DYNAMIC)(heads(), offset=4),
            "with dynamic scaling, got 9",
        ),
        (lambda: nn.RotaryEmbedding.from_config(small_config("gemma3_text")), "layer_type must be one of"),
        (lambda: nn.RotaryEmbedding.from_config(small_config("cohere")), "algo must be given for cohere"),
        (lambda: nn.RotaryEmbedding.from_config(small_config("gpt2"), algo=1), "must have rope_parameters"),
        (lambda: nn.RotaryEmbedding.from_config(AutoConfig.for_model("qwen2_vl"), algo=1), "uses M-RoPE"),
        (lambda: nn.RotaryEmbedding.from_config(AutoConfig.for_model("qwen3_vl"), algo=1), "uses M-RoPE"),
        (lambda: nn.CausalSoftmax(window=0), "window must be positive"),
        (lambda: nn.GatedMLP(4, 4, activation="relu"), "activation must be one of"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=f"infini::.*{words}"):
        call()


def test_explicit_positions_must_lie_inside():
    with pytest.raises(IndexError, match="BAD_PARAM"):
        nn.RotaryEmbedding(16, 8)(heads(), pos_ids=torch.arange(4, 9))


@pytest.mark.parametrize("family", [*FAMILIES, "cohere"])
def test_from_config_turns_keys_as_the_model_does(family):
    """A first layer's cached key is one and the same vector for equal tokens, turned by its position."""
    model = small_model(family, max_position_embeddings=256)
    keys = model(torch.full((1, 4), 7), use_cache=True).past_key_values.layers[0].keys.transpose(1, 2)
    options = {"gemma3_text": {"layer_type": "sliding_attention"}, "cohere": {"algo": RoPEAlgo.GPT_J}}
    layer = nn.RotaryEmbedding.from_config(model.config, **options.get(family, {}))
    unturned = keys[:, :1] / layer(torch.ones(1, 1, layer.head_dim))[0, 0, 0]  # without the attention factor
    torch.testing.assert_close(layer(unturned.expand_as(keys)), keys)


@pytest.mark.parametrize(
    ("parameters", "given", "length"),
    [
        ({"rope_type": "yarn", "factor": 8.0}, None, 128),
        ({"rope_type": "dynamic", "factor": 4.0}, None, 64),
        ({"rope_type": "dynamic", "factor": 4.0}, 100, 100),
        ({"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}, None, 16),
        ({"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}, 64, 64),
    ],
)
def test_from_config_has_the_models_angles_at_its_full_length(parameters, given, length):
    parameters = parameters | {"original_max_position_embeddings": 16}
    config = LlamaConfig(head_dim=16, max_position_embeddings=64, rope_parameters=parameters)
    layer, x, positions = (
        nn.RotaryEmbedding.from_config(config, max_positions=given),
        heads(length),
        torch.arange(length),
    )
    assert layer.max_positions == length
    cos, sin = (table[..., :8] for table in LlamaRotaryEmbedding(config)(x, positions[None]))
    torch.testing.assert_close(
        layer(x, pos_ids=positions), infini_ops.rope(x, None, sin, cos), rtol=0, atol=1e-3
    )
