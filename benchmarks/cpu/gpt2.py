"""Times `examples/gpt2.py` and `transformers` generating on the CPU, with the same random weights of GPT-2's size."""

import argparse
import time

import torch
import transformers

from examples.gpt2 import Gpt2

PROMPT = list(range(100, 116))


def tokens_per_second(generate, count):
    generate(2)
    start = time.perf_counter()
    tokens = generate(count)
    return count / (time.perf_counter() - start), tokens


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu.gpt2", description=__doc__)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=24)
    options = parser.parse_args()
    torch.manual_seed(0)
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=options.layers)).eval()
    ours = Gpt2(theirs.config.to_dict(), {name: x.numpy() for name, x in theirs.transformer.state_dict().items()})

    def with_cutile(count):
        ours.length = 0
        return list(ours.generate(PROMPT, count))

    def with_transformers(count):
        whole = theirs.generate(torch.tensor([PROMPT]), max_new_tokens=count, do_sample=False, pad_token_id=0)
        return whole[0, len(PROMPT) :].tolist()

    with_cutile(options.tokens)  # a longer context may need other variants
    (our_rate, our_tokens), (their_rate, their_tokens) = (
        tokens_per_second(generate, options.tokens) for generate in (with_cutile, with_transformers)
    )
    assert our_tokens == their_tokens
    print(f"tokens a second: cutile {our_rate:.1f}, transformers {their_rate:.1f}; {our_rate / their_rate:.2f} of it")


if __name__ == "__main__":
    main()
