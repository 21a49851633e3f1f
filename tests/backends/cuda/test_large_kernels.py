"""Kernels that are large by unrolling, or by their tiles."""

import numpy as np
import pytest

import cutile as ct


@ct.kernel
def unrolled(x, steps: ct.Constant[int]):
    tile = ct.load(x, 0, 512)
    for i in ct.static_iter(range(steps)):
        tile = (tile ^ i) * 3
    ct.store(x, 0, tile - ct.max(tile))


def test_a_long_kernel_gives_nvrtc_a_bounded_number_of_loops():
    sources = (unrolled.inspect((np.zeros(512, np.int32), steps), arch="sm_90").cuda for steps in (150, 200))
    assert len({source.count(" for (") for source in sources}) == 1


def test_a_long_kernel(run_cuda):
    x = np.arange(512, dtype=np.int32)
    expected = x.copy()
    ct.launch(None, 1, unrolled, (expected, 200))
    run_cuda(unrolled, 1, x, 200)
    np.testing.assert_array_equal(x, expected)


def test_a_tile_beyond_the_limit_is_refused_at_its_line():
    @ct.kernel
    def total(x):
        ct.store(x, 0, ct.sum(ct.load(x, 0, 2**23)))

    with pytest.raises(ct.TileError, match=r"(?s)at most 4194304 elements.*ct.load\(x, 0, 2\*\*23\)"):
        total.inspect((np.zeros(8, np.float32),), arch="sm_90")
