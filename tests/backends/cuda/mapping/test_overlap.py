"""Accesses keep their order where the rows of a foreign array overlap."""

import numpy as np
import pytest

import cutile as ct
from tests.backends.cuda.mapping.transformed import integers
from tests.backends.cuda.support import paths


@ct.kernel
def overlap_add(frames, out, hop, fixed_hop: ct.Constant[int]):
    windows = ct.Array.from_foreign(out.foreign_pointer, (len(frames), 256), (fixed_hop or hop, 1))
    for i in range(len(frames)):
        ct.store(windows, (i, 0), ct.load(windows, (i, 0), (1, 256)) + ct.load(frames, (i, 0), (1, 256)))


@pytest.mark.parametrize(("hop", "is_fixed"), [(128, True), (128, False), (256, True)])
def test_overlapping_rows_are_updated_in_turn(run_cuda, hop, is_fixed):
    frames, out = integers(20, 256), integers(20 * 256)
    args, expected = (frames, out, hop, hop * is_fixed), out.copy()
    for i, frame in enumerate(frames):
        expected[i * hop :][:256] += frame
    assert any(choice.startswith("loop: spread") for choice in paths(overlap_add, args)) == (hop == 256)
    run_cuda(overlap_add, 1, *args)
    np.testing.assert_array_equal(out, expected)


def test_a_row_is_read_after_the_one_that_it_overlaps_is_written(run_cuda):
    @ct.kernel
    def shift(x, scratch):
        windows = ct.Array.from_foreign(scratch.foreign_pointer, (2, 2048), (128, 1))
        ct.store(windows, (0, 0), ct.load(x, 0, 2048)[None])
        ct.store(x, 0, ct.load(windows, (1, 0), (1, 2048)).reshape(2048))

    x = integers(2048)
    expected = np.pad(x[128:], (0, 128))
    run_cuda(shift, 1, x, np.zeros(4096, np.float32))
    np.testing.assert_array_equal(x, expected)
