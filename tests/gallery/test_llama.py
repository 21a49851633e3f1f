import os

import numpy as np
import pytest

import cutile as ct
from examples.llama import model
from examples.llama.__main__ import losses, random_batch


@pytest.fixture(autouse=True)
def _at_full_speed():
    with ct.checked_execution(False):
        yield


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_it_trains_to_the_losses_of_the_frameworks_own_operations(framework):
    batch = random_batch(model.TINY, 2, 24)
    ours, theirs = losses(framework, model.TINY, model.random_weights(model.TINY), batch, 6, learning_rate=0.2)
    assert ours[-1] < 0.6 * ours[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.skipif("LLAMA_MODEL" not in os.environ, reason="set LLAMA_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct")
def test_real_weights_give_the_logits_and_gradients_of_transformers():
    import torch
    import transformers

    name = os.environ["LLAMA_MODEL"]
    text = "In 1969, after a flight of four days, two men landed on the Moon"
    tokens = np.int32([transformers.AutoTokenizer.from_pretrained(name).encode(text)])
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = peer(torch.tensor(tokens).long(), labels=torch.tensor(tokens).long())
    expected.loss.backward()

    def relative_error(actual, wanted):
        return np.linalg.norm(actual - wanted.detach().numpy()) / wanted.norm().item()

    config, weights = model.load(name)
    assert relative_error(model.logits_of(weights, tokens, config), expected.logits[0]) < 1e-5
    gradients = ct.grad(model.loss_of)(weights, tokens[:, :-1], tokens[:, 1:], config)
    errors = {name: relative_error(gradients[name], weight.grad) for name, weight in peer.named_parameters()}
    assert errors.keys() == weights.keys()
    assert max(errors.values()) < 1e-3, errors
