"""Random weights for GPT-2, and its forward pass in torch."""

import numpy as np
import torch
from torch.nn import functional


def random_model(dtype, *, layers, heads, width, vocabulary, positions):
    random = np.random.default_rng(0)
    config = {"n_layer": layers, "n_head": heads, "vocab_size": vocabulary, "layer_norm_epsilon": 1e-5}
    weights = {
        "wte.weight": random.standard_normal((vocabulary, width), np.float32) * 0.1,
        "wpe.weight": random.standard_normal((positions, width), np.float32) * 0.1,
    }
    matrices = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        for name, (rows, columns) in matrices.items():
            matrix = random.standard_normal((rows * width, columns * width), np.float32)
            weights[f"h.{layer}.{name}.weight"] = matrix * (rows * width) ** -0.5
            weights[f"h.{layer}.{name}.bias"] = random.normal(0, 0.1, columns * width)
    for name in ["ln_f", *(f"h.{layer}.ln_{number}" for layer in range(layers) for number in (1, 2))]:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = random.normal(1, 0.1, width), random.normal(0, 0.1, width)
    return config, {name: array.astype(dtype) for name, array in weights.items()}


def logits_in_torch(config, weights, tokens, device="cpu"):
    """After each token, in float64."""
    weights = {name: torch.tensor(array.astype(np.float64), device=device) for name, array in weights.items()}

    def norm(x, name):
        return functional.layer_norm(x, x.shape[1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-5)

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for name in (f"h.{layer}" for layer in range(config["n_layer"])):
        packed = linear(norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn").unflatten(1, (3, config["n_head"], -1))
        mixed = functional.scaled_dot_product_attention(*packed.permute(1, 2, 0, 3), is_causal=True)
        x = x + linear(mixed.transpose(0, 1).flatten(1), f"{name}.attn.c_proj")
        hidden = functional.gelu(linear(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{name}.mlp.c_proj")
    return (norm(x, "ln_f") @ weights["wte.weight"].T).cpu().numpy()
