"""A row that is divided by one number is rounded as each element alone would be, however the back end shortens it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct

ROWS = 64


@ct.kernel
def divide_rows(x, divisors, out, width: ct.Constant[int]):
    row = ct.bid(0)
    ct.store(out, (row, 0), ct.load(x, (row, 0), (1, width)) / ct.load(divisors, (row, 0), (1, 1)))


def ordinary(random, shape):
    return random.standard_normal(shape), random.uniform(0.01, 100, (ROWS, 1))


def any_bits(random, shape):
    x, divisors = (random.integers(0, 1 << 32, each, np.uint32).view(np.float32) for each in (shape, (ROWS, 1)))
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4e38, -3.4e38]
    x[:, : len(edges)] = divisors[: len(edges), 0] = edges
    return x, divisors


def halfway_between_subnormals(random, shape):
    odd_factors = 2 * random.integers(0, 2000, (ROWS, 1)) + 1
    return (2 * random.integers(0, 2000, shape) + 1) * odd_factors * 2.0**-149, 2 * odd_factors


@pytest.mark.parametrize("width", [1024, 65536])
@pytest.mark.parametrize("operands", [ordinary, any_bits, halfway_between_subnormals])
def test_quotients_are_correctly_rounded(run, operands, width):
    x, divisors = (each.astype(np.float32) for each in operands(np.random.default_rng(0), (ROWS, width)))
    out = np.zeros_like(x)
    run(divide_rows, ROWS, x, divisors, out, width)
    with np.errstate(all="ignore"):
        expected = x / divisors
    assert_array_equal(out, expected)
    assert_array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))
