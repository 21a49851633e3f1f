"""Valid kernels that tileiras 13.5.79 gets wrong on an H100. docs/exporting.md lists them.

The other executors must pass. To see the faults, run one test at a time with `--executors tileir --runxfail` and a time
limit, since some hang or ruin the GPU's context.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from cutile.conformance import Layout, Memory, View
from tests.backends.tileir.support import check_against_model
from tests.runtime.support import aligned


@pytest.fixture(autouse=True)
def _not_on_tileir(run):
    if run.name == "tileir":
        pytest.xfail("a fault of tileiras")


def small_integers(shape, dtype):
    return aligned(np.random.default_rng(0).integers(0, 5, shape).astype(dtype))


def test_a_scan_of_a_product(run):
    @ct.kernel
    def kernel(x, y, out):
        product = ct.mma(ct.load(x, (0, 0), (32, 16)), ct.load(y, (0, 0), (16, 128)), ct.zeros((32, 128), ct.int32))
        ct.store(out, (0, 0), ct.cumsum(product, 1))

    x, y, out = small_integers((32, 16), np.uint8), small_integers((16, 128), np.uint8), small_integers((32, 38), "i4")
    run(kernel, 1, x, y, out)
    assert_array_equal(out, (x.astype(int) @ y).cumsum(1)[:, :38])


def test_a_scan_of_a_broadcast_tile(run):
    def kernel(x, out):
        tile = ct.load(x, (ct.bid(0), 0), (64, 8), padding_mode=ct.PaddingMode.ZERO, order=(1, 0))
        repeated = ct.broadcast_to(tile.reshape((32, 1, 16)), (32, 4, 16)).reshape((32, 64))
        ct.store(out, (ct.bid(0), 0), ct.cumsum(repeated, 1))

    check_against_model(run, kernel, x=("int8", (6, 128)), out=("float32", (128, 64)))


def test_the_bytes_of_an_extracted_tile(run):
    def kernel(x: ct.IndexedWithInt64, out):
        tile = ct.load(x, (ct.bid(0), ct.bid(0), 0), (1, 4, 4), padding_mode=ct.PaddingMode.ZERO)
        ct.store(out, ct.bid(0), ct.pack_to_bytes(ct.extract(tile, (0, 1, 0), (1, 2, 4))))

    check_against_model(run, kernel, x=("int32", (1, 4, 3)), out=("uint64", (4,)))


def test_a_loop_that_passes_a_tile_to_another_variable(run):
    def kernel(x, out):
        previous = latest = ct.zeros((16, 16), ct.int32)
        for _ in range(4):
            tile = ct.load(x, (ct.bid(0), 0, 0), (1, 2, 256), padding_mode=ct.PaddingMode.ZERO)
            sums = ct.sum(tile.reshape((4, 2, 64)), 1).reshape((16, 16)).astype(ct.int32)
            previous, latest = latest, latest * 3 ^ sums
        ct.store(out, (0, ct.bid(0)), previous, order=(1, 0))

    check_against_model(run, kernel, x=("int8", (3, 2, 193)), out=("int32", (48, 16)))


def test_a_gather_that_is_broadcast_over_its_own_array(run):
    def kernel(x):
        rows = ct.minimum((ct.arange(16, dtype=ct.int32) - 6) % 32, 3).reshape((1, 16, 1))
        planes, column = ct.arange(2, dtype=ct.int32), ct.arange(1, dtype=ct.int32)
        tile = ct.gather(x, (ct.bid(0), planes.reshape((2, 1, 1)), rows, column.reshape((1, 1, 1))))
        ct.store(x, (ct.bid(0), 0, 0, 0), ct.broadcast_to(tile.reshape((16, 1, 2)), (16, 8, 2)).reshape((1, 4, 32, 2)))

    check_against_model(run, kernel, x=("bfloat16", (6, 4, 32, 2)))


def test_a_loop_that_reads_back_what_it_stored(run):
    """It fails only at times."""

    def kernel(own, x, y, z, out):
        b, zero = ct.bid(0), ct.PaddingMode.ZERO
        total = ct.zeros((64, 16), ct.int32)
        for i in range(5):
            tile = ct.load(x, (0, i, 0, b), (1, 8, 1, 8), padding_mode=zero)
            repeated = ct.broadcast_to(tile.reshape((32, 1, 2)), (32, 32, 2)).reshape((64, 32))
            stored = (repeated % 5 - 2).astype(ct.int8)
            ct.store(own, (b, 0, 0), stored[None], memory_order="RELEASE", memory_scope="BLOCK")
            read = ct.load(own, (b, 0, 0), (1, 64, 32), padding_mode=zero).reshape((64, 32))
            rows = (ct.arange(32, dtype=ct.int32) // 2).reshape((32, 1))
            scores = ct.mma(read, ct.gather(y, (rows, ct.arange(32, dtype=ct.int32))), ct.zeros((64, 32), ct.int32))
            weights = (scores % 5 - 2).astype(ct.int8)
            values = ct.transpose(ct.load(z, (b, 0, 0), (1, 16, 32), padding_mode=zero).reshape((16, 32)))
            total = ct.mma(weights, values, total)
        _, sums = ct.reduce((total, total), 1, lambda p, q, r, s: (p ^ r, q + s), (0, 0), keepdims=True)
        ct.store(out, (b, 0), sums)

    own = View(Memory("int8", 6256, range(100), seed=0), Layout((2, 64, 32), (3072, 48, 1), 64), writable=True)
    inputs = {"x": ("uint8", (1, 40, 1, 16)), "y": ("int8", (32, 32)), "z": ("int8", (2, 16, 32))}
    check_against_model(run, kernel, own=own, **inputs, out=("int64", (128, 1)))


def test_a_reduction_across_two_ctas(run):
    @ct.kernel(num_ctas=2)
    def kernel(x, out):
        ct.store(out, ct.bid(0), ct.max(ct.load(x, ct.bid(0), 4096).reshape((8, 16, 32)), (1, 0)))

    x, out = small_integers(4096, np.float16), aligned(np.zeros(32, np.float32))
    run(kernel, 1, x, out)
    assert_array_equal(out, x.reshape(128, 32).max(0))


def test_spinning_on_a_load(run):
    """Each warp loads the flag for itself, so on a busy GPU they can leave the loop in different iterations."""

    @ct.kernel(num_worker_warps=8)
    def kernel(flag, data):
        while ct.load(flag, 0, (), memory_order="ACQUIRE", memory_scope="SYS") != ct.bid(0):
            pass
        ct.store(data, 0, ct.gather(data, 1023 - ct.arange(1024)) + 1)
        ct.store(flag, 0, ct.bid(0) + 1, memory_order="RELEASE", memory_scope="SYS")

    data = aligned(np.arange(1024, dtype=np.int32))
    for _ in range(500 if run.name == "tileir" else 1):
        expected = data[::-1] + 5
        run(kernel, 5, aligned(np.zeros(1, np.int32)), data)
        assert_array_equal(data, expected)


def test_a_small_gather_that_is_broadcast(run):
    @ct.kernel
    def kernel(x, rows, out, n):
        chosen = ct.extract(ct.load(rows, 0, 128).reshape((2, 64, 1)), (0, n % 64, 0), (2, 1, 1)).astype(ct.int32)
        corner = ct.gather(x, ((chosen % 8).reshape((2, 1)), ct.arange(2) + ct.bid(2) * 2))
        ct.scatter(out, ct.arange(512), ct.broadcast_to(corner.reshape((4, 1, 1)), (4, 128, 1)).reshape(512))

    x, rows, out = small_integers((6, 2), np.int16), small_integers(128, np.float16), aligned(np.zeros(512))
    run(kernel, 1, x, rows, out, 1)
    assert_array_equal(out, x[rows[[1, 65]].astype(int)].repeat(128))


def test_copies_with_an_occupancy_hint(run):
    @ct.kernel(occupancy=4)
    def kernel(total, narrow, wide, narrow_out, wide_out: ct.IndexedWithInt64):
        b = ct.bid(2)
        ct.scatter(total, ct.arange(32), ct.sum(ct.arange(32)))
        first = ct.load(narrow.slice(1, b % 2 * 2, 130), (b, 0), (1, 128), padding_mode=ct.PaddingMode.ZERO)
        second = ct.load(wide.slice(1, 16, 516), (b, 0), (1, 512), padding_mode=ct.PaddingMode.ZERO)
        ct.store(narrow_out, (0, b), first)
        ct.store(wide_out, (0, b), second, memory_order="RELEASE", memory_scope="BLOCK")

    total, narrow, wide = small_integers(32, "i8"), small_integers((6, 160), "u1"), small_integers((6, 544), "u8")
    narrow_out, wide_out = small_integers((1, 768), "u1"), small_integers((1, 2717), "u8")
    run(kernel, 1, total, narrow, wide, narrow_out, wide_out)
    assert_array_equal(total, 496)
    assert_array_equal(narrow_out[0, :128], narrow[0, :128])
    assert_array_equal(wide_out[0, :500], wide[0, 16:516])


def test_skipped_iterations_across_two_ctas(run):
    @ct.kernel(num_ctas=2)
    def kernel(x, masks, columns, values, bits, own, out, echo, skipped, steps):
        b = ct.bid(0)
        row = ct.load(x, (b, b), (1, 8))
        for i in range(skipped):
            if i < 2:
                continue
            mask = ct.load(masks, (i, 0), (1, 16), order=(1, 0))
            for j in range(0, steps, 2):
                where = ct.load(columns, b, 16).reshape((1, 16)) % 18 - 1
                ct.atomic_or(bits, (0, where), mask, memory_order="RELAXED")
                ct.store(own.slice(0, b * 8, (b + 1) * 8), 0, ct.load(values, j, 8))
                pair = ct.load(own.slice(0, b * 8, (b + 1) * 8), j, 2)
                ct.store(out, (b, j), row, order=(1, 0))
                ct.store(echo, b, pair, latency=9)

    inputs = [small_integers(*each) for each in (((2, 16), "u8"), ((16, 2), "i8"), (32, "i4"), (16, "u1"))]
    outputs = [aligned(np.zeros(*each)) for each in (((1, 16), "i8"), (16, "u1"), ((32, 2), "f4"), (4, "u1"))]
    run(kernel, 1, *inputs, *outputs, 2, 2)
    assert not any(output.any() for output in outputs)
