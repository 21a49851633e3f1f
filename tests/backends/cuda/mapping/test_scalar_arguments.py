"""Kernels that index flat arrays by run-time strides and advancing offsets, as ports of Triton kernels do."""

import numpy as np
import pytest

import cutile as ct
from cutile.ir import ops
from tests.backends.cuda.mapping.transformed import integers
from tests.backends.cuda.passes.lowering import chosen
from tests.backends.cuda.support import paths


@ct.kernel
def scale_rows(x, out, rows, columns, row_stride, column_stride):
    if ct.bid(0) >= rows:
        return
    lanes = ct.arange(128, dtype=ct.int32)
    offsets, written = ct.bid(0) * row_stride + lanes * column_stride, ct.bid(0) * columns
    for start in range(0, columns, 128):
        inside = start + lanes < columns
        ct.scatter(out, written + lanes, 2 * ct.gather(x, offsets, mask=inside), mask=inside)
        offsets, written = offsets + 128 * column_stride, written + 128


@pytest.mark.parametrize(("columns", "row_stride", "column_stride"), [(400, 416, 1), (400, 401, 1), (301, 1, 3)])
def test_both_versions_give_the_result(run_cuda, columns, row_stride, column_stride):
    x, out = integers(2048, dtype=np.float16), np.zeros(2048, np.float16)
    run_cuda(scale_rows, 4, x, out, 3, columns, row_stride, column_stride)
    rows = x[np.arange(3)[:, None] * row_stride + np.arange(columns) * column_stride]
    np.testing.assert_array_equal(out, np.pad(2 * rows.ravel(), (0, 2048 - rows.size)))


def test_only_the_guesses_that_widen_an_access_are_made():
    choices = paths(scale_rows, (integers(2048), integers(2048), 3, 400, 416, 1))
    tests = "column_stride is 1 and columns is a multiple of 4 and row_stride is a multiple of 4"
    assert {f"versions: a faster one runs if {tests}", "load: 16-byte accesses", "store: 16-byte accesses"} <= choices
    assert any(choice.startswith("prefetch in a small grid: up to") for choice in choices)


def planes(x, ids, out, height, width):
    at = ct.bid(0) * height * width + ct.arange(1024)
    out[at] = x[at]


def halves(x, ids, out, height, width):
    at = ct.bid(0) * width + ct.arange(1024)
    out[at] = x[at] * x[at + width // 2]


def permuted(x, ids, out, height, width):
    at = ct.bid(0) * 1024 + ct.arange(1024)
    out[at] = x[(at // width % height * 2 + at // width // height) * width + at % width]


def embedded(x, ids, out, height, width):
    at = ct.bid(0) * 1024 + ct.arange(1024)
    out[at] = x[ids[at // width] * width + at % width]


def by_channel(x, ids, out, height, width):
    at = ct.bid(0) * 1024 + ct.arange(1024)
    out[at] = x[at] * ids[at // 49 % height].astype(x.dtype)


@pytest.mark.parametrize(
    ("function", "guessed"),
    [(planes, 1), (halves, 2), (permuted, 1), (embedded, 1), (by_channel, 0)],
)
def test_flat_indices_move_whole_vectors(function, guessed):
    x = integers(4096, dtype=np.float16)
    lowered, _ = chosen(ct.kernel(function), (x, integers(64, dtype=np.int32), x.copy(), 28, 28))
    body = lowered.consumers.kernel.body
    faster = body.ops[-1].then if guessed else body
    accesses = [op for op in faster.walk() if isinstance(op, ops.Access) and op.array.dtype is ct.float16]
    assert {len(lowered.consumers.accesses[op].vector) for op in accesses} == {3}
    assert len(lowered.plan.guesses.multiples) == guessed


def test_a_product_is_tested_in_place_of_its_factors():
    x = integers(4096, dtype=np.float16)
    choices = paths(ct.kernel(planes), (x, x, x.copy(), 28, 28))
    assert "versions: a faster one runs if (height * width) is a multiple of 8" in choices
