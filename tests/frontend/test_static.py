"""Compile-time evaluation, and `assert`."""

import itertools

import numpy as np
import pytest

import cutile as ct
from cutile import static_eval
from cutile.ir import ops
from tests.frontend.support import compile_call, compiles, like_python, ops_of, refused, results_of

TABLE = {"sizes": [2, 4, 8]}


@compiles
def test_static_eval_runs_real_python(n):
    t, scale, strict = ct.zeros((4,), ct.int32), 3, ct.int8(1)
    assert static_eval(sum([size * scale for size in TABLE["sizes"]])) == 42
    assert ct.static_eval((repr(t), isinstance(t, ct.Tile), t.dtype.bitwidth)) == ("<tile[int32, (4,)]>", True, 32)
    assert ct.static_eval(TABLE["sizes"][strict] + int(strict)) == 5
    assert (lambda **named: ct.static_eval(len(named)))(a=n, b=n) == 2


@compiles
def test_a_dtype_equals_its_spellings_in_static_eval_too(n):
    d = ct.zeros((4,), ct.float64).dtype
    assert static_eval(all(d == x and x == d for x in (float, "f8", "float64", np.float64, np.dtype(float))))
    assert static_eval(all(d != x and x != d for x in (int, "f4", "no such dtype", np.float32, np.floating, None)))
    assert static_eval((d.kind, d.itemsize, d.type)) == (d.kind, d.itemsize, d.type) == ("f", 8, ct.float64)


def test_static_eval_gives_run_time_values():
    assert results_of((lambda n: ct.static_eval(sum(n * k for k in range(4))),), [1, 2]) == [[6, 12]]


@refused(ct.TileTypeError, "The result of static_eval.. has type list")
def test_the_result_must_be_a_kernel_value(n):
    ct.static_eval([n])


@refused(ct.TileStaticEvalError, r"bid\(\) cannot be called inside static_eval")
def test_operations_in_static_eval(n):
    ct.static_eval(ct.bid(0))


@refused(ct.TileStaticEvalError, r"static_eval\(\) cannot be used inside static_assert")
def test_nested_static_forms(n):
    ct.static_assert(ct.static_eval(True))


@refused(ct.TileSyntaxError, "must be called directly")
def test_a_keyword_through_a_variable(n):
    alias = ct.static_eval
    alias(1)


@refused(ct.TileSyntaxError, "':=' is not supported")
def test_binding_in_static_eval(n):
    ct.static_eval(_ := 1)


@refused(ct.TileSyntaxError, r"Write this as static_eval\(expr\)")
def test_static_eval_takes_one_expression(n):
    ct.static_eval(1, 2)


@refused(ct.TileTypeError, "'x' is undefined on some of the paths")
def test_poison_in_static_eval(n):
    if n:
        x = 1
    ct.static_eval(x)


@refused(ct.StaticException, r"not known at compile time.*annotate `n` with `ct.Constant\[int\]`")
def test_a_run_time_value_where_python_needs_a_number(n):
    for _ in ct.static_iter(range(n)):
        pass


def test_an_exception_keeps_its_cause_and_its_frames():
    def look_up(key):
        return TABLE[key]

    with pytest.raises(ct.StaticException, match="KeyError: 'missing'") as caught:
        compile_call(lambda n: ct.static_eval(look_up("missing")))
    assert isinstance(caught.value.__cause__, KeyError)
    python_frames = str(caught.value).split("(evaluated at compile time)")[1]
    assert "in look_up\n    return TABLE[key]" in python_frames
    assert "cutile/frontend" not in python_frames


@refused(ct.TileStaticAssertionError, r"Static assertion failed: got <tile\[int32, \(\)\]>")
def test_static_assert_fires_in_a_run_time_branch(n):
    ct.static_assert(n.ndim == 0, 1 / 0)
    if n:
        ct.static_assert(n.ndim == 1, f"got {n}")


@refused(ct.TileTypeError, "needs a constant bool, not 1")
def test_static_assert_needs_a_bool(n):
    ct.static_assert(1)


@refused(ct.StaticException, "ValueError: rank 0")
def test_static_exception(n):
    if n.ndim:
        raise ct.static_exception(TypeError("not compiled"))
    raise ct.static_exception(ValueError(f"rank {n.ndim}"))


@refused(ct.TileStaticAssertionError, "Expected a compile-time constant, got a run-time int32")
def test_ensure_constant(n):
    assert ct.ensure_constant((1, "a")) == (1, "a")
    ct.ensure_constant(n)


@like_python
def test_static_iter_unrolls(n):
    x = n
    for i, size in ct.static_iter(enumerate(TABLE["sizes"])):
        x = (x, size) if i == 0 else (x[0] + x[1], size)
        for j in range(n):
            if j == i:
                break
    products = tuple(a * b + n for a in ct.static_iter(range(3)) if a for b in ct.static_iter(range(a)))
    return x[0] + size + products[-1] * len(products)


@refused(ct.TileStaticEvalError, "at most 1000 items")
def test_an_endless_iterable(n):
    for _ in ct.static_iter(itertools.count()):
        pass


@refused(ct.TileStaticEvalError, "Item 1 of static_iter.. has type list")
def test_an_invalid_item(n):
    tuple(x for x in ct.static_iter([1, [2]]))


@refused(ct.TileTypeError, "needs an iterable, not 3")
def test_not_an_iterable(n):
    for _ in ct.static_iter(3):
        pass


@refused(ct.TileSyntaxError, "only allowed as the iterable")
def test_static_iter_outside_a_loop(n):
    ct.static_iter((1, 2))


@refused(ct.TileSyntaxError, "'break' is not supported in a static_iter loop")
def test_a_jump_in_a_static_loop(n):
    for i in ct.static_iter(range(2)):
        if i:
            break


@refused(ct.TileSyntaxError, "A comprehension runs over a tuple, a tile, a range of constants or ct.static_iter")
def test_a_comprehension_over_a_run_time_range(n):
    tuple(i for i in range(2))
    tuple(i for i in range(n))


@refused(ct.TileTypeError, "filter must be a constant")
def test_a_run_time_filter(n):
    tuple(i for i in (1, 2) if i < n)


def test_the_keywords_on_the_host():
    error = ValueError()
    assert ct.static_iter(TABLE) is TABLE and ct.static_exception(error) is error
    for form in (ct.static_eval, ct.static_assert, ct.ensure_constant):
        with pytest.raises(RuntimeError, match="only be called from tile code"):
            form(True)


@refused(ct.TileStaticAssertionError, "Assertion failed: n.ndim == 1")
def test_a_false_constant_assertion_fails_at_once(n):
    assert n.ndim == 1


def test_other_assertions_are_left_to_run_time():
    def check(n):
        assert ct.arange(4) < n
        assert n, "zero"
        if n > 100:
            assert n is None, "unreachable"

    checks = ops_of(compile_call(check), ops.Assert)
    assert [(op.message, op.condition.shape) for op in checks] == [
        ("ct.arange(4) < n", (4,)),
        ("zero", ()),
        ("unreachable", ()),
    ]


def test_a_message_with_run_time_values_is_printed_on_failure(capfd):
    @ct.kernel
    def kernel(n):
        assert ct.arange(4) < n, f"n is {n}"

    ct.launch(None, (1,), kernel, (4,))
    with pytest.raises(RuntimeError, match=r"ct.arange\(4\) < n"):
        ct.launch(None, (1,), kernel, (3,))
    assert [line for line in capfd.readouterr().out.splitlines() if line.startswith("n is")] == ["n is 3"]
