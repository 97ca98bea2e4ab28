"""patch beside the rest of a user's program."""

import copy
import functools
import io
import itertools
import pickle
import types

import pytest
import torch
from accelerate import cpu_offload
from accelerate.hooks import AlignDevicesHook, ModelHook, add_hook_to_module, remove_hook_from_module
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama

import generate
import infini_ops
from helpers import run_python
from small_models import (
    assert_same,
    counting_our_operators,
    expected_counts,
    padded_batch,
    small_model,
    stock_and_patched,
    train_step,
)

ALL_OF_LLAMA = expected_counts("llama")


def operators_run_by(model, device="cpu"):
    with counting_our_operators() as counts, torch.no_grad():
        model(**padded_batch(device))
    return counts


def reasons(report, part):
    return {entry.reason for entry in report.skipped if entry.part == part}


def test_only_the_instance_changes():
    model = small_model("llama")
    sibling = type(model)(model.config).eval()
    watched = [vars(modeling_llama), vars(modeling_llama.LlamaAttention), vars(modeling_llama.LlamaMLP)]
    before, config, random_state = list(map(dict, watched)), model.config.to_dict(), torch.get_rng_state()
    infini_ops.patch(model)
    assert (list(map(dict, watched)), model.config.to_dict()) == (before, config)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert operators_run_by(model) == ALL_OF_LLAMA
    assert not operators_run_by(sibling)


