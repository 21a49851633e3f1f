"""Ways to put many small expressions into one kernel."""

import ctypes
import json
from pathlib import Path

import numpy as np

import cutile as ct
from cutile.base.dtypes import recognize_dtype


def table(name):
    """One of the language's tables, as recorded from cuda-tile 1.9."""
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def evaluate(run, inputs, functions, like):
    """What each function gives for the inputs as tiles. It must have the dtype and shape of its item of `like`."""
    shapes, sizes = tuple(x.shape for x in inputs), tuple(x.size for x in inputs)
    types = tuple((recognize_dtype(x.dtype), x.shape) for x in like)
    functions = tuple(functions)

    @ct.kernel
    def kernel(sources, targets):
        tiles = tuple(ct.load(sources[i], 0, sizes[i]).reshape(shapes[i]) for i in ct.static_iter(range(len(sizes))))
        for i in ct.static_iter(range(len(functions))):
            result = functions[i](*tiles)
            ct.static_assert((result.dtype, result.shape) == types[i], f"case {i} gives {result}, not {types[i]}")
            ct.store(targets[i], 0, result.reshape((-1,)))

    outputs = tuple(np.zeros(x.size, x.dtype) for x in like)
    run(kernel, (1,), tuple(x.ravel() for x in inputs), outputs)
    return [output.reshape(x.shape) for output, x in zip(outputs, like, strict=True)]


def check(run, inputs, cases, rtol=0.0):
    """Each case is a function of the input tiles, and the array that it must give."""
    functions, expected = zip(*((function, np.asarray(array)) for function, array in cases), strict=True)
    for function, got, want in zip(functions, evaluate(run, inputs, functions, expected), expected, strict=True):
        where = f"the case at line {function.__code__.co_firstlineno}"
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, err_msg=where)
        else:
            np.testing.assert_allclose(got.astype(complex), want.astype(complex), rtol=rtol, atol=0, err_msg=where)


def trace(function, *args):
    """Compiles and runs `function(*args)` on the CPU."""

    @ct.kernel
    def kernel(arguments):
        function(*arguments)

    ct.launch(None, (1,), kernel, (args,))


def constant(function):
    """The constant that `function()` gives in a kernel: a number, or for a strict one a (number, dtype) pair."""
    seen = []

    def plain(x):
        return (float(x) if x.dtype.is_float else int(x), x.dtype) if isinstance(x, ct.Tile) else x

    def body():
        result = ct.ensure_constant(function())
        ct.static_eval(seen.append(plain(result)))

    trace(body)
    return seen[0]


def printed(capfd):
    ctypes.CDLL(None).fflush(None)  # a device prints through C's buffer
    return capfd.readouterr().out
