"""Arrays with a last axis of 2 or 3, whose rows merge into vectors where they are dense."""

import numpy as np
import pytest

import cutile as ct
from tests.backends.cuda.support import GUARD, paths
from tests.backends.cuda.yardstick_arguments import array


@ct.kernel
def weigh(x, out, rows: ct.Constant[int], length: ct.Constant[int]):
    index = ct.bid(0), 0
    t = ct.load(x, index, (rows, length))
    ct.store(out, index, t * ct.arange(length, start=1, dtype=x.dtype) + ct.max(t, 1, keepdims=True))


@pytest.mark.parametrize(("dtype", "rows", "length"), [(np.int32, 1024, 3), (np.int8, 1536, 3), (np.int16, 512, 2)])
def test_dense_rows_merge_and_others_stay_right(run_cuda, dtype, rows, length):
    count = 2 * rows - 3
    for spacing, width in [(length, length), (5, length), (length, length - 1)][:length]:
        x, memory = array(dtype, count, spacing)[:, :width], array(dtype, count + 8, spacing)
        x[...], memory[...] = np.random.default_rng(0).integers(-9, 0, x.shape), GUARD
        expected, out = memory.copy(), memory[:count, :width]
        expected[:count, :width] = x * np.arange(1, width + 1) + x.max(1, keepdims=True)
        run_cuda(weigh, 2, x, out, rows, length)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("length", [2, 3])
def test_merged_rows_move_in_vectors(length):
    x, out = array(np.float32, 8192, length), array(np.float32, 8192, length)
    assert {"load: 16-byte accesses", "store: 16-byte accesses"} <= paths(weigh, (x, out, 4096, length))


@ct.kernel
def pad_and_crop(x, padded, cropped, lanes: ct.Constant[int]):
    index = ct.bid(0), 0
    t = ct.load(x.slice(1, 0, 3), index, (256, lanes), padding_mode=ct.PaddingMode.ZERO)
    ct.store(padded, index, t)
    ct.store(cropped.slice(1, 0, 3), index, t + 1)


@pytest.mark.parametrize(("dtype", "lanes"), [(np.int16, 4), (np.int16, 8), (np.int8, 16)])
def test_rows_of_three_in_a_wider_tile(run_cuda, dtype, lanes):
    x, padded, cropped = array(dtype, 500, 3), array(dtype, 500, lanes), array(dtype, 500, 3)
    x[...] = np.random.default_rng(0).integers(1, 100, x.shape)
    run_cuda(pad_and_crop, 2, x, padded, cropped, lanes)
    np.testing.assert_array_equal(padded, np.pad(x, [(0, 0), (0, lanes - 3)]))
    np.testing.assert_array_equal(cropped, x + 1)
