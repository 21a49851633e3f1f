"""A tile whose int64 index is far outside its array stays outside, although its start overflows."""

import numpy as np
import pytest

import cutile as ct

FAR = np.int64([2**30, 2**32, 2**62, 2**62 + 1, 2**63 - 1, -(2**32), -(2**62), -(2**63)])


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("annotation", [ct.Array, ct.IndexedWithInt64], ids=["int32", "int64"])
@pytest.mark.parametrize("size", [4, 256])
@pytest.mark.parametrize("offset", [None, 2])
def test_it_touches_nothing(backend, annotation, size, offset):
    @ct.kernel(backend=backend)
    def kernel(x: annotation, y: annotation, indices, sums):
        i = indices[ct.bid(0)]
        tile = ct.load(x, i, size, offset=offset)
        ct.store(sums, (ct.bid(0), 0), ct.sum(tile))
        ct.store(sums, (ct.bid(0), 1), ct.sum(tile + 1) if i > 0 else 0.0)
        ct.store(y, i, ct.ones(size, ct.float32), offset=offset)
        ct.store(y, 2**62, ct.ones(size, ct.float32), offset=offset)
        y.tiled_view(size).atomic_store_add(i, ct.ones(size, ct.float32))

    y, sums = np.zeros(1001, np.float32), np.ones((len(FAR), 2), np.float32)
    ct.launch(None, len(FAR), kernel, (np.ones_like(y), y, FAR, sums))
    assert not y.any()
    np.testing.assert_array_equal(sums, 0)


def test_checked_execution_reports_it():
    @ct.kernel
    def kernel(x: ct.IndexedWithInt64, indices):
        ct.store(x, indices[0], ct.ones(4, ct.float32))

    with ct.checked_execution(), pytest.raises(ct.KernelFault, match="starts outside"):
        ct.launch(None, 1, kernel, (np.zeros(9, np.float32), np.int64([2**62])))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_cast_that_the_kernel_spells_out_still_wraps(backend):
    @ct.kernel(backend=backend)
    def kernel(x, packed):
        ct.store(x, packed[0].astype(ct.int32), ct.ones(2, ct.float32))

    ct.launch(None, 1, kernel, (x := np.zeros(4, np.float32), np.int64([7 << 32 | 1])))
    assert x.tolist() == [0, 0, 1, 1]
