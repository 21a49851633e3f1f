"""GPT-2 at the size of distilgpt2, with random weights, on the arrays of real frameworks."""

import numpy as np
import pytest

from examples.gpt2 import Gpt2
from tests.gallery.gpt2_reference import logits_in_torch, random_model

DISTILGPT2 = {"layers": 6, "heads": 12, "width": 768, "vocabulary": 50257, "positions": 1024}


@pytest.mark.parametrize(("library", "dtype", "tolerance"), [("cupy", np.float32, 1e-5), ("torch", np.float16, 5e-3)])
def test_logits_match_those_of_torch(request, torch, library, dtype, tolerance):
    to_device = request.getfixturevalue("cupy").asarray if library == "cupy" else lambda x: torch.tensor(x).cuda()
    config, weights = random_model(dtype, **DISTILGPT2)
    tokens = np.random.default_rng(1).integers(config["vocab_size"], size=202).tolist()
    model, expected = Gpt2(config, weights, to_device), logits_in_torch(config, weights, tokens, "cuda")
    for start, end in [(0, 200), (200, 201), (201, 202)]:
        logits = np.array(model.read(tokens[start:end]).tolist())
        assert np.linalg.norm(logits - expected[end - 1]) <= tolerance * np.linalg.norm(expected[end - 1])
