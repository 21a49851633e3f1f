"""The science gallery on CuPy's arrays. tests/gallery has it on JAX's, wherever those live."""

import numpy as np
import pytest

from tests.gallery.test_science import PROBLEMS, assert_solved


@pytest.mark.parametrize("problem", PROBLEMS)
def test_on_cupy_arrays(problem):
    cupy = pytest.importorskip("cupy")
    op, arguments, expected = problem()
    assert_solved(op(*(cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)).get(), expected)
