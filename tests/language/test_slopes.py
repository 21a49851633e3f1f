"""A formula's special cases lie at zeros and ties, where parameters often start. They must not bend its derivatives."""

import numpy as np
import pytest
from scipy import special

import cutile as ct

ON_AXES = np.array([0.5, -0.5, 2, 0.5j, -0.5j, 0.25 + 0.5j])
ON_AXES = np.concatenate([ON_AXES, -ON_AXES[:2].conj(), ON_AXES[:2].conj()])  # zeros of either sign


def slopes(functions, points, direction):
    """The first and second derivatives of each function at each point."""
    count = len(points)

    @ct.kernel
    def kernel(points, steps, out):
        for row, function in enumerate(functions):
            value = function(ct.load(points, 0, count) + ct.load(steps, (row, 0), (1, count)) * direction)
            ct.store(out, (row, 0), value.real + value.imag / 3)

    kernel, steps = kernel.replace_hints(backend="interpreter"), np.zeros((len(functions), count))
    gradient = ct.grad(lambda steps: ct.call(1, kernel, (points, steps, ct.Output.like(steps))).sum())
    return ct.jvp(gradient, (steps,), (np.ones_like(steps),))


def check_slopes(functions, points, direction=1.0):
    step = 2e-4
    values = np.array([[function(points + k * step * direction) for function in functions] for k in (-1, 0, 1)])
    before, at, after = values.real + values.imag / 3
    first, second = slopes(functions, points, direction)
    np.testing.assert_allclose(first, (after - before) / (2 * step), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(second, (after - 2 * at + before) / step**2, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("functions", "points"),
    [
        ((np.exp, np.sin, np.cosh, np.tanh, lambda z: (2 + 1j) ** z, lambda z: z ** (1 + 0j)), np.append(ON_AXES, 0)),
        ((np.sqrt, np.log), np.array([1, 2, 1j, -1j, complex(-0.0, 2), complex(1, -0.0)])),
        ((np.arcsin, np.arccos, np.arctanh), ON_AXES[abs(ON_AXES) < 1]),
        ((np.arccosh,), np.array([2, 1j, -1j, complex(2, -0.0)])),
    ],
)
def test_complex_functions_on_the_axes(functions, points):
    check_slopes(functions, points, direction=0.6 + 0.8j)


def test_real_functions_at_zero():
    functions = (
        np.sinc,
        lambda x: np.logaddexp(x, 0),
        lambda x: np.fmod(x, 0.7),
        lambda x: special.xlogy(x, x + 3),
        lambda x: np.linalg.norm(np.stack([x, np.ones_like(x)]), axis=0),
    )
    check_slopes(functions, np.array([0, -0.0, 1e-9, 0.15, -0.5]))
