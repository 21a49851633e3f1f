"""Inlined functions, closures, builtins and context managers."""

import contextlib
import functools
import math
import operator

import numpy as np
import pytest

import cutile as ct
from cutile.base.errors import UnsupportedCallError
from tests.frontend.support import assert_like_python, compile_call, compiles, like_python, refused, results_of


def weigh(a, /, b=2, *more, scale=1, **named):
    return (
        a + 10 * b + 100 * len(more) + named.get("extra", 0) + (2 * named["last"] if "last" in named else 0)
    ) * scale


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
@ct.function(host=True)
def successor(x):
    return x + 1


increment, square = (lambda x: x + 1), (lambda x: (lambda y: y * x)(x))


@like_python
def test_arguments_bind_as_in_python(n):
    return weigh(n) + weigh(*(1, n), 5, 6, scale=n, extra=n, a=0) + weigh(n, b=3, last=4)


@like_python
def test_decorated_functions_run_their_wrapper(n):
    return successor(x=n)


@like_python
def test_lambdas_from_outside_the_kernel(n):
    return square(increment(n))


@like_python
def test_closures_see_later_assignments(n):
    def total(bias=n, *, twice=False):
        return x + bias * (2 if twice else 1)

    x = 1
    first = total()
    for i in range(n):
        x += total(i) % 5
    if n > 3:
        x = 100
    return first + total(twice=True)


def make_power(n):
    base = n + 1

    def power(k):
        return 1 if k == 0 else base * power(k - 1)

    if n > 2:
        base = n - 1
        return power
    base += 10
    return power


@like_python
def test_returned_closures_are_frozen(n):
    if n > 0:
        cube = make_power(n)
        if n == 5:
            return 0
    else:
        return -1
    adders = tuple(lambda x, i=i: x + i * n for i in (1, 2))
    return cube(3) + (lambda a: lambda b: lambda: a - b)(n)(2)() + adders[0](adders[1](0))


def test_a_global_can_be_corrected_after_a_failed_compilation():
    offset = [1]

    @ct.kernel
    def kernel(out):
        ct.scatter(out, 0, offset)

    out = np.zeros(1, np.int32)
    with pytest.raises(ct.TileTypeError, match="Global 'offset' has type list"):
        ct.launch(None, (1,), kernel, (out,))
    offset = 2
    ct.launch(None, (1,), kernel, (out,))
    assert out[0] == 2


@refused(ct.TileTypeError, r"weigh\(a, /, b, \*more, scale, \*\*named\): missing a required argument: 'a'")
def test_a_missing_argument(n):
    weigh(b=n)


@refused(ct.TileTypeError, "'scale' is given twice")
def test_a_repeated_keyword(n):
    (lambda **named: weigh(n, scale=1, **named))(scale=2)


@refused(ct.TileTypeError, "Cannot call a run-time int32")
def test_calling_a_tile(n):
    n(1)


@ct.kernel
def some_kernel(n):
    pass


@refused(ct.TileTypeError, "A kernel cannot be called from a kernel")
def test_calling_a_kernel(n):
    some_kernel(n)


# ct.function


@ct.function
def tile_only(x):
    return x + 1


@ct.function(host=True, tile=False)
def host_only(x):
    return x + 2


def test_function_says_where_a_helper_runs():
    assert results_of((tile_only,), [1]) == [[2]]
    assert host_only(1) == 3
    with pytest.raises(RuntimeError, match="Tile functions can only be called from tile code"):
        tile_only(1)


@refused(UnsupportedCallError, r"host_only\(\) is declared with tile=False")
def test_a_host_function_in_a_kernel(n):
    host_only(n)


# Builtins


@like_python
def test_builtins_on_run_time_values(n):
    quotient, remainder = divmod(n, 3)
    return abs(n) + min(n, 2) * max(n, 4) + quotient * remainder + bool(n) + operator.mul(n, operator.neg(n))


@compiles
def test_builtins_on_constants(n):
    assert int(2.7) == 2 and int("12") == 12 and float("inf") > 1e300 and int(ct.int8(3)) == 3
    assert math.sqrt(16) == 4.0 and math.prod((2, 3)) == 6 and math.isclose(math.log(8, 2), 3, rel_tol=1e-9)
    assert str(1.5) == "1.5" and repr("a") == "'a'" and "-".join(("a", "b")) + "c" == "a-bc" and "a" < "b"
    assert getattr(n, "dt" + "ype") == np.int32 != ct.int64
    assert (1, 2, 3, 4)[slice(1, None, 2)] == (2, 4) and tuple(reversed((1, 2))) == (2, 1)
    assert operator.getitem((1, 2), -1) == 2 and operator.contains((1, 2), 2) and operator.is_(None, None)


@refused(ct.TileTypeError, r"int\(\) takes constants.*ct.int32.*annotate `n` with `ct.Constant\[int\]`")
def test_int_of_a_run_time_value(n):
    int(n)


