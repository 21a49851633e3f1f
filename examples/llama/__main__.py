"""Trains the model on one batch with cutile's kernels, and again with the framework's own operations.

    python -m examples.llama torch
    python -m examples.llama jax --model HuggingFaceTB/SmolLM2-135M-Instruct --dtype bfloat16 --learning-rate 0.01

It uses the GPU where the framework has one. A model from the hub needs `pip install huggingface_hub safetensors`.
"""

import argparse
import importlib

import numpy as np

from examples.llama import kernels, model


def random_batch(config, sequences, length):
    """Tokens, and those that follow them."""
    text = np.random.default_rng(1).integers(config.vocab_size, size=(sequences, length + 1), dtype=np.int32)
    return text[:, :-1].copy(), text[:, 1:].copy()


def losses(framework, config, weights, batch, steps, learning_rate, dtype="float32"):
    """Those with cutile's kernels, and those with the framework's own operations."""
    own = importlib.import_module(f"examples.llama.in_{framework}")
    trainers = (own.trainer(weights, batch, config, ops, learning_rate, dtype) for ops in (kernels, own))
    return [[float(step()) for _ in range(steps)] for step in trainers]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework", choices=["torch", "jax"])
    parser.add_argument("--model", help="a folder, or a name on the hub (default: a tiny one with random weights)")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--batch", type=int, nargs=2, default=(2, 24), metavar=("SEQUENCES", "LENGTH"))
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=0.2)
    options = parser.parse_args()
    config, weights = model.load(options.model) if options.model else (model.TINY, model.random_weights(model.TINY))
    batch = random_batch(config, *options.batch)
    both = losses(options.framework, config, weights, batch, options.steps, options.learning_rate, options.dtype)
    print(f"step {'cutile':>10} {options.framework:>10}")
    for step, (ours, theirs) in enumerate(zip(*both, strict=True)):
        print(f"{step:4} {ours:10.5f} {theirs:10.5f}")


if __name__ == "__main__":
    main()
