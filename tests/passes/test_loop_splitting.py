import itertools
import operator

import numpy as np
import pytest

import cutile as ct
from cutile.backends.interpreter import compile_kernel
from cutile.base.constraints import ScalarConstraint
from cutile.frontend import build_ir
from cutile.ir import ops
from cutile.ir.verifier import verify
from cutile.passes import optimize
from cutile.passes.loop_splitting import split_loops
from tests.signatures import array

LOWEST, HIGHEST = -(2**31), 2**31 - 1


def split(function):
    kernel = build_ir(function, [array(ct.int32), *[ScalarConstraint(ct.int32)] * 3])
    optimize(kernel)
    split_loops(kernel.body)
    verify(kernel)
    return kernel


def control_flow(kernel):
    return [type(op) for op in kernel.body.walk() if op.blocks]


@pytest.mark.parametrize("counter_first", [True, False])
@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_both_halves_lose_the_branch_and_keep_the_iterations(compare, counter_first):
    def history(start, stop, limit):
        digits = 0
        for i in range(start, stop):
            digits *= 10
            if compare(i, limit) if counter_first else compare(limit, i):
                digits += 1
            digits += 1
        return digits

    def function(out, start, stop, limit):
        ct.store(out, 0, history(start, stop, limit))

    kernel, out = split(function), np.zeros(1, np.int32)
    assert control_flow(kernel) == [ops.For, ops.For]
    program = compile_kernel(kernel)
    ranges = [(0, 4), (3, 1), (HIGHEST - 3, HIGHEST), (LOWEST, LOWEST + 3), (0, LOWEST)]
    for bounds, limit in itertools.product(ranges, [LOWEST, -1, 0, 2, 3, 4, HIGHEST - 1, HIGHEST]):
        program.run((1,), [out.ctypes.data, 1, 1, *bounds, limit])
        assert out[0] == history(*bounds, limit)


def test_it_declines_other_steps_and_moving_limits():
    def function(out, start, stop, limit):
        for i in range(start, stop, 2):
            if i < limit:
                ct.store(out, i, 1)
        for i in range(start, stop):
            if i < limit:
                limit -= 1
        ct.store(out, 0, limit)

    assert control_flow(split(function)) == [ops.For, ops.If] * 2
