"""`ct.grad` and its kin on device arrays."""

import numpy as np
import pytest

import cutile as ct
from examples.llama import model
from examples.llama.__main__ import losses, random_batch
from tests.autodiff.support import normal
from tests.autodiff.test_transforms import scaled_sine
from tests.gpu import frameworks


@pytest.fixture(params=["cupy", "numba"])
def library(request):
    return frameworks.named(request.param)


def test_first_and_second_derivatives_by_an_array_and_a_float(library):
    x, v = normal(11), normal(11)
    gradient = ct.grad(lambda x, scale: (scaled_sine(x, scale) + 2 * x).sum(), (0, 1))
    (d_x, d_scale), (second, _) = ct.jvp(gradient, (library.array(x), 0.7), (library.array(v), None))
    np.testing.assert_allclose(library.host(d_x), 0.7 * np.cos(0.7 * x) + 2)
    np.testing.assert_allclose(library.host(second), -0.49 * np.sin(0.7 * x) * v)
    assert d_scale == pytest.approx((x * np.cos(0.7 * x)).sum())


def test_the_gradients_of_a_llama_are_those_on_the_cpu():
    cupy, weights, batch = frameworks.named("cupy"), model.random_weights(model.TINY), random_batch(model.TINY, 2, 24)
    expected = ct.grad(model.loss_of)(weights, *batch, model.TINY)
    on_device = {name: cupy.array(weight) for name, weight in weights.items()}
    for name, gradient in ct.grad(model.loss_of)(on_device, *map(cupy.array, batch), model.TINY).items():
        np.testing.assert_allclose(cupy.host(gradient), expected[name], atol=1e-5)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_llama_trains_to_the_losses_of_the_frameworks_own_operations(name):
    frameworks.named(name)  # skips if it has no GPU
    batch = random_batch(model.TINY, 2, 24)
    ours, theirs = losses(name, model.TINY, model.random_weights(model.TINY), batch, 6, learning_rate=0.2)
    assert ours[-1] < 0.6 * ours[0]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
