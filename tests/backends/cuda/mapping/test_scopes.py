"""An atomic whose scope is the block stays atomic where that block runs on several thread blocks.

The emulator has no scopes, so these tests also read the instruction.
"""

import re

import numpy as np

import cutile as ct
from tests.backends.cuda.support import exact_product, paths, small_integers

RELAXED, BLOCK = ct.MemoryOrder.RELAXED, ct.MemoryScope.BLOCK


def scopes_of(kernel, args, arch="sm_90"):
    return set(re.findall(r"red\.relaxed\.(\w+)", kernel.inspect(args, arch=arch).cuda))


@ct.kernel
def histograms(x, counts):
    for i in range(x.shape[1] // 256):
        bins = ct.load(x, (ct.bid(0), i), (1, 256))
        ct.atomic_add(counts, (ct.bid(0), bins), 1, memory_order=RELAXED, memory_scope=BLOCK)


def test_a_spread_loop(run_cuda):
    x, counts = small_integers((2, 256 * 40), np.int32) + 2, np.zeros((2, 5), np.int32)
    assert scopes_of(histograms, (x, counts)) == {"gpu"}
    assert scopes_of(histograms, (x, counts), "sm_80") == {"cta"}  # which has no clusters
    run_cuda(histograms, 2, x, counts)
    np.testing.assert_array_equal(counts, [np.bincount(row) for row in x])


@ct.kernel
def antidiagonal_sums(a, b, out):
    product, lanes = ct.load(a, (0, 0), (256, 32)) @ ct.load(b, (0, 0), (32, 256)), ct.arange(256, dtype=ct.int32)
    ct.atomic_add(out, lanes[:, None] + lanes, product.astype(ct.int32), memory_order=RELAXED, memory_scope=BLOCK)


def test_a_split_block(run_cuda):
    a, b, out = small_integers((256, 32), np.float16), small_integers((32, 256), np.float16), np.zeros(511, np.int32)
    assert "blocks: each is split over 2 thread blocks" in paths(antidiagonal_sums, (a, b, out))
    assert scopes_of(antidiagonal_sums, (a, b, out)) == {"gpu"}
    run_cuda(antidiagonal_sums, 1, a, b, out)
    np.testing.assert_array_equal(out, np.bincount(np.add(*np.indices((256, 256))).flat, exact_product(a, b).flat))
