"""Kernels that tileiras 13.5 got wrong on an H100, until the back end steered round its faults."""

import numpy as np

import cutile as ct
from tests.backends.tileir.support import check_against_model
from tests.runtime.support import aligned


def test_an_array_whose_first_axis_is_contiguous(run):
    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, (0, 0, 0, 0), (16, 8, 1, 16), padding_mode=ct.PaddingMode.ZERO)
        doubled = ct.broadcast_to(tile.reshape((32, 1, 64)), (32, 2, 64)).reshape((64, 64))
        ct.store(out, (0, 0), doubled.astype(ct.int32) % 5, order=(1, 0))

    x = aligned(np.random.default_rng(0).integers(0, 100, (5, 16, 40, 17), np.uint64))[..., :16].transpose(3, 2, 0, 1)
    out = aligned(np.zeros((320, 48), np.float16))
    run(kernel, 1, x, out)
    expected = x[:, :8, :1].reshape(32, 1, 64).repeat(2, 1).reshape(64, 64) % 5
    np.testing.assert_array_equal(out[:64], expected.T[:, :48])


def test_a_scan_of_a_permuted_array_with_short_rows(run):
    @ct.kernel(num_worker_warps=8)
    def kernel(x, y, out):
        factors = ct.load(x, (0, 0, 0), (16, 4, 128), order=(1, 2, 0)).astype(ct.int32) | 1
        terms = ct.load(y, (0, 0, 0), (16, 4, 128))
        products, _ = ct.scan((factors, terms), 0, lambda p, q, r, s: (p * r, q * r + s), (1, 0))
        ct.store(out, (0, 0, 0), products, memory_order="RELEASE", memory_scope="DEVICE")

    x = aligned(np.random.default_rng(0).integers(-3, 4, (128, 16, 4)).astype(np.float32))
    y, out = (aligned(np.ones((16, 4, 128), np.int32)) for _ in range(2))
    run(kernel, 1, x, y, out)
    np.testing.assert_array_equal(out, np.cumprod(x.transpose(1, 2, 0).astype(np.int32) | 1, 0, np.int32))


def test_padding_of_a_permuted_array_with_one_element(run):
    @ct.kernel
    def kernel(x, out):
        b = ct.bid(0)
        ct.store(out, 0, ct.load(x, (0, b, b), (1, 1, 2), padding_mode=ct.PaddingMode.ZERO, order=(1, 2, 0)).reshape(2))

    out = aligned(np.ones(2, np.int64))
    run(kernel, 1, aligned(np.full((1, 1, 1), 7, np.int64)), out)
    assert out.tolist() == [7, 0]


def test_a_gather_sees_the_store_before_it(run):
    def kernel(own, shifts, x, out, largest, seen):
        b, zero = ct.bid(0), ct.PaddingMode.ZERO
        pair = ct.load(shifts, (0, b, b, 0), (1, 2, 1, 1), padding_mode=zero)
        shift = ct.extract(pair.reshape((1, 2, 1)), (0, 0, 0), (1, 1, 1)).reshape(()).astype(ct.int32)
        part = own.slice(0, b * 32, (b + 1) * 32)
        shifted = ct.gather(part, (ct.arange(16, dtype=ct.int32) + shift % 19 - 3).astype(ct.uint16))
        before = ct.load(part, 0, 16, padding_mode=zero)
        ct.store(part, b % 4, ct.load(x, b, 8, padding_mode=zero))
        top = ct.max(before, 0, keepdims=True)
        after = ct.gather(part, before.astype(ct.int32) % 8)
        ct.store(out, b, shifted)
        ct.store(largest, b, top)
        ct.store(seen, b, after)

    lengths = {"x": 40, "out": 80, "largest": 80, "seen": 40}
    vectors = {name: ("float32", (length,)) for name, length in lengths.items()}
    check_against_model(run, kernel, own=("float32", (160,)), shifts=("float64", (1, 10, 5, 1)), **vectors)