def test_what_is_stored_is_as_before(tmp_path):
    model = small_model("llama")
    parameters, keys, text = list(model.parameters()), list(model.state_dict()), repr(model)
    model.save_pretrained(tmp_path / "stock")
    infini_ops.patch(model)
    model.save_pretrained(tmp_path / "patched")
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    stock, patched = (
        {f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in ("stock", "patched")
    )
    assert stock == patched


def test_patching_twice_is_once():
    model = small_model("llama")
    assert infini_ops.patch(model) == infini_ops.patch(model)
    assert operators_run_by(model) == ALL_OF_LLAMA
    for _ in range(2):
        infini_ops.unpatch(model)
        assert not operators_run_by(model)


def test_the_report():
    report = infini_ops.patch(small_model("gpt_neox", "sdpa"))
    assert [(e.module, e.part) for e in report.replaced] == [
        (f"gpt_neox.layers.{i}.attention", "RoPE") for i in (0, 1)
    ]
    assert str(report).splitlines() == [
        "replaced RoPE in 2 modules",
        "left softmax in 2 modules: the model uses sdpa attention, which is left alone",
        "left gated activation in 2 modules: GPTNeoXMLP has no gated activation that infini_ops knows",
    ]
    assert not infini_ops.patch(small_model("gpt_oss")).skipped


def test_the_softmax_follows_the_attention_implementation():
    _, model = stock_and_patched("llama", "sdpa")
    for attention in ("sdpa", "eager", "sdpa"):
        model.set_attn_implementation(attention)
        assert operators_run_by(model) == expected_counts("llama", attention)


def test_nothing_to_patch_warns():
    with pytest.warns(
        UserWarning, match="replaced nothing in GPT2LMHeadModel:\n.*GPT2Attention is not a class"
    ):
        assert not infini_ops.patch(small_model("gpt2")).replaced
    with pytest.warns(UserWarning, match="found no attention"):
        infini_ops.patch(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, got str"):
        infini_ops.patch("a model's name")


def test_a_device_without_kernels_is_left_alone(monkeypatch):
    model = small_model("llama")
    monkeypatch.setattr(torch.nn.Parameter, "device", torch.device("xpu"), raising=False)
    with pytest.warns(UserWarning, match="DEVICE_TYPE_NOT_SUPPORTED"):
        infini_ops.patch(model)


def test_a_subclass_and_a_replaced_method_are_left_alone():
    class DoubledMLP(modeling_llama.LlamaMLP):
        def forward(self, x):
            return 2 * super().forward(x)

    model, batch = small_model("llama"), padded_batch()
    first, second = (layer.mlp for layer in model.model.layers)
    first.__class__ = DoubledMLP
    second.forward = types.MethodType(lambda self, x: -type(self).forward(self, x), second)
    expected = train_step(model, batch)
    assert reasons(infini_ops.patch(model), "gated activation") == {
        "DoubledMLP is not a class that infini_ops knows",
        "other code has replaced its forward",
    }
    assert_same(train_step(model, batch), expected)


def passing_on(function):
    return functools.wraps(function)(lambda *arguments, **options: function(*arguments, **options))


@pytest.mark.parametrize(
    ("owner", "name", "change", "part", "reason"),
    [
        (modeling_llama, "rotate_half", lambda _: torch.neg, "RoPE", "did not give our result"),
        (modeling_llama, "repeat_kv", lambda _: None, "softmax", "did not give our result"),
        (modeling_llama, "eager_attention_forward", passing_on, "softmax", "other code has replaced"),
        (modeling_llama.LlamaAttention, "forward", passing_on, "RoPE", "other code has replaced"),
        (modeling_llama.LlamaMLP, "forward", passing_on, "gated activation", "other code has replaced"),
        (modeling_llama.LlamaRMSNorm, "forward", passing_on, "RMSNorm", "other code has replaced"),
    ],
)
def test_code_that_is_not_stock_is_left_alone(owner, name, change, part, reason, monkeypatch):
    monkeypatch.setattr(owner, name, change(getattr(owner, name)))
    (given,) = reasons(infini_ops.patch(small_model("llama")), part)
    assert reason in given


def test_a_norm_whose_helper_is_replaced_is_left_alone(monkeypatch):
    model = small_model("gemma2")
    model.model.norm._norm = torch.tanh
    assert reasons(infini_ops.patch(model), "RMSNorm") == {"other code has replaced its _norm"}
    infini_ops.unpatch(model)
    norm = type(model.model.norm)
    monkeypatch.setattr(norm, "_norm", passing_on(norm._norm))
    assert reasons(infini_ops.patch(model), "RMSNorm") == {"other code has replaced a part of Gemma2RMSNorm"}


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
def test_a_norm_returns_the_dtype_of_stock(family, device):
    norms = [model.model.norm for model in stock_and_patched(family, device=device)]
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    for of_weight, of_x in itertools.product(dtypes, dtypes):
        x = torch.randn(3, 64, dtype=of_x, device=device)
        expected, actual = (norm.to(of_weight)(x) for norm in norms)
        torch.testing.assert_close(actual, expected, rtol=2 * torch.finfo(of_x).eps + 1e-6, atol=1e-6)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_norm_learns_from_an_input_made_in_inference_mode(family, device):
    norm = stock_and_patched(family, device=device)[1].model.norm.bfloat16()
    with torch.inference_mode():
        x = torch.randn(3, len(norm.weight), dtype=torch.bfloat16, device=device)
    actual, expected = (torch.autograd.grad(norm(own).sum(), norm.weight) for own in (x, x.clone()))
    assert torch.equal(*actual, *expected)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_fx_traces_a_norm(family):
    stock, patched = (model.model.norm for model in stock_and_patched(family))
    traced = torch.fx.symbolic_trace(patched)
    for dtype in (torch.float32, torch.float64):
        x = torch.randn(3, len(stock.weight), dtype=dtype)
        torch.testing.assert_close(traced(x), patched(x), rtol=0, atol=0)


def test_a_function_with_new_parameters_is_left_alone(monkeypatch):
    def newer(q, k, cos, sin, unsqueeze_dim=1, interleaved=False): ...

    monkeypatch.setattr(
        modeling_llama, "apply_rotary_pos_emb", types.FunctionType(newer.__code__, vars(modeling_llama))
    )
    (given,) = reasons(infini_ops.patch(small_model("llama")), "RoPE")
    assert "has parameters that infini_ops does not know" in given


@pytest.mark.parametrize(
    ("activation", "operator"),
    [("swish", "swiglu"), ("gelu", "geglu"), ("gelu_new", "geglu"), ("relu", None)],
)
def test_other_activations(activation, operator):
    (stock, patched), batch = stock_and_patched("llama", hidden_act=activation), padded_batch()
    assert set(operators_run_by(patched)) == {"rope_qk", "masked_softmax", "rms_norm", operator} - {None}
    assert bool(reasons(infini_ops.patch(patched), "gated activation")) == (operator is None)
    assert_same(train_step(patched, batch), train_step(stock, batch))


@pytest.mark.parametrize(("family", "attribute"), [("llama", "act_fn"), ("phi3", "activation_fn")])
def test_an_activation_that_is_hooked_or_exchanged_later_is_called(family, attribute):
    models, batch = stock_and_patched(family), padded_batch()
    for model in models:
        first, second = (layer.mlp for layer in model.model.layers)
        getattr(first, attribute).register_forward_hook(lambda _module, _inputs, y: y + 1)
        setattr(second, attribute, torch.nn.Tanh())
    assert_same(*(train_step(model, batch) for model in models))


def test_attention_dropout_drops_the_same_columns():
    models, batch = stock_and_patched("llama", attention_dropout=0.5), padded_batch()
    assert_same(*(train_step(model.train(), batch) for model in models))


@pytest.mark.parametrize(
    "parameters", [{"rope_type": "yarn", "factor": 4.0}, {"rope_type": "dynamic", "factor": 3.0}]
)
def test_scaled_rope(parameters):
    models = stock_and_patched("llama", rope_parameters=parameters, max_position_embeddings=8)
    batch = padded_batch()
    assert_same(*(train_step(model, batch) for model in models))


def test_padded_rows_in_float16_are_uniform_as_in_stock(device):
    _, model = stock_and_patched("llama", device=device, dtype=torch.float16)
    rows = model(**padded_batch(device), output_attentions=True).attentions[0][1, :, :4]
    assert torch.equal(rows, torch.full_like(rows, 1 / 12))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_patched_and_on_its_own(duplicate):
    (stock, patched), batch = stock_and_patched("llama"), padded_batch()
    twin = duplicate(patched)
    infini_ops.unpatch(patched)
    for parameter in patched.parameters():
        parameter.data.zero_()
    assert operators_run_by(twin) == ALL_OF_LLAMA
    assert_same(train_step(twin, batch), train_step(stock, batch))
    infini_ops.unpatch(twin)
    assert not operators_run_by(twin)


def test_what_stored_pickles_name_stays():
    names = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(pickle.dumps(stock_and_patched("llama")[1]))).load()
    assert {name for name in names if "infini" in name} == {"infini_ops._models.classes.new_patched"}


@pytest.mark.parametrize("patch_first", [True, False])
def test_lora(patch_first, device):
    stock, batch = small_model("llama", device=device), padded_batch(device)
    patched = copy.deepcopy(stock)
    if patch_first:
        infini_ops.patch(patched)
    models = []
    for model in (stock, patched):
        torch.manual_seed(2)
        config = LoraConfig(target_modules="all-linear", lora_dropout=0.2, init_lora_weights=False)
        models.append(get_peft_model(model, config).train())
    if not patch_first:
        infini_ops.patch(models[1])
    assert operators_run_by(models[1], device) == ALL_OF_LLAMA
    assert_same(*(train_step(model, batch) for model in models))
    assert operators_run_by(models[1].merge_and_unload(), device) == ALL_OF_LLAMA


class CountingHook(ModelHook):
    calls = 0

    def post_forward(self, module, output):
        self.calls += 1
        return output


@pytest.mark.parametrize("patch_first", [True, False])
@pytest.mark.parametrize("unpatch_first", [True, False])
def test_accelerate_hooks_in_any_order(patch_first, unpatch_first):
    model, hook = small_model("llama"), CountingHook()
    if patch_first:
        infini_ops.patch(model)
    for module in model.model.layers.modules():
        add_hook_to_module(module, hook if "Llama" in type(module).__name__ else AlignDevicesHook())
    operators_run_by(model)
    calls = hook.calls
    assert not infini_ops.patch(model).skipped
    assert operators_run_by(model) == operators_run_by(copy.deepcopy(model)) == ALL_OF_LLAMA
    assert hook.calls == 2 * calls > 0

    if not unpatch_first:
        remove_hook_from_module(model, recurse=True)
        assert operators_run_by(model) == ALL_OF_LLAMA
    infini_ops.unpatch(model)
    assert not operators_run_by(model)
    remove_hook_from_module(model, recurse=True)
    infini_ops.patch(model)
    assert operators_run_by(model) == ALL_OF_LLAMA


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_offloaded_weights(family, device):
    model, batch = small_model(family, device=device), padded_batch(device)
    expected = model(**batch).logits
    infini_ops.patch(cpu_offload(model, device))
    assert operators_run_by(model, device) == expected_counts(family)
    assert_same(model(**batch).logits, expected)


def test_what_was_wrapped_after_patching_stays_and_says_so():
    _, model = stock_and_patched("llama")
    first, second = (layer.mlp for layer in model.model.layers)
    first.__class__ = type("WrappedMLP", (type(first),), {})
    assert type(copy.deepcopy(first)) is type(first)
    second.forward = passing_on(second.forward)
    with pytest.warns(UserWarning, match=r"layers\.[01]\.mlp stays patched") as warnings:
        infini_ops.unpatch(model)
    assert len(warnings) == 2
    assert operators_run_by(model) == {"swiglu": 2}


def test_each_patch_sees_the_helpers_of_its_time(monkeypatch):
    for factor in (2, 3):
        monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda q, k, *_, f=factor: (q * f, k))
        models, batch = stock_and_patched("llama"), padded_batch()
        assert_same(*(train_step(model, batch) for model in models))


