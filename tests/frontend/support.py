"""Ways to try a piece of kernel code with little ceremony."""

import numpy as np
import pytest

import cutile as ct
from cutile.base.constraints import ArrayConstraint, ScalarConstraint
from cutile.frontend import build_ir
from cutile.ir import ops
from cutile.ir.verifier import verify

VECTOR = ArrayConstraint(
    ct.float32, 1, index_dtype=ct.int32, stride_lower_bound_incl=1, alias_groups=(), may_alias_internally=False
)
INT = ScalarConstraint(ct.int32)


def on_cpu(kernel, grid, *args):
    ct.launch(None, grid, kernel, args)


def results_of(functions, inputs, run=on_cpu):
    """Calls each function on each input, a run-time int32, in one kernel. The results are numbers."""

    @ct.kernel
    def apply_all(numbers, out):
        n = ct.gather(numbers, ct.bid(0))
        for row, function in enumerate(functions):
            ct.scatter(out, (row, ct.bid(0)), function(n))

    out = np.full((len(functions), len(inputs)), np.nan)
    run(apply_all, (len(inputs),), np.array(inputs, np.int32), out)
    return out.tolist()


def assert_like_python(*functions, inputs=range(-2, 9), run=on_cpu):
    for function, results in zip(functions, results_of(functions, inputs, run), strict=True):
        assert results == [function(n) for n in inputs], function.__name__


def ir_of(function, *parameters):
    kernel = build_ir(function, parameters)
    verify(kernel)
    return kernel


def ops_of(kernel, op_class):
    return [op for op in kernel.body.walk() if isinstance(op, op_class)]


def compile_call(function):
    """Compiles a call of `function` on a run-time int32."""

    def kernel(n):
        function(n)

    return ir_of(kernel, INT)


def refused(error_class, message):
    """Makes a test of a function of one run-time int32: that compiling it raises this error, and says where."""

    def make_test(function):
        def test():
            with pytest.raises(error_class, match=message) as caught:
                compile_call(function)
            assert caught.type is error_class
            assert function.__name__ in [frame.function for frame in caught.value.loc.frames()]

        return test

    return make_test


def like_python(function):
    """Makes a test of a function of one integer: that a kernel computes with it what Python does."""
    return lambda: assert_like_python(function)


def compiles(function):
    """Makes a test of a function of one run-time int32, whose `assert`s on constants are checked as it compiles."""

    def test():
        assert not ops_of(compile_call(function), ops.Assert), "an assertion was left to run time"

    return test
