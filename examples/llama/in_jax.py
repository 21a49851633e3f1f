"""Training in JAX, and the model's operations as JAX's own, to compare with."""

import jax
import jax.numpy as jnp

from examples.llama.model import loss_of


def trainer(weights, batch, config, ops, learning_rate, dtype="float32"):
    """A function that takes one step of gradient descent, and gives the loss before it."""
    weights, batch = {name: jnp.asarray(w, dtype) for name, w in weights.items()}, tuple(map(jnp.asarray, batch))

    @jax.jit
    def descend(weights, batch):
        with jax.default_matmul_precision("float32" if dtype == "float32" else "default"):
            loss, gradients = jax.value_and_grad(loss_of)(weights, *batch, config, ops)
        return loss, jax.tree.map(lambda weight, gradient: weight - learning_rate * gradient, weights, gradients)

    def step():
        nonlocal weights
        loss, weights = descend(weights, batch)
        return loss

    return step


def embed(tokens, table):
    return table[tokens]


def rms_norm(x, weight, eps):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide * wide).mean(1, keepdims=True) + eps) * weight).astype(x.dtype)


def linear(x, weight, *residuals):
    return sum(residuals, x @ weight.T)


def rope(x, theta):
    half = x.shape[3] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * theta ** -(jnp.arange(half) / half)
    cos, sin, (first, second) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, axis=3)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=3).astype(x.dtype)


def attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def swiglu(gate, up):
    return jax.nn.silu(gate) * up


def cross_entropy(logits, targets):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits.astype(jnp.float32)), targets[:, None], axis=1).mean()
