import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

import generate
from helpers import run_python
from small_models import LAYERS, small_model

LLAMA3_SCALING = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}


def stock_tokens(model, prompt, count):
    ids = torch.tensor([prompt], device=model.device)
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return output[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"rope_parameters": LLAMA3_SCALING, "attention_bias": True, "mlp_bias": True, "head_dim": 32}],
)
def test_random_weights_give_the_tokens_of_transformers(options, device):
    config = LlamaConfig(
        vocab_size=500,
        hidden_size=96,
        intermediate_size=200,
        num_hidden_layers=3,
        num_attention_heads=6,
        num_key_value_heads=2,
        eos_token_id=None,
        **options,
    )
    model = LlamaForCausalLM(config).to(device).eval()
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, "norm" in name, 0.15)  # enough for attention to decide the tokens
    prompt = torch.randint(500, (13,)).tolist()
    tokens = list(generate.generate(model, prompt, 40))
    assert tokens == stock_tokens(model, prompt, 40)
    assert len(set(tokens)) > 20


@pytest.mark.gpu
def test_a_gpu_replays_the_decode_step():
    model = small_model("llama", device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tokens = list(generate.generate(model, [5, 6, 7], 20))
    assert tokens == stock_tokens(model, [5, 6, 7], 20)
    calls = sum(event.name == "infini::rope_and_cache_" for event in profile.events())
    assert calls == 2 * LAYERS  # for the prompt, and to record the graph


def test_a_real_model_gives_the_text_of_transformers():
    try:
        tokenizer = AutoTokenizer.from_pretrained(generate.DEFAULT_MODEL)
        model = AutoModelForCausalLM.from_pretrained(generate.DEFAULT_MODEL, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{generate.DEFAULT_MODEL} cannot be downloaded")
    question = "Why is the sky blue?"
    prompt = generate.encode(tokenizer, question)
    tokens = stock_tokens(model, prompt, 48)
    assert list(generate.generate(model, prompt, 48)) == tokens

    process = run_python("examples/generate.py", question, "--max-new-tokens=48")
    assert process.stdout.strip() == tokenizer.decode(tokens, skip_special_tokens=True).strip(), (
        process.stderr
    )
