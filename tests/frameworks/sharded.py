"""An op with independent axes on four of JAX's host devices, which only a new process can have."""

import re
import sys

import jax
import numpy as np

from examples.rms_norm import rms_norm
from tests.frameworks import kernels


def reference(x, weight):
    return x * ((x * x).mean(-1, keepdims=True) + 1e-5) ** -0.5 * weight


def collectives(function, *args):
    return set(
        re.findall(r"all-gather|all-reduce|all-to-all|collective-permute", function.lower(*args).compile().as_text())
    )


def gradients(function):
    return jax.grad(lambda *args: (function(*args) ** 3).sum(), (0, 1))


def tangent(function):
    return lambda *args: jax.jvp(function, args, (args[0], args[1] * 2))[1]


def agree(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    x, weight = np.sin(np.arange(96, dtype=np.float32)).reshape(8, 12), np.linspace(1, 2, 12, dtype=np.float32)
    derived = kernels.with_rules(rms_norm.function, axes="rows _, _ -> rows _")
    for kind in sys.argv[1:]:
        mesh = jax.make_mesh((2, 2), ("a", "b"), (jax.sharding.AxisType[kind],) * 2)
        with jax.set_mesh(mesh):
            args = jax.device_put(x, jax.P(("a", "b"))), jax.device_put(weight, jax.P())
            cases = [(rms_norm, lambda f: f), (rms_norm, gradients), (derived, gradients), (derived, tangent)]
            for op, transform in cases:
                function = jax.jit(transform(op))
                agree(function(*args), transform(reference)(x, weight))
                assert collectives(function, *args) == ({"all-reduce"} if transform is gradients else set())
            assert rms_norm(*args).addressable_shards[0].data.shape == (2, 12)
            agree(gradients(rms_norm)(*args), gradients(reference)(x, weight))

            by_columns = jax.device_put(x, jax.P("a", "b")), jax.device_put(weight, jax.P("b"))
            agree(jax.jit(gradients(rms_norm))(*by_columns), gradients(reference)(x, weight))
            batch = jax.device_put(x.reshape(2, 4, 12), jax.P("a"))
            mapped = jax.jit(jax.vmap(rms_norm, (0, None)))
            agree(np.asarray(mapped(batch, args[1])).reshape(8, 12), reference(x, weight))
            assert not collectives(mapped, batch, args[1])

            per_example = jax.jit(jax.vmap(gradients(derived), (0, None)))(batch, args[1])
            agree(per_example, jax.vmap(gradients(reference), (0, None))(x.reshape(2, 4, 12), weight))

            whole = jax.device_put(weight, jax.P("a"))  # a call with no declared axes is gathered
            agree(jax.jit(gradients(kernels.times))(whole, whole), gradients(jax.numpy.multiply)(weight, weight))
        print(kind)
