"""Small random models of each family that `patch` knows."""

import contextlib
import copy
from collections import Counter

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import infini_ops

VOCABULARY, LAYERS, PAD = 300, 2, 0
WINDOWED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
GROUPED = {"intermediate_size": 80, "num_key_value_heads": 2}

# For each model type its options, and the operators that a patched layer runs besides the softmax.
FAMILIES = {
    "llama": (GROUPED | {"mlp_bias": True}, ["rope_qk", "swiglu"]),
    "mistral": (GROUPED | {"sliding_window": 5}, ["rope_qk", "swiglu"]),
    "qwen2": (GROUPED, ["rope_qk", "swiglu"]),
    "qwen3": (GROUPED | {"head_dim": 24}, ["rope_qk", "swiglu"]),
    "gemma2": (
        GROUPED | WINDOWED | {"head_dim": 16, "query_pre_attn_scalar": 9, "attn_logit_softcapping": 2.0},
        ["rope_qk", "geglu"],
    ),
    "gemma3_text": (GROUPED | WINDOWED | {"head_dim": 16, "query_pre_attn_scalar": 9}, ["rope_qk", "geglu"]),
    "phi3": (GROUPED | {"partial_rotary_factor": 0.75}, ["rope_qk", "silu_and_mul"]),
    "gpt_neox": ({"intermediate_size": 80}, ["rope_qk"]),
    "gptj": ({"rotary_dim": 8}, ["rope", "rope"]),
    "glm": (GROUPED | {"head_dim": 16}, ["rope_qk", "silu_and_mul"]),
    "gpt_oss": (
        GROUPED | WINDOWED | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 4},
        ["rope_qk", "swiglu"],
    ),
}
NORMS_IN_LAYER = {"qwen3": 4, "gemma2": 4, "gemma3_text": 6, "gpt_neox": 0, "gptj": 0}  # others have two


def small_config(family, **options):
    shared = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
    }
    tokens = {"pad_token_id": PAD, "bos_token_id": None, "eos_token_id": None}
    own = copy.deepcopy(FAMILIES[family][0]) if family in FAMILIES else {}
    return AutoConfig.for_model(family, **shared | tokens | own | options)


def small_model(family, attention="eager", device="cpu", dtype=torch.float32, **options):
    config = small_config(family, **options)
    # Grouped experts need a recent GPU and bfloat16; batched ones work anywhere.
    experts = {"experts_implementation": "batched_mm"} if family == "gpt_oss" else {}
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention, **experts)
    for name, parameter in model.named_parameters():
        if "norm" in name or "ln_" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
        else:
            # Large enough for attention to decide the tokens, and for gpt-oss to reach its limit.
            torch.nn.init.normal_(
                parameter, std=0.5 if name.endswith(("sinks", "experts.gate_up_proj")) else 0.15
            )
    return model.to(device, dtype).eval()


def stock_and_patched(*arguments, **options):
    stock = small_model(*arguments, **options)
    patched = copy.deepcopy(stock)
    infini_ops.patch(patched)
    return stock, patched


def padded_batch(device="cpu", seq=12):
    """The second sequence is padded on the left. The padding's own logits count towards the loss."""
    ids = torch.randint(1, VOCABULARY, (2, seq), device=device)
    ids[1, :4] = PAD
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def train_step(model, batch):
    """The logits, the loss and the gradients. Any dropout draws the same numbers each time."""
    torch.manual_seed(1)
    model.zero_grad()
    output = model(**batch, labels=batch["input_ids"], use_cache=False)
    output.loss.backward()
    gradients = {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
    assert gradients
    return {"logits": output.logits.detach(), "loss": output.loss.detach(), **gradients}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


@contextlib.contextmanager
def counting_our_operators():
    """Yields a Counter, which is filled at the end with the calls that reached a kernel."""
    counts = Counter()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield counts
    for event in profile.events():
        # A call that records a gradient passes the dispatcher twice, and only the inner one allocates.
        if event.name.startswith("infini::") and any(
            child.name == "aten::empty" for child in event.cpu_children
        ):
            counts[event.name.removeprefix("infini::")] += 1


def expected_counts(family, attention="eager", backward=False, compiled=False):
    names = FAMILIES[family][1] + ["masked_softmax"] * (attention == "eager")
    counts = Counter((names + [f"_{name}_backward" for name in names] * backward) * LAYERS)
    if not compiled and (in_layer := NORMS_IN_LAYER.get(family, 2)):
        counts.update((["rms_norm"] + ["_rms_norm_backward"] * backward) * (in_layer * LAYERS + 1))
    if backward and family == "gpt_oss":
        counts["_softmax_with_sink_shares"] = counts.pop("masked_softmax")
    return counts
