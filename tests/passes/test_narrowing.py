"""Index arithmetic gets cheaper, and gives the same numbers."""

import itertools
import random

import numpy as np

import cutile as ct
from cutile.backends.interpreter import compile_kernel
from cutile.base.dtypes import uint32
from cutile.ir import Fn, ops
from cutile.ir.verifier import verify
from cutile.passes import optimize
from cutile.passes.dead_code import remove_dead_code
from cutile.passes.narrowing import narrow_indices
from tests.analysis.indices import ARGUMENTS, IndexExpressions


def test_narrowing_changes_no_result(capsys):
    def output(kernel):
        compile_kernel(kernel).run((1, 1, 1), ARGUMENTS)
        return capsys.readouterr().out

    for seed in range(120):
        expressions = IndexExpressions(random.Random(seed))
        for value in expressions.tiles:
            expressions.builder.add(ops.Print(("", "\n"), (value,), ("%d",)))
        expected = output(expressions.kernel)
        narrow_indices(expressions.kernel)
        verify(expressions.kernel)
        assert output(expressions.kernel) == expected, seed


def test_only_scalars_of_a_flat_index_are_divided_in_64_bits():
    @ct.kernel
    def coordinates(out, first, width):
        at = (ct.bid(0).astype(ct.int64) + first) * 64 + ct.arange(64, dtype=ct.int64)
        ct.store(out, (0,), at // width // 7 * 1000 + at // 24 % width * 100 + at % 24)

    def narrowed(constraints):
        ir = coordinates.build_ir(constraints)
        optimize(ir)
        narrow_indices(ir)
        remove_dead_code(ir.body)
        divisions = [op for op in ir.body.walk() if isinstance(op, ops.Elementwise) and op.fn in (Fn.FLOORDIV, Fn.MOD)]
        assert {op.result.dtype for op in divisions if op.result.shape} == {uint32}
        return ir

    derived = coordinates.derive("narrowed", narrowed)
    for first, width in itertools.product((0, -(2**31), 2**31 - 1), (1, -1, 5, -24, 2**31 - 1, -(2**31))):
        out, at = np.zeros(64, np.int64), first * 64 + np.arange(64)
        ct.launch(None, 1, derived, (out, first, width))
        assert (out == at // width // 7 * 1000 + at // 24 % width * 100 + at % 24).all()


def test_a_wide_index_stays_outside_its_array_when_it_is_narrowed(run):
    @ct.kernel
    def shifted(x, out, high, low):
        at = high.astype(ct.int64) * 2**31 + low + (ct.arange(256, dtype=ct.int64) - 100)
        ct.store(out, (0,), ct.gather(x, at, padding_value=-1))

    x, out = np.arange(201, dtype=np.int16), np.zeros(256, np.int16)
    for high, low in (0, 0), (0, 150), (1, -(2**31)), (2, 0), (-2, 50), (1, 20), (0, -(2**31)), (0, 2**31 - 1):
        run(shifted, 1, x, out, high, low)
        at = high * 2**31 + low + np.arange(256) - 100
        assert (out == np.where((at >= 0) & (at < 201), at, -1)).all()


def test_an_index_that_was_made_unsigned_is_not_extended_by_its_first_sign(run):
    @ct.kernel
    def look_up(codes, table, out, base):
        at = ct.load(codes, 0, 4).astype(ct.uint16).astype(ct.int64) + ct.astype(base, ct.int64)
        ct.store(out, 0, ct.gather(table, at))

    codes, out = np.array([-128, -1, 0, 5], np.int8), np.zeros(4, np.int32)
    run(look_up, 1, codes, np.arange(70000, dtype=np.int32), out, 3)
    np.testing.assert_array_equal(out, codes.astype(np.uint16).astype(np.int32) + 3)