def test_an_activation_that_accelerate_hooks_later_is_called():
    _, model = stock_and_patched("llama")
    add_hook_to_module(model.model.layers[0].mlp.act_fn, hook := CountingHook())
    assert (operators_run_by(model)["swiglu"], hook.calls) == (1, 1)


def test_a_compiled_model_notices_patch_and_unpatch():
    torch.compiler.reset()
    model = small_model("llama", "sdpa")
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for change, expected in [
        (None, {}),
        (infini_ops.patch, expected_counts("llama", "sdpa", compiled=True)),
        (infini_ops.unpatch, {}),
    ]:
        if change:
            change(compiled)
        with torch.no_grad():
            compiled(**padded_batch())
        assert operators_run_by(compiled) == expected


def test_a_compilation_that_is_under_way_does_not_disturb_other_models():
    torch.compiler.reset()
    model, copies = small_model("llama", "sdpa"), []

    def backend(graph, _inputs):
        infini_ops.patch(model)
        copies.append(copy.deepcopy(model))
        return graph

    torch.compile(lambda x: x + 2, backend=backend)(torch.ones(2))
    assert operators_run_by(copies[0]) == expected_counts("llama", "sdpa")


def test_a_traced_norm_compiles():
    torch.compiler.reset()
    (stock, patched), x = stock_and_patched("llama"), torch.randn(3, small_model("llama").config.hidden_size)
    traced = torch.compile(torch.fx.symbolic_trace(patched.model.norm), fullgraph=True, backend="eager")
    assert_same(traced(x), stock.model.norm(x))


