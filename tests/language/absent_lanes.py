"""What the tests of absent lanes share."""

import numpy as np

import cutile as ct

f32 = ct.float32


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def check(run, inputs, cases):
    """Each case is a function of the input arrays, and what it must give. Checked execution must not object."""
    functions = tuple(function for function, _ in cases)

    @ct.kernel
    def kernel(sources, targets):
        for i in ct.static_iter(range(len(functions))):
            result = functions[i](*sources).astype(f32)
            ct.store(targets[i], (0,) * targets[i].ndim, result)

    expected = [np.atleast_1d(np.asarray(want, np.float32)) for _, want in cases]
    outputs = tuple(np.zeros_like(want) for want in expected)
    with ct.checked_execution():
        run(kernel, 1, tuple(inputs), outputs)
    for function, got, want in zip(functions, outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-5, err_msg=f"line {function.__code__.co_firstlineno}")


def tile(x):
    return ct.load(x, (0, 0), (8, 16))


def folded(x, combine, start, unrolled):
    total = ct.full(16, start, f32)
    if unrolled:
        for i in ct.static_iter(range(3)):
            total = combine(total, ct.load(x, i, 16))
    else:
        for i in range(3):
            total = combine(total, ct.load(x, i, 16))
    return total