@refused(ct.TileTypeError, "use ct.sqrt")
def test_math_on_a_tile(n):
    math.sqrt(ct.arange(4) + n)


@refused(ct.TileValueError, "sqrt")
def test_math_outside_its_domain(n):
    math.sqrt(-1)


@refused(ct.TileTypeError, r"min\(\) in a kernel: got an unexpected keyword")
def test_min_takes_no_key(n):
    min(n, 1, key=abs)


@refused(UnsupportedCallError, r"cannot call any\(\); for tiles, use ct.any; for constants, use ct.static_eval")
def test_an_unsupported_builtin(n):
    any((1, 2))


@refused(UnsupportedCallError, r"cannot call unique\(\)")
def test_a_numpy_function_that_tiles_lack(n):
    np.unique(n)


@refused(UnsupportedCallError, "cannot create instances of 'suppress'")
def test_an_ordinary_class(n):
    contextlib.suppress(KeyError)


# Context managers


@contextlib.contextmanager
def logged(log, mark):
    append(log, mark)
    yield mark * 10
    if mark > 0:
        append(log, -mark)


@contextlib.contextmanager
def logged_twice(log):
    with logged(log, 2) as value:
        yield value + 1


def append(log, item):
    count = ct.gather(log, 0) + 1
    ct.scatter(log, 0, count)
    ct.scatter(log, count, item)


def test_the_code_after_yield_runs_on_every_exit(run):
    def visit(log):
        for i in range(9):
            with logged(log, 1):
                if i == 0:
                    continue
                if i == 2:
                    break
                append(log, 5)
        with logged(log, 1) as a, logged_twice(log) as b:
            return a + b

    @ct.kernel
    def kernel(log):
        append(log, visit(log))

    log = np.zeros(16, np.int32)
    run(kernel, (1,), log)
    assert log[1 : log[0] + 1].tolist() == [1, -1, 1, 5, -1, 1, -1, 1, 2, -2, -1, 31]


@contextlib.contextmanager
def finally_call(action):
    yield
    action()


def test_a_manager_sees_the_assignments_of_its_body():
    @ct.kernel
    def kernel(out):
        x = 1
        with finally_call(lambda: ct.scatter(out, ct.bid(0), x)):
            if ct.bid(0):
                x = 2
                return
            x = 3

    out = np.zeros(2, np.int32)
    ct.launch(None, (2,), kernel, (out,))
    assert out.tolist() == [3, 2]


@refused(ct.TileTypeError, "has been used already")
def test_a_manager_is_used_once(n):
    manager = finally_call(lambda: None)
    with manager:
        pass
    with manager:
        pass


@refused(ct.TileTypeError, "'with' takes the result of a contextlib.contextmanager")
def test_with_needs_a_manager(n):
    with n:
        pass


@contextlib.contextmanager
def yields_in_a_branch(n):
    if n:
        yield


@refused(ct.TileSyntaxError, "once and outside any loop or branch")
def test_a_conditional_yield(n):
    yields_in_a_branch(n)


@contextlib.contextmanager
def returns():
    yield
    return


@refused(ct.TileSyntaxError, "'return' is not supported in a context manager")
def test_a_manager_that_returns(n):
    returns()


def test_callbacks_are_inlined():
    def digits(n):
        base = n + 2
        return ct.reduce(ct.arange(4) * base, 0, lambda a, b: max(a, b), -100)

    assert results_of((digits,), [0, 1]) == [[6, 9]]


def affine(slope, offset=0):
    def line(x=None, shift=offset):
        return line(0) if x is None else slope * x + shift

    return line


def composed(outer, inner):
    def both(x):
        return outer(helper(x))

    def helper(x):
        return inner(x)

    return both


def test_a_branch_or_loop_chooses_between_closures_that_differ_in_their_numbers():
    def chosen(n):
        inner = affine(5, 1) if n > 0 else affine(2, n)
        return (composed(composed(inner, affine(3)), inner) if n > 2 else composed(composed(inner, inner), inner))(10)

    def carried(n):
        step = affine(1)
        for k in range(n):
            step = affine(step(2), k)
        return step(1) + step()

    assert_like_python(chosen, carried)


def test_keyword_only_parameters_of_a_kernel_are_filled_in_order():
    @ct.kernel
    def line(out, *, slope: ct.Constant[int], offset=7):
        ct.store(out, 0, ct.arange(4) * slope + offset)

    out = np.zeros(4, np.int32)
    ct.launch(None, 1, line, (out, 2))
    assert out.tolist() == [7, 9, 11, 13]


@contextlib.contextmanager
def hollow():
    pass


def test_a_context_manager_that_never_yields_is_a_type_error():
    def enter(n):
        with hollow():
            pass

    with pytest.raises(ct.TileTypeError, match="never yields"):
        compile_call(enter)
