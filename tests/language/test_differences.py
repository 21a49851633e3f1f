"""The defects of cuda-tile 1.9 that docs/differences.md lists, where no test of their own topic covers them."""

import math

import numpy as np
import pytest

import cutile as ct
from tests.language.support import check, constant

successor = lambda x: x + 1  # noqa: E731 (a lambda of the host is the case)


def test_results(run):
    x, small = np.float64([1, 3, -5, 7]), np.uint8([0, 127, 128, 255])
    zero = np.float32([-0.0, 0, 1, 2])
    cases = [
        (lambda x, small, zero: x * 0.1, x * 0.1),
        (lambda x, small, zero: x + ct.full(4, 1e300, ct.float64), x + 1e300),
        (lambda x, small, zero: ct.cdiv(x, 2.0), np.ceil(x / 2)),
        (lambda x, small, zero: successor(x), x + 1),
        (lambda x, small, zero: ct.abs(small), small),
        (lambda x, small, zero: zero.astype(ct.float8_e4m3fn).astype(ct.bool_), zero != 0),
    ]
    check(run, (x, small, zero), cases)


def test_folded_constants():
    assert constant(lambda: 0.1 + 0.2 == 0.3) is False
    assert constant(lambda: max(math.nan, 1.0)) == constant(lambda: max(1.0, math.nan)) == 1
    assert math.isnan(constant(lambda: ct.minimum(1.0, math.nan, propagate_nan=True)))
    folded = [constant(lambda: ct.floor(2.5)), constant(lambda: ct.ceil(2.5)), constant(lambda: ct.exp2(3))]
    assert list(map(repr, folded)) == ["2.0", "3.0", "8.0"]


def test_an_opt_level_of_none_is_refused_at_once():
    with pytest.raises(ValueError, match="opt_level"):
        ct.kernel(opt_level=None)
