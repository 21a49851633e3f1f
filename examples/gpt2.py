"""GPT-2, with every operation of its forward pass in a cutile kernel.

    pip install huggingface_hub safetensors tokenizers
    python -m examples.gpt2 "The capital of France is"

It runs on a GPU if CuPy is installed, and otherwise on the CPU.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

import cutile as ct
from examples.gallery.attention import attention
from examples.gallery.layer_norm import layer_norm
from examples.quickstart import array_library

Int, Bool = ct.Constant[int], ct.Constant[bool]


@ct.kernel
def embed(tokens, token_table, position_table, out, past: int, width: Int):
    row = ct.bid(0)
    meaning = ct.load(token_table, (ct.load(tokens, row, ()), 0), (1, width))
    ct.store(out, (row, 0), meaning + ct.load(position_table, (past + row, 0), (1, width)))


@ct.kernel
def linear(x, weight, bias, out, gelu: Bool, add_to_out: Bool, tm: Int, tn: Int, tk: Int):
    i, j = ct.bid(0), ct.bid(1)
    y = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.cdiv(x.shape[1], tk)):
        left = ct.load(x, (i, k), (tm, tk))
        y = ct.mma(left, ct.load(weight, (k, j), (tk, tn)), y)
    y += ct.load(bias, j, tn)
    if gelu:
        y = 0.5 * y * (1 + ct.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))
    if add_to_out:
        y += ct.load(out, (i, j), (tm, tn))
    ct.store(out, (i, j), y.astype(out.dtype))


def launch(kernel, grid, *args):
    ct.launch(None, grid, kernel, args)


class Gpt2:
    """One sequence. `weights` are NumPy arrays by their Hugging Face names, which `to_device` makes a framework's."""

    def __init__(self, config, weights, to_device=np.asarray):
        self.config, self.to_device = config, to_device
        self.weights = {name: to_device(array) for name, array in weights.items()}
        self.length = 0  # how many tokens it has read

        def zeros(*shape, dtype=weights["wte.weight"].dtype):
            return to_device(np.zeros(shape, dtype))

        positions, width = weights["wpe.weight"].shape
        self.stream, self.normal, self.mixed = (zeros(positions, width) for _ in range(3))
        self.hidden, self.no_bias = zeros(positions, 4 * width), zeros(config["vocab_size"])
        self.caches = [zeros(positions, 3 * width) for _ in range(config["n_layer"])]  # queries, keys and values
        self.logits = zeros(1, config["vocab_size"], dtype=np.float32)
        self.statistics = zeros(max(config["n_head"], 2), positions, dtype=np.float32)  # for a backward pass; unused

    def read(self, tokens):
        """Continues the sequence, and gives the logits of the token after it. The next call overwrites them."""
        count, room = len(tokens), len(self.stream) - self.length
        if not 0 < count <= room:
            raise ValueError(f"there is room for 1 to {room} more tokens, not {count}")
        if not all(0 <= token < self.config["vocab_size"] for token in tokens):
            raise ValueError(f"tokens must be from 0 to {self.config['vocab_size'] - 1}")
        x, hidden, end = self.stream[:count], self.hidden[:count], self.length + count
        tables = self.weights["wte.weight"], self.weights["wpe.weight"]
        launch(embed, count, self.to_device(np.int32(tokens)), *tables, x, self.length, x.shape[1])
        for layer, cache in enumerate(self.caches):
            name = f"h.{layer}"
            project(self._normalise(x, f"{name}.ln_1"), *self._pair(f"{name}.attn.c_attn"), cache[self.length : end])
            project(self._attend(cache[:end], count), *self._pair(f"{name}.attn.c_proj"), x, add_to_out=True)
            project(self._normalise(x, f"{name}.ln_2"), *self._pair(f"{name}.mlp.c_fc"), hidden, gelu=True)
            project(hidden, *self._pair(f"{name}.mlp.c_proj"), x, add_to_out=True)
        project(self._normalise(x[-1:], "ln_f"), self.weights["wte.weight"].T, self.no_bias, self.logits)
        self.length = end
        return self.logits[0]

    def generate(self, tokens, count):
        """Yields the likeliest next token, `count` times."""
        for _ in range(count):
            tokens = [int(self.read(tokens).argmax())]
            yield tokens[0]

    def _pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _normalise(self, x, name):
        out, eps, width = self.normal[: len(x)], self.config["layer_norm_epsilon"], x.shape[1]
        launch(layer_norm, len(x), x, *self._pair(name), out, self.statistics[0], self.statistics[1], eps, width)
        return out

    def _attend(self, cache, count):
        """The kernel takes strided views, so nothing is copied to put the heads first."""
        heads, out = self.config["n_head"], self.mixed[:count]
        q, k, v = cache.reshape(len(cache), 3, heads, -1).swapaxes(0, 1).swapaxes(1, 2)
        dim, by_head = q.shape[2], out.reshape(count, heads, -1).swapaxes(0, 1)
        grid = ct.cdiv(count, 16), heads
        launch(attention, grid, q[:, -count:], k, v, by_head, self.statistics, dim**-0.5, 16, 64, dim)
        return out


def project(x, weight, bias, out, *, gelu=False, add_to_out=False):
    tm, tn, tk = 16 if len(x) <= 16 else 64, 128, 64
    if len(x) == 1 and isinstance(x, np.ndarray):  # tensor cores take 16 rows for the price of one, and a CPU does not
        tm = 1
    launch(linear, (ct.cdiv(len(x), tm), ct.cdiv(out.shape[1], tn)), x, weight, bias, out, gelu, add_to_out, tm, tn, tk)


def load(model):
    """The configuration, weights and tokenizer in a folder, or under a name on the Hugging Face hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def file(name):
        return f"{model}/{name}" if Path(model).is_dir() else hf_hub_download(model, name)

    weights = {name.removeprefix("transformer."): array for name, array in load_file(file("model.safetensors")).items()}
    return json.loads(Path(file("config.json")).read_text()), weights, Tokenizer.from_file(file("tokenizer.json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder, or a name on the hub")
    options = parser.parse_args()
    config, weights, tokenizer = load(options.model)
    prompt, positions = tokenizer.encode(options.prompt).ids, len(weights["wpe.weight"])
    if not 0 < len(prompt) <= positions - options.tokens:
        parser.error(f"the prompt must not be empty, and with the new tokens must fit {positions} positions")
    model = Gpt2(config, weights, array_library().asarray)
    print(tokenizer.decode([*prompt, *model.generate(prompt, options.tokens)]))


if __name__ == "__main__":
    main()
