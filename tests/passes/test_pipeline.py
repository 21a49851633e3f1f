"""What the passes leave of small kernels. Parameters named `x`, `y` and `z` are floats, and the rest are ints."""

import inspect
from collections import Counter

import pytest

import cutile as ct
from cutile.base.constraints import ScalarConstraint
from cutile.frontend import build_ir
from cutile.ir import ops
from cutile.ir.printer import op_name
from cutile.passes import optimize


def optimized(function, **options):
    names = inspect.signature(function).parameters
    kernel = build_ir(function, [ScalarConstraint(ct.float32 if name in "xyz" else ct.int32) for name in names])
    optimize(kernel, **options)
    return kernel.body


def names_in(block):
    return [op_name(op) for op in block.ops if not isinstance(op, ops.Constant | ops.Print)]


def only(block, op_class):
    (op,) = (op for op in block.walk() if isinstance(op, op_class))
    return op


def lanes(*shape):
    return ct.arange(8, dtype=ct.int32).reshape(shape)


def twice(product, z):
    return product + z, product


@pytest.mark.parametrize(
    "expression, expected",
    [
        (lambda x, y, z, n: x * y + z, "fma"),
        (lambda x, y, z, n: z + x * y, "fma"),
        (lambda x, y, z, n: x * y - z, "neg fma"),
        (lambda x, y, z, n: z - x * y, "neg fma"),
        (lambda x, y, z, n: x * y + z * z, "mul fma"),
        (lambda x, y, z, n: (x * y + z, x * y + x), "fma fma"),
        (lambda x, y, z, n: twice(x * y, z), "mul add"),
        (lambda x, y, z, n: ct.mul(x, y, rounding_mode="RZ") + z, "mul add"),
        (lambda x, y, z, n: ct.add(ct.mul(x, y, flush_to_zero=True), z, flush_to_zero=True), "fma"),
        (lambda x, y, z, n: n * n + n, "mul add"),
        (lambda x, y, z, n: (n * 1 + 0 | 0) // 1 & -1, ""),
        (lambda x, y, z, n: 0 - n, "sub"),
        (lambda x, y, z, n: (x + 0, x * 0), "add mul"),
        (lambda x, y, z, n: ct.where(n * 0 == 0, x, y), ""),
        (lambda x, y, z, n: (ct.full(4, 3, ct.int8) * 100).astype(ct.float16) / 4, ""),
        (lambda x, y, z, n: (n * 0 + 1) // (n * 0), "floordiv"),
        (lambda x, y, z, n: x.astype(ct.float64).astype(ct.float32), ""),
        (lambda x, y, z, n: x.astype(ct.float16).astype(ct.float32), "cast cast"),
        (lambda x, y, z, n: x if n * 0 else x / y, "div"),
        (lambda x, y, z, n: lanes(2, 4).reshape((4, 2)).reshape((8,)), "iota"),
        (lambda x, y, z, n: lanes(2, 4).transpose().transpose(), "iota reshape"),
        (lambda x, y, z, n: lanes(1, 8).transpose(), "iota reshape"),
        (lambda x, y, z, n: ct.exp(ct.full((4, 4), x, ct.float32) / y), "div exp reshape broadcast"),
        (lambda x, y, z, n: ct.broadcast_to(lanes(8, 1), (8, 8)).transpose() * 3, "iota reshape mul broadcast"),
        (lambda x, y, z, n: (x / y, x / y, ct.sum(lanes(8)), ct.sum(lanes(8))), "div iota reduce reshape"),
        (lambda x, y, z, n: (x / 0.0, x / -0.0), "div div"),
    ],
)
def test_expressions(expression, expected):
    def kernel(x, y, z, n):
        print(expression(x, y, z, n))

    assert Counter(names_in(optimized(kernel))) == Counter(expected.split())


def test_only_scalars_that_are_always_defined_leave_loops():
    def kernel(n, m):
        for i in range(n):
            for j in range(m):
                if j > 0:
                    print(n * m, n // 4, i - n, n // m, n << m, lanes(8) ^ j)

    body = optimized(kernel)
    assert names_in(body) == ["mul", "floordiv", "for"]
    assert names_in(body.ops[-1].body) == ["sub", "for"]
    assert names_in(only(body, ops.If).then) == ["floordiv", "shl", "iota", "reshape", "broadcast", "xor"]


def test_an_expression_in_one_branch_does_not_serve_another():
    def kernel(x, n):
        if n:
            print(x / 3)
        else:
            print(x / 3)
        print(x / 3)

    assert sum(op_name(op) == "div" for op in optimized(kernel).walk()) == 3


def test_loops_carry_only_what_changes_and_is_used():
    def kernel(n, m):
        used, unused, same = n, n, m
        for i in range(n):
            used, unused = used + same, unused + i
            if i > m:
                unused, same = unused * 2, same
        while unused < 9:
            unused += 1
        print(used, same)

    body = optimized(kernel)
    assert names_in(body) == ["for"]
    assert names_in(only(body, ops.For).body) == ["add"]
    assert len(only(body, ops.For).carried) == 1


def test_scaled_products_are_expanded_unless_kept():
    def kernel(x):
        a, scale = ct.full((2, 32), x, ct.float8_e4m3fn), ct.ones((2, 1), ct.float8_e8m0fnu)
        print(ct.mma_scaled(a, scale, a.transpose(), scale.transpose(), ct.zeros((2, 2), ct.float32)))

    assert only(optimized(kernel), ops.Mma | ops.ScaledMma).a.dtype is ct.bfloat16
    assert isinstance(only(optimized(kernel, keep_scaled_mma=True), ops.Mma | ops.ScaledMma), ops.ScaledMma)
