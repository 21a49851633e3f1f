import os

import numpy as np
import pytest

import cutile as ct
from examples import gpt2
from tests.gallery.gpt2_reference import logits_in_torch, random_model
from tests.gallery.support import assert_close

TINY = {"layers": 2, "heads": 3, "width": 48, "vocabulary": 150, "positions": 32}


def test_a_prompt_and_then_single_tokens_give_the_logits_of_torch(run, monkeypatch):
    monkeypatch.setattr(gpt2, "launch", run)
    config, weights = random_model(np.float32, **TINY)
    tokens = [3, 149, 0, 77, 77, 12, 5]
    model, expected = gpt2.Gpt2(config, weights), logits_in_torch(config, weights, tokens)
    for start, end in [(0, 5), (5, 6), (6, 7)]:
        assert_close(model.read(tokens[start:end]), expected[end - 1])


def test_generation_is_greedy():
    config, weights = random_model(np.float32, **TINY)
    tokens = [9, 8, *gpt2.Gpt2(config, weights).generate([9, 8], 4)]
    assert tokens[2:] == logits_in_torch(config, weights, tokens)[1:-1].argmax(axis=1).tolist()


@pytest.mark.parametrize(("tokens", "message"), [([], "room for"), ([1] * 33, "room for"), ([150], "from 0 to 149")])
def test_bad_tokens_are_refused(tokens, message):
    with pytest.raises(ValueError, match=message):
        gpt2.Gpt2(*random_model(np.float32, **TINY)).read(tokens)


@pytest.mark.skipif("GPT2_MODEL" not in os.environ, reason="set GPT2_MODEL=distilbert/distilgpt2, to download it")
@pytest.mark.parametrize(
    "text",
    [
        "The capital of France is",
        "In 1969, after a flight of four days, two men landed on the Moon, and the first thing",
    ],
)
def test_real_weights_give_the_tokens_of_transformers(text):
    import torch
    import transformers

    config, weights, tokenizer = gpt2.load(os.environ["GPT2_MODEL"])
    prompt = tokenizer.encode(text).ids
    with ct.checked_execution(False):
        tokens = [*prompt, *gpt2.Gpt2(config, weights).generate(prompt, 20)]
    peer = transformers.AutoModelForCausalLM.from_pretrained(os.environ["GPT2_MODEL"])
    assert tokens == peer.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0].tolist()
