"""Products on flat arrays with run-time strides, as ports of Triton kernels write them."""

import numpy as np
import pytest

import cutile as ct
from cutile.base.target import CPU, GpuTarget
from tests.backends.cuda.support import exact_product, paths, small_integers


def strided_product(a, b, c, depth, a_rows, a_columns, b_rows, start):
    rows, lanes = ct.arange(64)[:, None], ct.arange(32)
    a_at, b_at = start + rows * a_rows + lanes * a_columns, lanes[:, None] * b_rows + rows.T
    acc = ct.zeros((64, 64), ct.float32)
    for k in range(0, depth, 32):
        inside = lanes < depth - k
        acc = ct.mma(ct.gather(a, a_at, mask=inside), ct.gather(b, b_at, mask=inside[:, None]), acc)
        a_at, b_at = a_at + 32 * a_columns, b_at + 32 * b_rows
    ct.store(c, (0, 0), acc)


def arguments(*scalars):
    a, b = (small_integers((8192,), np.float16, seed) for seed in range(2))
    return a, b, np.zeros((64, 64), np.float32), *scalars


HOPPER = GpuTarget((9, 0))
ROW_MAJOR, COLUMN_MAJOR, UNALIGNED = (96, 96, 1, 64, 0), (72, 1, 64, 64, 8), (37, 99, -1, 65, 41)


@pytest.mark.parametrize("scalars", [ROW_MAJOR, COLUMN_MAJOR])
def test_aligned_operands_are_copied_asynchronously(scalars):
    choices = paths(ct.kernel(strided_product), arguments(*scalars))
    assert {choice for choice in choices if choice.startswith("load")} == {"load: pipelined, cp.async"}


def test_no_variant_runs_on_integers_of_another_class(run_cuda):
    kernel = ct.kernel(strided_product)
    for scalars in (ROW_MAJOR, UNALIGNED, COLUMN_MAJOR, (64, 112, 1, 80, 0), UNALIGNED, ROW_MAJOR):
        a, b, c, depth, a_rows, a_columns, b_rows, start = args = arguments(*scalars)
        run_cuda(kernel, 1, *args)
        rows, lanes = np.arange(64)[:, None], np.arange(depth)
        left, right = a[start + rows * a_rows + lanes * a_columns], b[lanes[:, None] * b_rows + rows.T]
        np.testing.assert_array_equal(c, exact_product(left, right))


def test_only_integers_that_place_a_narrow_access_make_variants():
    @ct.kernel
    def by_tiles(a, c, row, trips):
        acc = ct.zeros((64, 64), ct.float32)
        for k in range(trips):
            acc = ct.mma(ct.load(a, (row, k), (64, 64)), ct.load(a, (k, row), (64, 64)), acc)
        ct.store(c, (row, 0), acc)

    def launched(kernel, args, target=HOPPER):
        return kernel.for_scalars(kernel.constraints_for(args), kernel.words_for(args), target)[0]

    flat = ct.kernel(strided_product)
    assert launched(by_tiles, (np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32), 0, 1)) is by_tiles
    assert launched(flat, arguments(*ROW_MAJOR), CPU) is flat
    assert launched(flat, arguments(*ROW_MAJOR)) is launched(flat, arguments(64, 112, 1, 80, 0)) is not flat
