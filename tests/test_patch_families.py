"""Each family, patched, against its stock self."""

import pytest
import torch

import infini_ops
from small_models import (
    FAMILIES,
    LAYERS,
    assert_same,
    counting_our_operators,
    expected_counts,
    padded_batch,
    small_model,
    stock_and_patched,
    train_step,
)

pytestmark = pytest.mark.parametrize("family", FAMILIES)
each_attention = pytest.mark.parametrize("attention", ["eager", "sdpa"])


def models(family, attention, device, **options):
    try:
        return stock_and_patched(family, attention, device, **options)
    except ValueError as error:
        if "does not support an attention implementation" not in str(error):
            raise
        pytest.skip(f"transformers has no {attention} attention for {family}")


@each_attention
def test_logits_and_gradients_come_from_our_kernels(family, attention, device):
    (stock, patched), batch = models(family, attention, device), padded_batch(device)
    with counting_our_operators() as counts:
        expected = train_step(stock.train(), batch)
    assert not counts
    with counting_our_operators() as counts:
        actual = train_step(patched.train(), batch)
    assert counts == expected_counts(family, attention, backward=True)
    assert_same(actual, expected)


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "autocast"])
def test_narrow_dtypes_are_no_further_from_float32_than_stock(family, precision, device):
    (stock, patched), batch = models(family, "eager", device), padded_batch(device, seq=24)
    for module in (*stock.modules(), *patched.modules()):
        if hasattr(module, "limit"):
            module.limit = 1000.0  # the gradient jumps there, so a few roundings would decide the whole error
    truth = train_step(stock, batch)

    def errors(model):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"):
            results = train_step(
                model if precision == "autocast" else model.to(getattr(torch, precision)), batch
            )
        squares = {name: (results[name] - truth[name]).square().sum() for name in truth if name != "loss"}
        return torch.stack([squares.pop("logits"), sum(squares.values())]).sqrt()

    with counting_our_operators() as counts:
        ours = errors(patched)
    assert counts == expected_counts(family, backward=True)
    assert (ours < 1.5 * errors(stock)).all()  # both are rounding noise, which varies by about this much


def test_attention_maps_with_a_mask_that_sees_ahead(family, device):
    (stock, patched), ids = models(family, "eager", device), padded_batch(device)["input_ids"]
    mask = torch.zeros(2, 1, 12, 12, device=device)
    mask.masked_fill_(torch.rand_like(mask) < 0.4, torch.finfo(mask.dtype).min)
    actual, expected = (model(ids, attention_mask=mask, output_attentions=True) for model in (patched, stock))
    assert len(actual.attentions) == LAYERS
    assert actual.attentions[0].triu(1).any()
    assert_same((actual.logits, actual.attentions), (expected.logits, expected.attentions))


@each_attention
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_with_left_padding(family, attention, cache, device):
    (stock, patched), batch = models(family, attention, device), padded_batch(device, seq=7)
    options = {
        "max_new_tokens": 8,
        "do_sample": False,
        "cache_implementation": cache,
        "disable_compile": True,
    }
    actual, expected = (
        model.generate(**batch, **options, return_dict_in_generate=True, output_logits=True)
        for model in (patched, stock)
    )
    assert torch.equal(actual.sequences, expected.sequences)
    assert_same(actual.logits, expected.logits)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing(family, use_reentrant, device):
    (stock, patched), batch = models(family, "eager", device), padded_batch(device)
    patched.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    with counting_our_operators() as counts:
        actual = train_step(patched.train(), batch)
    assert counts["masked_softmax"] + counts["_softmax_with_sink_shares"] == 2 * LAYERS
    assert_same(actual, train_step(stock.train(), batch))


def test_one_graph_with_our_operators_in_it(family, device):
    (stock, patched), batch = models(family, "eager", device), padded_batch(device)
    torch.compiler.reset()
    patched.compile(fullgraph=True, backend="aot_eager")
    actual = train_step(patched, batch)
    with counting_our_operators() as counts:
        train_step(patched, batch)
    assert counts == expected_counts(family, backward=True, compiled=True)
    assert_same(actual, train_step(stock, batch))


def test_unpatch_restores_classes_and_bits(family):
    model, batch = small_model(family), padded_batch()
    classes, attributes = [type(m) for m in model.modules()], [set(vars(m)) for m in model.modules()]
    infini_ops.patch(model)
    infini_ops.unpatch(model)
    assert [type(m) for m in model.modules()] == classes
    assert [set(vars(m)) for m in model.modules()] == attributes

    expected = train_step(model, batch)
    infini_ops.patch(model)
    train_step(model, batch)
    infini_ops.unpatch(model)
    torch.testing.assert_close(train_step(model, batch), expected, rtol=0, atol=0)
