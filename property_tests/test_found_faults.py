"""The small case of each fault that generated programs have found, and the faults that are planted for them."""

import numpy as np

import cutile as ct


def test_a_product_that_is_split_to_fit_in_shared_memory_reuses_it(run):
    @ct.kernel
    def product(x, y, out):
        factors = ct.load(x, (0, 0), (128, 512)), ct.load(y, (0, 0), (512, 128))
        ct.store(out, (0, 0), ct.mma(*factors, ct.zeros((128, 128), ct.float32)))

    x = np.random.default_rng(0).integers(-3, 4, (128, 512)).astype(np.float16)
    out = np.zeros((128, 128), np.float32)
    run(product, (1,), x, x.T.copy(), out)
    np.testing.assert_array_equal(out, x.astype(np.float32) @ x.T.astype(np.float32))


def test_chained_products_compile_when_each_thread_has_few_registers():
    @ct.kernel
    def chained(x, y, z, out, count):
        total = ct.zeros((256, 128), ct.int32)
        for i in range(count):
            factors = ct.load(x, (0, 0), (256, 256)), ct.load(y, (0, 0), (256, 256), allow_tma=False)
            scores = ct.mma(*factors, ct.zeros((256, 256), ct.int32))
            scores -= ct.max(scores, 0, keepdims=True)  # along both axes, so that the block cannot be split
            total += ct.min(scores, -1, keepdims=True)
            for j in ct.static_iter(range(2)):
                total = ct.mma((scores % 5).astype(ct.uint8), ct.load(z, (i, j), (256, 128)), total)
        ct.store(out, (0, 0), total)

    x = np.zeros((256, 256), np.uint8)
    assert "too few registers for wgmma" in str(chained.inspect((x, x, x, x.astype(np.int32), 2), arch="sm_90"))
