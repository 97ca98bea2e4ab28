import pytest
import torch

from transformer import Transformer, batches


def loss_curve(model, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    losses = []
    for tokens in batches(100, 16, device):
        loss = model(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_training_follows_the_plain_twin(compiled, device):
    expected = loss_curve(Transformer(plain=True).to(device), device)
    model = Transformer().to(device)
    actual = loss_curve(torch.compile(model, fullgraph=True) if compiled else model, device)
    assert actual == pytest.approx(expected, rel=1e-4)
    assert actual[-1] < actual[0] / 10
