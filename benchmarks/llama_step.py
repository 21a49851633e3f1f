"""Times a training step of examples/llama in PyTorch on a GPU: with derived gradients, and with torch's own operations.

The model has the widths of SmolLM2-135M, in bfloat16. A step is the forward pass, the backward pass and plain SGD.
"""

import argparse
import dataclasses
import statistics
import time

import torch

from examples.llama import in_torch, kernels, model
from examples.llama.__main__ import random_batch

WAYS = {"cutile": (kernels, False), "torch": (in_torch, False), "torch.compile": (in_torch, True)}


def milliseconds(step, runs=10):
    times = []
    for _ in range(runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=WAYS, help=f"among {', '.join(WAYS)} (default: all)")
    parser.add_argument("--layers", type=int, default=4, help="the real model has 30")
    parser.add_argument("--batch", type=int, nargs=2, default=(16, 2048), metavar=("SEQUENCES", "LENGTH"))
    options = parser.parse_args()
    config = dataclasses.replace(model.SMOL, num_hidden_layers=options.layers)
    weights, batch = model.random_weights(config), random_batch(config, *options.batch)
    for way in options.ways:
        ops, compiled = WAYS[way]
        step = in_torch.trainer(weights, batch, config, ops, 0.5, "bfloat16", compiled)
        losses = " ".join(f"{step().item():.4f}" for _ in range(5))
        print(f"{way:14} {milliseconds(step):7.2f} ms a step; the first losses are {losses}", flush=True)


if __name__ == "__main__":
    main()
