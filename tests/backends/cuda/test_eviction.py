"""The last of two passes over a row does not keep its lines in the cache."""

import re

import numpy as np
import pytest

import cutile as ct
from tests.backends.cuda.mapping.transformed import integers


@ct.kernel
def two_passes(x, other, weights, out, reads_again: ct.Constant[bool]):
    row, total = ct.bid(0), ct.zeros((1, 1024), ct.float32)
    for j in range(ct.cdiv(x.shape[1], 1024)):
        total += ct.load(x, (row, j), (1, 1024)) * ct.load(weights, j, 1024)
    for j in range(ct.cdiv(x.shape[1], 1024)):
        tile = ct.load(x if reads_again else other, (row, j), (1, 1024))
        ct.store(out, (row, j), tile * ct.load(weights, j, 1024) + ct.sum(total))


def evicted_lines(kernel, args):
    """The statements of the kernel under which an access has the policy."""
    statement, found = "", set()
    for line in kernel.inspect(args, arch="sm_90").cuda.partition("__global__")[2].splitlines():
        statement = line.strip() if line.strip().startswith("//") else statement
        found.update((kind, statement[3:11]) for kind in re.findall(r"ptx_(ld|st)_global_cs", line))
    return found


@pytest.mark.parametrize("reads_again", [True, False])
def test_only_a_blocks_own_row_is_evicted_and_only_in_its_last_pass(run_cuda, reads_again):
    x, weights, out = integers(3, 3000), integers(3000), integers(3, 3000)
    args = x, x + 1, weights, out, reads_again
    assert evicted_lines(two_passes, args) == ({("ld", "tile = c"), ("st", "ct.store")} if reads_again else set())
    run_cuda(two_passes, 3, *args)
    np.testing.assert_array_equal(out, (x + (not reads_again)) * weights + (x @ weights)[:, None])
