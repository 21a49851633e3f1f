"""Products as people write them: summed, sliced, quantised, huge. Inputs are small integers, so answers are exact."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from tests.backends.cuda.support import exact_product, guarded, machine_code, paths, planned, small_integers

Int, ZERO, f32 = ct.Constant[int], ct.PaddingMode.ZERO, ct.float32
OVERLAPPED = "loop: products overlap the next iteration"


def matrices(m, n, k, dtype=np.float16):
    return small_integers((m, k), dtype), small_integers((k, n), dtype, seed=1)


def step(a, b, k, acc):
    return ct.mma(ct.load(a, (ct.bid(0), k), (64, 32)), ct.load(b, (k, 0), (32, 64)), acc)


def added(a, b, count):
    acc = ct.zeros((64, 64), f32)
    for k in range(count):
        acc += step(a, b, k, ct.zeros((64, 64), f32))
    return acc


def in_a_while(a, b, count):
    acc, k = ct.zeros((64, 64), f32), 0
    while k < count:
        acc, k = step(a, b, k, acc), k + 1
    return acc


def under_an_if(a, b, count):
    acc = ct.zeros((64, 64), f32)
    for k in range(2 * count + 1):
        if k % 2 == 1:
            acc = step(a, b, k // 2, acc)
    return acc


def nested(a, b, count):
    acc = ct.zeros((64, 64), f32)
    for outer in range(0, count, 3):
        for k in range(outer, min(outer + 3, count)):
            acc = step(a, b, k, acc)
    return acc


def from_bits(a, b, count):
    acc = ct.zeros((64, 64), f32)
    for k in range(count):
        x = ct.bitcast(ct.bitcast(ct.load(a, (ct.bid(0), k), (64, 32)), ct.int16), ct.float16)
        acc = ct.mma(x, ct.load(b, (k, 0), (32, 64)), acc)
    return acc


def after_a_reduction(a, b, count):
    acc, first = ct.zeros((64, 64), f32), ct.sum((ct.load(b, (0, 0), (8, 64)) > 5).astype(ct.int32))
    for k in range(count):
        acc = step(a, b, first + k, acc)
    return acc


@pytest.mark.parametrize("spelling", [added, in_a_while, under_an_if, nested, from_bits, after_a_reduction])
def test_equal_spellings_overlap_alike(run_cuda, spelling):
    @ct.kernel
    def product(a, b, c, count):
        ct.store(c, (ct.bid(0), 0), spelling(a, b, count))

    (a, b), c = matrices(64 * 5, 64, 32 * 7), np.zeros((64 * 5, 64), np.float32)
    with planned(product, stages=2) as kernel:
        for count in (0, 1, 2, 3, 7):
            run_cuda(kernel, (5,), a, b, c, count)
            assert_array_equal(c, exact_product(a[:, : 32 * count], b[: 32 * count]))
    found = product.inspect((a, b, c, 1), arch="sm_90")
    assert found.warnings == ()
    assert OVERLAPPED in {f"{each.subject}: {each.choice}" for each in found.decisions}


@ct.kernel
def into_output(a, b, c):
    total = added(a, b, ct.cdiv(a.shape[1], 32)) + ct.load(c, (ct.bid(0), 0), (64, 64)).astype(f32)
    ct.store(c, (ct.bid(0), 0), total.astype(c.dtype))


def test_a_product_into_its_output_loads_early_and_stores_by_tma(run_cuda):
    a, b = matrices(64 * 9 - 5, 48, 80)
    with guarded((64 * 9 - 5, 48), np.float16) as c:
        c[:] = before = small_integers(c.shape, np.float16, seed=3)
        run_cuda(into_output, (9,), a, b, c)
    assert_array_equal(c, exact_product(a, b) + before)
    assert {"load: pipelined, TMA, in the stages of an operand", "store: TMA"} <= paths(into_output, (a, b, c))


@ct.kernel
def four_bit(x, words, scales, c, TM: Int, TN: Int):
    shifts, acc = (4 * ct.arange(8))[None, :, None], ct.zeros((TM, TN), f32)
    for k in range(ct.cdiv(x.shape[1], 64)):
        nibbles = ((ct.load(words, (k, ct.bid(1)), (8, TN))[:, None, :] >> shifts) & 15).reshape((64, TN))
        weights = (nibbles.astype(x.dtype) - 8) * ct.load(scales, (k, ct.bid(1)), (1, TN))
        acc = ct.mma(ct.load(x, (ct.bid(0), k), (TM, 64)), weights, acc)
    ct.store(c, (ct.bid(0), ct.bid(1)), acc)


@pytest.mark.also_emulate("sm80")
@pytest.mark.parametrize(("tile", "dtype"), [((16, 64), np.float16), ((64, 128), ml_dtypes.bfloat16)], ids=str)
def test_packed_weights_are_unpacked_in_registers(run_cuda, tile, dtype):
    m, n, k = tile[0] + 3, tile[1] + 16, 64 * 7
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (k // 8, n)).astype(np.int32)
    x, scales = small_integers((m, k), dtype), small_integers((k // 64, n), dtype)
    nibbles = (words[:, None] >> 4 * np.arange(8)[:, None] & 15).reshape(k, n)
    with guarded((m, n), np.float32) as c:
        run_cuda(four_bit, (2, 2), x, words, scales, c, *tile)
    assert_array_equal(c, exact_product(x, (nibbles - 8) * scales.astype(np.float64).repeat(64, 0)))
    chosen = paths(four_bit, (x, words, scales, c, *tile))
    assert {"product: operands swapped", "product: wgmma"} <= chosen
    assert {path for path in chosen if path.startswith("load")} == {"load: pipelined, TMA"}


@ct.kernel
def block_scaled(a, b, a_scales, b_scales, c):
    acc = ct.zeros((64, 64), f32)
    for k in range(ct.cdiv(a.shape[1], 128)):
        x, y = ct.load(a, (ct.bid(0), k), (64, 128)), ct.load(b, (0, k), (64, 128))
        scale = ct.load(a_scales, (ct.bid(0), k), (64, 1)) * ct.load(b_scales, (0, k), (1, 1))
        acc = acc + ct.mma(x, ct.transpose(y), ct.zeros((64, 64), f32)) * scale
    ct.store(c, (ct.bid(0), 0), acc)


@pytest.mark.also_emulate("sm89")
def test_scales_run_ahead_too(run_cuda):
    a, b = small_integers((150, 1024), ml_dtypes.float8_e4m3fn), small_integers((64, 1024), ml_dtypes.float8_e4m3fn)
    a_scales, b_scales = small_integers((150, 8), np.float32), small_integers((1, 8), np.float32)
    with guarded((150, 64), np.float32) as c:
        run_cuda(block_scaled, (3,), a, b, a_scales, b_scales, c)
    assert_array_equal(c, exact_product(a.astype(float) * (a_scales * b_scales).repeat(128, 1), b.T))
    loads = {path for path in paths(block_scaled, (a, b, a_scales, b_scales, c)) if path.startswith("load")}
    assert loads == {"load: pipelined, TMA", "load: pipelined, cp.async"}


@ct.kernel
def microscaled(a, a_scales, b, b_scales, c, rows: ct.Constant[int]):
    acc = ct.zeros((rows, 64), f32)
    for k in range(ct.cdiv(a.shape[1], 64)):
        x, x_scales = ct.load(a, (0, k), (rows, 64)), ct.load(a_scales, (0, k), (rows, 2))
        y, y_scales = ct.load(b, (0, k), (64, 64)), ct.load(b_scales, (0, k), (64, 2))
        acc = ct.mma_scaled(x, x_scales, y.T, y_scales.T, acc)
    ct.store(c, (0, 0), acc)


@pytest.mark.parametrize("rows", [16, 64])
def test_scaled_operands_reach_wgmma_in_wide_stores(run_cuda, rows):
    a, b = (small_integers((count, 256), ml_dtypes.float8_e4m3fn, 1) for count in (rows, 64))
    scales = [(2.0 ** small_integers((count, 8), float)).astype(ml_dtypes.float8_e8m0fnu) for count in (rows, 64)]
    args = a, scales[0], b, scales[1], np.zeros((rows, 64), np.float32), rows
    run_cuda(microscaled, (1,), *args)
    x, y = (each.astype(float) * by.astype(float).repeat(32, 1) for each, by in zip((a, b), scales, strict=True))
    assert_array_equal(args[4], x @ y.T)
    assert "product: wgmma" in paths(microscaled, args)
    assert not any("STS.U16" in line for line in machine_code(microscaled, args))


@ct.kernel
def with_row_sums(a, b, c):
    acc, sums = ct.zeros((64, 64), f32), ct.zeros((64, 1), f32)
    for k in range(ct.cdiv(a.shape[1], 32)):
        x = ct.load(a, (ct.bid(0), k), (64, 32))
        acc, sums = ct.mma(x, ct.load(b, (k, 0), (32, 64)), acc), sums + ct.sum(x.astype(f32), 1, keepdims=True)
    ct.store(c, (ct.bid(0), 0), acc + sums)


@pytest.mark.also_emulate("sm80")
def test_a_tile_for_a_product_and_a_sum_is_loaded_once(run_cuda):
    (a, b), c = matrices(200, 64, 32 * 9), np.zeros((200, 64), np.float32)
    run_cuda(with_row_sums, (4,), a, b, c)
    assert_array_equal(c, exact_product(a, b) + a.astype(float).sum(1, keepdims=True))
    assert "ld.global" not in with_row_sums.inspect((a, b, c), arch="sm_90").ptx


@ct.kernel
def segments(a, b, starts, c):
    """Each block multiplies its own range of rows, in one of several heads."""
    start, stop, head = ct.gather(starts, ct.bid(0)), ct.gather(starts, ct.bid(0) + 1), ct.bid(1)
    rows, results = a.slice(0, start, stop), c.slice(0, start, stop)
    for i in range(ct.cdiv(stop - start, 64) + 1):
        acc = ct.zeros((64, 64), f32)
        for k in range(2):
            x = ct.load(rows, (i, head, k), (64, 1, 32), padding_mode=ZERO).reshape((64, 32))
            acc = ct.mma(x, ct.load(b, (k, 0), (32, 64)), acc)
        ct.store(results, (i, head, 0), (acc + ct.sum(acc, 0, keepdims=True)).reshape((64, 1, 64)))


def test_tma_reaches_slices_and_stops_at_their_ends(run_cuda):
    starts = np.int32([0, 3, 3, 67, 200, 201])
    a, b = small_integers((210, 2, 64), np.float16), small_integers((64, 64), np.float16)
    c = np.full((210, 2, 64), 77, np.float32)
    expected = c.copy()
    for start, stop in itertools.pairwise(starts):
        for rows in (slice(first, min(first + 64, stop)) for first in range(start, stop, 64)):
            product = exact_product(a[rows], b)
            expected[rows] = product + product.sum(0)
    run_cuda(segments, (5, 3), a, b, starts, c)  # the third head is outside the arrays
    assert_array_equal(c, expected)
    assert {"load: pipelined, TMA", "store: TMA"} <= paths(segments, (a, b, starts, c))


@ct.kernel
def over_tiles(a, b, c, TM: Int, TN: Int, TK: Int):
    columns = ct.cdiv(c.shape[1], TN)
    for tile in range(ct.bid(0), ct.cdiv(c.shape[0], TM) * columns, ct.num_blocks(0)):
        i, j, acc = tile // columns, tile % columns, ct.zeros((TM, TN), f32)
        for k in range(ct.cdiv(a.shape[1], TK)):
            acc = ct.mma(ct.load(a, (i, k), (TM, TK)), ct.load(b, (k, j), (TK, TN)), acc)
        ct.store(c, (i, j), (acc + ct.arange(TM)[:, None] % 5).astype(c.dtype))


@pytest.mark.parametrize(
    ("tile", "hints", "path"),
    [
        ((256, 256, 32), {}, "blocks: each is split over 2 thread blocks"),
        ((128, 64, 32), {"num_ctas": 2}, "blocks: each is split over 2 thread blocks"),
        ((64, 128, 16), {}, "store: beside the next tile's products"),
        ((128, 128, 256), {}, "product: in 4 chunks along K"),
        ((16, 128, 32), {}, "product: operands swapped"),
    ],
    ids=str,
)
def test_tiles_of_awkward_sizes(run_cuda, tile, hints, path):
    m, n = 2 * tile[0] + 9, tile[1] + 16
    (a, b), kernel = matrices(m, n, 2 * tile[2] + 16), over_tiles.replace_hints(**hints)
    with guarded((m, n), np.float16) as c:
        run_cuda(kernel, (2,), a, b, c, *tile)
    assert_array_equal(c, exact_product(a, b) + np.arange(m)[:, None] % tile[0] % 5)
    assert path in paths(kernel, (a, b, c, *tile))


@ct.kernel
def sliding(a, b, c, size: Int, shift_rows: Int, shift_columns: Int):
    for step in range(3):
        window = c.slice(0, step * 16, step * 16 + size) if shift_rows else c
        window = window.slice(1, step * 16, step * 16 + size) if shift_columns else window
        product = ct.mma(ct.load(a, (step, 0), (size, 16)), ct.load(b, (0, 0), (16, size)), ct.zeros((size, size), f32))
        ct.store(window, (0, 0), product)


@pytest.mark.parametrize(
    ("size", "shifts", "path"),
    [
        (128, (1, 0), "store: TMA"),
        (256, (1, 0), "blocks: each is split over 2 thread blocks"),
        (256, (1, 1), "blocks: not split"),
    ],
    ids=str,
)
def test_stores_to_a_sliding_slice_keep_their_order(run_cuda, size, shifts, path):
    (a, b), c = matrices(3 * size, size, 16), np.zeros((size + 32, size + 32), np.float32)
    expected = c.copy()
    for step, product in enumerate(np.split(exact_product(a, b), 3)):
        expected[tuple(slice(16 * step * shift, 16 * step * shift + size) for shift in shifts)] = product
    run_cuda(sliding, (1,), a, b, c, size, *shifts)
    assert_array_equal(c, expected)
    assert path in paths(sliding, (a, b, c, size, *shifts))


def test_two_stores_to_a_sliding_slice_keep_their_order(run_cuda):
    @ct.kernel
    def marked(a, b, c):
        for k in range(3):
            window = c.slice(0, k * 64, k * 64 + 128)
            ct.store(window, (0, 0), ct.full((64, 64), 7, f32))
            ct.store(window, (1, 0), step(a, b, k, ct.zeros((64, 64), f32)))

    (a, b), c = matrices(64, 64, 96), np.zeros((256, 64), np.float32)
    run_cuda(marked, (1,), a, b, c)
    assert_array_equal(c, np.vstack([np.full((192, 64), 7), exact_product(a[:, 64:], b[64:])]))


def test_stores_to_overlapping_windows_keep_their_order(run_cuda):
    @ct.kernel
    def each(a, b, windows):
        for k in range(3):
            ct.store(windows, (k, 0, 0), step(a, b, k, ct.zeros((64, 64), f32))[None])

    (a, b), c = matrices(64, 64, 96), np.zeros((96, 64), np.float32)
    run_cuda(each, (1,), a, b, np.lib.stride_tricks.as_strided(c, (3, 64, 64), (16 * c.strides[0], *c.strides)))
    first, second, third = map(exact_product, np.split(a, 3, axis=1), np.split(b, 3))
    assert_array_equal(c, np.vstack([first[:16], second[:16], third]))


@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (512, 256)], ids=["whole", "large enough to split"])
def test_stores_to_overlapping_foreign_windows_keep_their_order(run_cuda, rows, columns):
    hop = rows // 4

    @ct.kernel
    def each(a, b, c):
        windows = ct.Array.from_foreign(c.foreign_pointer, (2, rows, columns), (hop * columns, columns, 1))
        for k in range(2):
            x, y = ct.load(a, (0, k), (rows, 16)), ct.load(b, (k, 0), (16, columns))
            ct.store(windows, (k, 0, 0), ct.mma(x, y, ct.zeros((rows, columns), f32))[None])

    (a, b), c = matrices(rows, columns, 32), np.zeros((hop + rows, columns), np.float32)
    run_cuda(each, (1,), a, b, c)
    first, second = map(exact_product, np.split(a, 2, axis=1), np.split(b, 2))
    assert_array_equal(c, np.vstack([first[:hop], second]))


@ct.kernel
def added_to_output(a, b, c, order: ct.Constant[str]):
    for i in range(ct.bid(0), ct.cdiv(c.shape[0], 256), ct.num_blocks(0)):
        acc = ct.load(c, (i, 0), (256, 256), order=order)
        for k in range(ct.cdiv(a.shape[1], 32)):
            acc = ct.mma(ct.load(a, (i, k), (256, 32)), ct.load(b, (k, 0), (32, 256)), acc)
        ct.store(c, (i, 0), acc)


@pytest.mark.parametrize(
    ("rows", "order", "path"),
    [(530, "C", "blocks: each is split over 2 thread blocks"), (208, "F", "blocks: not split")],
)
def test_a_large_update_is_split_if_each_half_reads_its_own(run_cuda, rows, order, path):
    (a, b), c = matrices(rows, 208, 80), small_integers((rows, 208), np.float32, seed=2)
    expected = exact_product(a, b) + (c if order == "C" else c.T)
    run_cuda(added_to_output, (2,), a, b, c, order)
    assert_array_equal(c, expected)
    assert path in paths(added_to_output, (a, b, c, order))


def test_a_split_block_reads_the_previous_state_before_it_is_replaced(run_cuda):
    @ct.kernel
    def recurrence(a, b, state, previous):
        x, older = ct.load(state, (0, 0), (256, 256)), ct.load(previous, (0, 0), (256, 256))
        ct.store(previous, (0, 0), x)
        x = ct.mma(ct.load(a, (0, 0), (256, 16)), ct.load(b, (0, 0), (16, 256)), x)
        ct.store(state, (0, 0), x - ct.max(older, 0, keepdims=True))

    a, b = matrices(256, 256, 16)
    state, previous = small_integers((256, 256), np.float32), np.zeros((256, 256), np.float32)
    expected = exact_product(a, b) + state, state.copy()
    run_cuda(recurrence, (1,), a, b, state, previous)
    assert_array_equal((state, previous), expected)


def test_atomics_whose_old_values_are_used_keep_their_order(run_cuda):
    @ct.kernel
    def running(a, b, total, before):
        for k in range(2):
            term = ct.mma(ct.load(a, (k, 0), (512, 16)), ct.load(b, (0, 0), (16, 256)), ct.zeros((512, 256), f32))
            place = (ct.arange(512)[:, None] + 128 * k) % 512, ct.arange(256)[None, :]
            ct.store(before, (k, 0), ct.atomic_add(total, place, term, memory_order=ct.MemoryOrder.RELAXED))

    (a, b), before = matrices(1024, 256, 16), np.zeros((1024, 256), np.float32)
    run_cuda(running, (1,), a, b, np.zeros((512, 256), np.float32), before)
    assert_array_equal(before, np.vstack([np.zeros((512, 256)), np.roll(exact_product(a[:512], b), -128, 0)]))


def test_a_block_whose_halves_meet_is_not_split():
    @ct.kernel
    def total(a, b, c):
        ct.store(c, (0, 0), ct.sum(ct.load(a, (0, 0), (256, 16)) @ ct.load(b, (0, 0), (16, 256)), keepdims=True))

    assert "blocks: not split" in paths(total, (*matrices(256, 256, 16), np.zeros((1, 1), np.float16)))


@ct.kernel
def wide_keys(q, k, v, out):
    query, acc = ct.transpose(ct.load(q, (0, 0), (16, 512))), ct.zeros((512, 16), f32)
    for j in range(ct.cdiv(k.shape[0], 128)):
        scores = ct.mma(ct.load(k, (j, 0), (128, 512)), query, ct.zeros((128, 16), f32))
        acc = ct.mma(ct.transpose(ct.load(v, (j, 0), (128, 512))), scores.astype(v.dtype), acc)
    ct.store(out, (0, 0), ct.transpose(acc))


def test_operands_beyond_shared_memory_are_pipelined_in_chunks(run_cuda):
    q, k, v = (small_integers((rows, 512), np.float16, seed) for seed, rows in enumerate((16, 200, 200)))
    run_cuda(wide_keys, (1,), q, k, v, out := np.zeros((16, 512), np.float32))
    assert_array_equal(out, exact_product(exact_product(q, k.T), v))
    assert "load: not pipelined" not in paths(wide_keys, (q, k, v, out))


@ct.kernel
def deep(a, b, c, depth: Int, shift: Int):
    acc = ct.zeros((128, 128), f32)
    for k in range(ct.cdiv(a.shape[1], depth)):
        x = ct.load(a, (0, k), (128, depth), offset=(0, shift)) if shift else ct.load(a, (0, k), (128, depth))
        acc = ct.mma(x, ct.load(b, (k, 0), (depth, 128)), acc)
    ct.store(c, (0, 0), acc)


@pytest.mark.parametrize(("depth", "shift"), [(576, 0), (512, -24)])
def test_chunks_of_odd_or_shifted_tiles_are_pipelined_too(run_cuda, depth, shift):
    (a, b), c = matrices(128, 128, depth + 80), np.zeros((128, 128), np.float32)
    run_cuda(deep, (1,), a, b, c, depth, shift)
    assert_array_equal(c, exact_product(np.pad(a, ((0, 0), (-shift, 0)))[:, : len(b)], b))
    assert {path for path in paths(deep, (a, b, c, depth, shift)) if "load" in path} == {"load: pipelined, TMA"}


@ct.kernel
def consume(a, b, c, slots_freed, is_masked: ct.Constant[bool]):
    acc = ct.zeros((64, 64), f32)
    for k in range(ct.cdiv(a.shape[1], 64)):
        x, y = ct.load(a, (0, k), (64, 64)), ct.load(b, (k, 0), (64, 64))
        ct.atomic_add(slots_freed, 0, 1, memory_order=ct.MemoryOrder.RELEASE)
        acc = ct.mma(ct.where(ct.arange(64)[:, None] < c.shape[0], x, 0) if is_masked else x, y, acc)
    ct.store(c, (0, 0), acc)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_release_follows_the_pipelined_loads_before_it(is_masked):
    args = *matrices(64, 64, 256), np.zeros((64, 64), np.float32), np.zeros(1, np.int32), is_masked
    code = consume.inspect(args, arch="sm_90").cuda.partition("__global__")[2]
    assert code.count(".acquire()") == 2
    assert code.rfind(".acquire()") < code.index("ptx_red_")


def test_a_large_tile_that_steers_the_loop_is_loaded_by_both_roles(run_cuda):
    @ct.kernel
    def counted(a, b, counts, c):
        ct.store(c, (0, 0), added(a, b, ct.max(ct.load(counts, (0, 0), (64, 64)))))

    (a, b), c = matrices(64, 64, 96), np.zeros((64, 64), np.float32)
    run_cuda(counted, (1,), a, b, small_integers((64, 64), np.int32), c)
    assert_array_equal(c, exact_product(a[:, :64], b[:64]))


def test_a_residual_in_pieces_may_feed_a_product(run_cuda):
    @ct.kernel
    def two_layers(a, b, residual, w, c):
        hidden = added(a, b, 3) + ct.load(residual, (0, 0), (64, 64))
        ct.store(c, (0, 0), ct.mma(hidden.astype(w.dtype), ct.load(w, (0, 0), (64, 64)), ct.zeros((64, 64), f32)))

    (a, b), residual, w = matrices(64, 64, 96), small_integers((64, 64), np.float32), matrices(64, 64, 64)[1]
    run_cuda(two_layers, (1,), a, b, residual, w, c := np.zeros((64, 64), np.float32))
    assert_array_equal(c, exact_product(exact_product(a, b) + residual, w))
    assert "load: pipelined, TMA, in the stages of an operand" in paths(two_layers, (a, b, residual, w, c))


def test_a_product_does_not_start_ahead_of_a_residual_in_pieces(run_cuda):
    @ct.kernel
    def gated(a, b, scales, w, c):
        first = ct.load(w, (0, 0), (64, 64))
        scaled = ct.mma(first, first, added(a, b, 3)) * ct.load(scales, (0, 0), (64, 64))
        second = ct.load(w, (1, 0), (64, 64))
        ct.store(c, (0, 0), scaled * ct.mma(second, second, ct.zeros((64, 64), f32)))

    (a, b), scales, w = matrices(64, 64, 96), small_integers((64, 64), np.float32), matrices(128, 64, 64)[0]
    with planned(gated, stages=2) as kernel:
        run_cuda(kernel, (1,), a, b, scales, w, c := np.zeros((64, 64), np.float32))
    first, second = (exact_product(half, half) for half in np.split(w, 2))
    assert_array_equal(c, (exact_product(a, b) + first) * scales * second)