def test_inductor_with_dynamic_shapes(device):
    torch.compiler.reset()
    stock, patched = stock_and_patched("llama", device=device, num_hidden_layers=1)
    patched.compile(fullgraph=True, dynamic=True)
    for seq in (12, 17):
        batch = padded_batch(device, seq)
        assert_same(train_step(patched, batch), train_step(stock, batch))


@pytest.mark.gpu
def test_generate_compiles_itself_with_a_static_cache():
    torch.compiler.reset()
    (stock, patched), batch = stock_and_patched("llama", "sdpa", "cuda"), padded_batch("cuda")
    options = {"max_new_tokens": 8, "do_sample": False}
    actual = patched.generate(**batch, **options, cache_implementation="static")
    assert torch.equal(actual, stock.generate(**batch, **options))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_real_model_gives_the_same_text(attention):
    try:
        tokenizer = AutoTokenizer.from_pretrained(generate.DEFAULT_MODEL)
        model = AutoModelForCausalLM.from_pretrained(
            generate.DEFAULT_MODEL, dtype=torch.float32, attn_implementation=attention
        )
    except OSError:
        pytest.skip(f"{generate.DEFAULT_MODEL} cannot be downloaded")
    prompt = torch.tensor([generate.encode(tokenizer, "Why is the sky blue?")])

    def text():
        ids = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=48, do_sample=False
        )
        return tokenizer.decode(ids[0])

    expected = text()
    assert (
        len(infini_ops.patch(model).replaced)
        == model.config.num_hidden_layers * (4 + (attention == "eager")) + 1
    )
    assert text() == expected


def test_transformers_is_optional():
    process = run_python("-c", "import sys, infini_ops; sys.exit('transformers' in sys.modules)")
    assert process.returncode == 0, process.stderr
