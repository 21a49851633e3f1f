"""Products as ports write them: on flat arrays with run-time strides, masked, widened, and with default padding."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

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
        return kernel.refined(kernel.constraints_for(args), kernel.words_for(args), target)[0]

    flat = ct.kernel(strided_product)
    assert launched(by_tiles, (np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32), 0, 1)) is by_tiles
    assert launched(flat, arguments(*ROW_MAJOR), CPU) is flat
    assert launched(flat, arguments(*ROW_MAJOR)) is launched(flat, arguments(64, 112, 1, 80, 0)) is not flat


@ct.kernel
def masked_afterwards(a, b, c, depth):
    rows, acc = ct.arange(64)[:, None], ct.zeros((64, 64), ct.float32)
    for k in range(0, depth, 32):
        lanes = k + ct.arange(32)
        inside = lanes < depth
        left = ct.where(inside, ct.gather(a, ct.where(inside, rows * 128 + lanes, 0)).astype(ct.float32), 0)
        right = ct.where(inside[:, None], ct.gather(b, lanes[:, None] * 64 + rows.T), 0).astype(ct.float32)
        acc = ct.mma(left, right, acc)
    ct.store(c, (0, 0), acc)


def test_selects_and_casts_of_gathered_operands_cost_nothing(run_cuda):
    a, b, c, depth = args = arguments(72)
    a.reshape(64, 128)[:, depth:], b[depth * 64 :] = np.nan, np.inf
    expected = {"load: pipelined, cp.async", "product: wgmma", "loop: products overlap the next iteration"}
    assert expected <= paths(masked_afterwards, args)
    run_cuda(masked_afterwards, 1, *args)
    np.testing.assert_array_equal(c, exact_product(a.reshape(64, 128)[:, :depth], b.reshape(128, 64)[:depth]))


def masked_tiles(a, b, c, rows, depth):
    acc = ct.zeros((64, 64), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 32)):
        inside = k * 32 + ct.arange(32) < depth
        left = ct.where(inside & (ct.arange(64)[:, None] < rows), ct.load(a, (0, k), (64, 32)), 0)
        right = ct.where(ct.arange(32)[:, None] < depth - k * 32, ct.load(b, (0, k), (64, 32)).T, 0)
        acc = ct.mma(left, right, acc)
    ct.store(c, (0, 0), acc)


@pytest.mark.parametrize(("rows", "depth"), [(64, 128), (50, 72), (1000, 2**31 - 8), (-3, 16), (7, 0), (33, 37)])
def test_masks_of_loaded_operands_shorten_the_copies(run_cuda, rows, depth):
    kernel, (a, b, c) = ct.kernel(masked_tiles), arguments()
    a, b, kept = a.reshape(64, 128), b.reshape(64, 128), max(rows, 0)
    expected = np.zeros_like(c)
    expected[:kept] = exact_product(a[:kept, :depth], b[:, :depth].T)
    a[kept:], a[:, depth:], b[:, depth:] = np.nan, np.nan, np.inf
    if depth % 8 == 0 and depth:
        assert {"load: pipelined, TMA", "loop: products overlap the next iteration"} <= paths(
            kernel, (a, b, c, rows, depth)
        )
    run_cuda(kernel, 1, a, b, c, rows, depth)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("first", "second", "narrow"),
    [
        (bfloat16, bfloat16, "bfloat16"),
        (np.int8, np.float16, "float16"),
        (np.float16, bfloat16, "tfloat32"),
        (np.float16, np.float32, None),
        (np.int16, np.int16, None),
    ],
)
def test_widened_operands_are_multiplied_in_a_dtype_that_holds_both(run_cuda, first, second, narrow):
    @ct.kernel
    def widened(a, b, c):
        left, right = ct.load(a, (0, 0), (64, 64)).astype(ct.float32), ct.load(b, (0, 0), (64, 64)).astype(ct.float32)
        ct.store(c, (0, 0), left @ right.T)

    a, b = (np.diag(np.linspace(-127, 127, 64) * 1.003).astype(dtype) for dtype in (first, second))
    c = np.zeros((64, 64), np.float32)
    chosen = {choice for choice in paths(widened, (a, b, c)) if choice.startswith("operands")}
    assert chosen == ({f"operands: in {narrow}"} if narrow else set())
    run_cuda(widened, 1, a, b, c)
    np.testing.assert_array_equal(c, exact_product(a, b).astype(np.float32))


def best_scores(q, k, out, trips: ct.Constant[int]):
    query, best = ct.load(q, (0, 0), (64, 32)), ct.full((64,), -np.inf, ct.float32)
    for j in range(trips or ct.cdiv(len(k), 64)):
        best = ct.maximum(best, ct.mma(query, ct.load(k, (j, 0), (64, 32)).T, ct.zeros((64, 64), ct.float32)).max(1))
    ct.store(out, 0, best)


@pytest.mark.parametrize(("trips", "unmasked"), [(0, {64, 128, 192}), (3, {192})])
def test_only_arrays_that_whole_tiles_cover_lose_their_masks(run_cuda, trips, unmasked):
    kernel, q, out = ct.kernel(best_scores), np.ones((64, 32), np.float16), np.zeros(64, np.float32)
    for length in (128, 80, 192, 64, 144):
        k = -1 - abs(small_integers((length, 32), np.float16))
        args = q, k, out, trips
        launched, _ = kernel.refined(kernel.constraints_for(args), kernel.words_for(args), HOPPER)
        assert (launched is not kernel) == (length in unmasked)
        run_cuda(kernel, 1, *args)
        np.testing.assert_array_equal(out, exact_product(q, k.T).max(1))
    assert "select" not in kernel.inspect((q, np.zeros((192, 32), np.float16), out, trips)).ir


def test_the_producer_divides_once_for_all_stages(run_cuda):
    @ct.kernel
    def wrapped_rows(a, b, c, rows):
        at, acc = (ct.arange(64) % rows)[:, None] * 128 + ct.arange(32), ct.zeros((64, 64), ct.float32)
        for k in range(len(b) // 32):
            acc = ct.mma(ct.gather(a, at + k * 32), ct.load(b, (k, 0), (32, 64)), acc)
        ct.store(c, (0, 0), acc)

    a, b, c, rows = arguments(50)
    args = a, b.reshape(128, 64), c, rows
    source = wrapped_rows.inspect(args).cuda.partition("__global__")[2]
    assert source.rindex("floor_mod") < source.index("for (i32 k")
    run_cuda(wrapped_rows, 1, *args)
    np.testing.assert_array_equal(c, exact_product(a.reshape(64, 128)[np.arange(64) % rows], args[1]))


@pytest.mark.parametrize(("dtype", "copies"), [(np.float16, 2), (np.float32, 4)])
@pytest.mark.parametrize("trips", [3, 8])
def test_a_producer_loads_several_tiles_before_it_stores_one(run_cuda, dtype, copies, trips):
    @ct.kernel
    def windows(a, b, c, trips):
        rows, acc = ct.arange(64)[:, None], ct.zeros((64, 64), ct.float32)
        operand = ct.tfloat32 if a.dtype == ct.float32 else a.dtype
        for k in range(trips):
            taps = k * 16 + ct.arange(16)
            left, right = ct.gather(a, rows + taps // 3 * 70 + taps % 3), ct.gather(b, taps[:, None] * 64 + rows.T)
            acc = ct.mma(left.astype(operand), right.astype(operand), acc)
        ct.store(c, (0, 0), acc)

    a, b = (small_integers((176 * 64,), dtype, seed) for seed in range(2))
    c, taps = np.ones((64, 64), np.float32), np.arange(trips * 16)
    assert f"copies: {copies} tiles at once" in paths(windows, (a, b, c, trips))
    run_cuda(windows, 1, a, b, c, trips)
    left = a[np.arange(64)[:, None] + taps // 3 * 70 + taps % 3]
    np.testing.assert_array_equal(c, exact_product(left, b.reshape(176, 64)[taps]))
