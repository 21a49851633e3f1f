"""Kernels that tileiras 13.5 got wrong on an H100, until the back end steered round its faults."""

import numpy as np

import cutile as ct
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
    @ct.kernel
    def kernel(x, own, indices, outs):
        b = ct.bid(0)
        rows = ct.load(indices, (0, b), (1024, 1))
        ct.scatter(own, (b, ct.arange(8)[:, None], ct.arange(16)), ct.load(x, (b, b), (8, 16)))
        doubled = ct.broadcast_to(rows.reshape((512, 1, 2)), (512, 2, 2)).reshape((1, 128, 16))
        ct.store(own, (b, 0, 0), doubled.astype(ct.uint16))
        ct.store(
            outs,
            (b, 0),
            ct.gather(own, (b, 127 - ct.arange(128)[:, None], ct.arange(16))) + ct.min(rows).astype(ct.uint16),
        )

    indices = aligned(np.arange(5120, dtype=np.int32).reshape(1024, 5))
    own, outs = aligned(np.zeros((5, 16, 128), np.uint16)).mT, aligned(np.zeros((640, 16), np.uint16))
    run(kernel, 5, aligned(np.ones((40, 160), np.uint16)), own, indices, outs)
    stored = indices.T.reshape(5, 512, 1, 2).repeat(2, 2).reshape(5, 128, 16)
    np.testing.assert_array_equal(outs.reshape(own.shape), stored[:, ::-1] + np.arange(5)[:, None, None])
