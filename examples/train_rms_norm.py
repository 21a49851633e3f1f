"""Trains one small model with the op of rms_norm.py, in PyTorch and in JAX, and runs the op on CuPy and NumPy.

Each run is compared with the same one on the framework's own operations. It uses the GPU where a framework has one.

    python examples/train_rms_norm.py [torch] [jax] [cupy] [numpy]
"""

import importlib
import importlib.util
import sys

import numpy as np
from rms_norm import rms_norm

STEPS, LEARNING_RATE, EPS = 20, 0.1, 1e-5

random = np.random.default_rng(0)
INPUTS = random.standard_normal((32, 12), np.float32)
TARGETS = np.sin(INPUTS[:, :4])
PARAMETERS = (
    random.standard_normal((12, 48), np.float32) / 4,
    np.ones(48, np.float32),
    random.standard_normal((48, 4), np.float32) / 8,
)


def plain_rms_norm(x, weight):
    return x * ((x * x).mean(1)[:, None] + EPS) ** -0.5 * weight


def loss_of(norm, parameters, inputs, targets):
    first, weight, last = parameters
    hidden = norm(inputs @ first, weight)
    return (((hidden * (hidden > 0)) @ last - targets) ** 2).mean()


def in_torch(torch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = [torch.tensor(each, device=device) for each in (INPUTS, TARGETS)]

    def losses(loss_of, norm):
        parameters = [torch.tensor(each, device=device, requires_grad=True) for each in PARAMETERS]
        for _ in range(STEPS):
            loss = loss_of(norm, parameters, *data)
            yield loss.item()
            gradients = torch.autograd.grad(loss, parameters)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.data -= LEARNING_RATE * gradient

    expected = list(losses(loss_of, lambda x, weight: torch.nn.functional.rms_norm(x, weight.shape, weight, EPS)))
    report(f"PyTorch, eager, on {device}", list(losses(loss_of, rms_norm)), expected)
    report(f"PyTorch, compiled, on {device}", list(losses(torch.compile(loss_of, fullgraph=True), rms_norm)), expected)


def in_jax(jax):
    def losses(norm):
        @jax.jit
        def step(parameters):
            loss, gradients = jax.value_and_grad(loss_of, 1)(norm, parameters, INPUTS, TARGETS)
            return loss, jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, parameters, gradients)

        parameters = PARAMETERS
        for _ in range(STEPS):
            loss, parameters = step(parameters)
            yield float(loss)

    with jax.default_matmul_precision("float32"):
        report(f"JAX, jitted, on {jax.default_backend()}", list(losses(rms_norm)), list(losses(plain_rms_norm)))


def report(title, losses, expected):
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    print(f"{title}: the loss fell from {losses[0]:.5f} to {losses[-1]:.5f}, and matches at every step")


def without_training(library):
    x, weight = library.asarray(INPUTS), library.linspace(1, 2, INPUTS.shape[1], dtype=np.float32)
    library.testing.assert_allclose(rms_norm(x, weight), plain_rms_norm(x, weight), rtol=1e-5)
    print(f"{library.__name__}: the result matches")


RUNS = {"torch": in_torch, "jax": in_jax, "cupy": without_training, "numpy": without_training}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(RUNS):
        sys.exit(f"Choose among {', '.join(RUNS)}, not {', '.join(unknown)}")
    for name in sys.argv[1:] or filter(importlib.util.find_spec, RUNS):
        RUNS[name](importlib.import_module(name))
