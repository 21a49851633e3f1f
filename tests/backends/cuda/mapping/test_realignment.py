"""Rows that start off alignment are reached by whole vectors."""

import numpy as np
import pytest

import cutile as ct
from tests.backends.cuda.mapping.transformed import integers
from tests.backends.cuda.support import paths

TILE = 4096


@ct.kernel
def centred(x, out, labels):
    row, top = ct.bid(0), ct.full((), -9, x.dtype)
    for j in range(ct.cdiv(x.shape[1], TILE)):
        top = ct.maximum(top, ct.max(ct.load(x, (row, j), (1, TILE))))
    for start in range(0, x.shape[1], TILE):
        columns = start + ct.arange(TILE)
        ct.scatter(out, (row, columns), ct.where(columns == labels[row], 99, ct.gather(x, (row, columns)) - top))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize(("width", "spare"), [(3, 0), (16385, 0), (20479, 0), (16391, 2)])
def test_every_element_keeps_its_place(run_cuda, dtype, width, spare):
    x, labels = integers(17, width + spare, dtype=dtype)[:, :width], np.arange(17, dtype=np.int32) * 2047 % width
    out = np.zeros(x.shape, dtype)
    assert {"rows: realigned, from 16384 elements up", "store: 16-byte accesses"} <= paths(centred, (x, out, labels))
    run_cuda(centred, 17, x, out, labels)
    expected = x - x.max(1, keepdims=True)
    expected[range(17), labels] = 99
    np.testing.assert_array_equal(out, expected)


def test_a_scan_needs_its_elements_in_order():
    @ct.kernel
    def running(x):
        for j in range(ct.cdiv(x.shape[1], TILE)):
            ct.store(x, (ct.bid(0), j), ct.cumsum(ct.load(x, (ct.bid(0), j), (1, TILE)), 1))

    assert "rows: not realigned" in paths(running, (integers(4, 2001, dtype=np.float16),))
