"""The small case of each fault that generated programs have found."""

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
