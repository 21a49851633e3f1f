"""Inputs, poisoned outputs, and comparison with a float64 reference."""

import ml_dtypes
import numpy as np
import torch

bfloat16 = ml_dtypes.bfloat16

# The error allowed in each element, as a fraction of its own size plus the typical size: about one rounding to 16 bits.
_TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def normals(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def blank(shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)


def exact(*arrays):
    """As float64 tensors, which collect gradients."""
    return [torch.tensor(array.astype(np.float64), requires_grad=True) for array in arrays]


def assert_close(result, expected, roundings=1):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    tolerance = _TOLERANCES[result.dtype.name] * roundings
    typical = np.sqrt(np.mean(expected**2)) if expected.size else 0
    np.testing.assert_allclose(result.astype(np.float64), expected, tolerance, tolerance * typical, equal_nan=False)
