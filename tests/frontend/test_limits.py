"""Large and deep kernels compile in linear time, or are refused cleanly."""

import cProfile
import dataclasses
import inspect
import pstats
import sys
import time

import pytest

import cutile as ct
from cutile.base.constraints import ConstantConstraint
from cutile.frontend import build_ir
from tests.frontend.support import INT, assert_like_python, compile_call, ir_of, results_of


def depth(n, levels):
    return depth(n, levels - 1) + 1 if levels > 1 else n


def test_a_thousand_frames_work_and_one_more_does_not():
    def kernel(n, levels):
        depth(n, levels)

    assert len(ir_of(kernel, INT, ConstantConstraint(999)).body.ops) >= 998
    with pytest.raises(ct.TileRecursionError, match="more than 1000 deep"):
        ir_of(kernel, INT, ConstantConstraint(1000))


def test_recursion_does_not_depend_on_the_limit_of_python():
    def kernel(n):
        depth(n, 300)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        ir = ir_of(kernel, INT)
    finally:
        sys.setrecursionlimit(limit)
    assert len(ir.body.ops) >= 299


def search(n, level):
    if level == 0:
        return -1
    if n == level:
        return level
    return search(n, level - 1)


def test_deep_nests_of_run_time_branches():
    assert results_of((lambda n: search(n, 120),), [0, 1, 120]) == [[-1, 1, 120]]
    with pytest.raises(ct.TileRecursionError, match="nest more than 128 deep"):
        compile_call(lambda n: search(n, 500))
    with pytest.raises(ct.TileRecursionError, match="must end through a condition on constants"):
        compile_call(lambda n: search(n, n))


def test_many_early_exits_in_a_row_do_not_nest():
    candidates = tuple(range(300))

    def first_multiple(n):
        for candidate in candidates:
            if candidate * n > 250:
                return candidate
        return -1

    assert_like_python(first_multiple, inputs=(0, 1, 7))


def test_an_exponential_inlining_is_refused_soon():
    def fib(n, k):
        return n if k < 2 else fib(n, k - 1) + fib(n, k - 2)

    start = time.process_time()
    with pytest.raises(ct.TileUnsupportedFeatureError, match="The kernel is too large"):
        compile_call(lambda n: fib(n, 40))
    assert time.process_time() - start < 10


def test_the_work_is_linear_in_the_unrolled_size():
    def kernel(n, count):
        for i in ct.static_iter(range(count)):
            n = n * 3 + i
            if n > i:
                n -= 1
            for j in range(n):
                n += j

    def calls(count):
        """Unlike time, this does not depend on what else the machine is doing."""
        with cProfile.Profile() as profile:
            build_ir(kernel, (INT, ConstantConstraint(count)))
        return pstats.Stats(profile).total_calls

    assert calls(300) < 11 * calls(30)


@dataclasses.dataclass(frozen=True)
class Twins:
    first: object
    second: object


@pytest.mark.parametrize(
    ("start", "double"),
    [
        ((1,), lambda x: x + x),
        ((), lambda x: (x, x)),
        ((1,), lambda x: (*x, *x)),
        ("text", lambda x: f"{x}{x}"),
        (0, lambda x: Twins(x, x)),
    ],
)
def test_a_value_that_keeps_doubling_is_refused(start, double):
    def grow(n):
        value = start
        for _ in ct.static_iter(range(40)):
            value = double(value)

    with pytest.raises(ct.TileValueError, match="at most 100,000 items"):
        compile_call(grow)
