"""The allocation of shared memory, and the placing of barriers."""

import itertools

import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda.cuda_ops import Barrier, ProxyFence, WriteShared
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.memory.allocation import overlap
from cutile.backends.cuda.memory.exchanges import Exchange
from cutile.ir import ops
from tests.backends.cuda.passes.lowering import chosen, lowered, matrices, ops_of
from tests.backends.cuda.yardstick_arguments import PRODUCTS


@pytest.mark.parametrize("name", ["matmul", "gathered", "attention"])
def test_rings_lie_apart_aligned_and_within_the_limit(name):
    best, _ = chosen(*PRODUCTS[name])
    memory = best.memory
    spans = [memory.store_staging, *(span for ring in memory.rings.values() for span in (ring.buffers, ring.mbarriers))]
    assert not any(overlap(*pair) for pair in itertools.combinations(spans, 2))
    assert all(placed.buffers.start % ring.alignment_bytes == 0 for ring, placed in memory.rings.items())
    assert max(span.stop for span in spans) <= memory.size_bytes <= best.plan.shared_bytes


def test_rings_get_the_stages_that_fit():
    assert [ring.stages for ring in lowered(*PRODUCTS["matmul"]).memory.rings.values()] == [4, 4]
    assert [ring.stages for ring in lowered(*PRODUCTS["matmul"], stages=3).memory.rings.values()] == [3, 3]


@ct.kernel
def two_products(a, b, c):
    first = ct.load(a, (0, 0), (64, 64)) @ ct.load(b, (0, 0), (64, 64))
    ct.store(c, (0, 0), first)
    ct.store(c, (1, 0), ct.load(a, (1, 0), (64, 64)) @ ct.load(b, (1, 0), (64, 64)))


def test_buffers_whose_lives_do_not_meet_share_bytes():
    found = lowered(two_products, matrices(3))
    spans = [found.memory.buffers[op.result] for op in ops_of(found.consumers, WriteShared)]
    assert not overlap(spans[0], spans[1])
    assert sorted(spans[:2], key=min) == sorted(spans[2:], key=min)
    assert len(ops_of(found.consumers, ProxyFence)) == 2  # one for both operands


def test_an_exchange_beyond_the_limit_takes_rounds():
    writer, reader = Layout.blocked(4096, 128), Layout.blocked(4096, 128, run_bits=2)
    exchange = Exchange.within(4096, ct.float32, writer, reader)
    assert (len(exchange.rounds), exchange.size_bytes, exchange.is_windowed) == (2, 4096, False)
    assert Exchange.within(4096, ct.float32, writer, None).is_windowed


def barriers_of(kernel):
    role = lowered(kernel, matrices(2, np.float32)).consumers
    return [type(op).__name__ for op in role.kernel.body.walk() if isinstance(op, Barrier | ops.Access)]


def test_a_barrier_separates_accesses_that_other_threads_make():
    @ct.kernel
    def mirror(x, y):
        ct.store(x, (0, 0), ct.ones((64, 64), x.dtype))
        ct.store(y, (0, 0), ct.gather(x, (63 - ct.arange(64)[:, None], ct.arange(64)[None, :])))

    assert barriers_of(mirror) == ["Store", "Barrier", "Gather", "Store"]


def test_no_barrier_separates_accesses_that_one_thread_makes():
    @ct.kernel
    def double(x, y):
        ct.store(x, (0, 0), 2 * ct.load(x, (0, 0), (64, 64)))

    assert barriers_of(double) == ["Load", "Store"]


@pytest.mark.parametrize(("step", "barriers"), [(1024, 0), (1000, 1)])
def test_scatters_need_no_barrier_if_their_tiles_partition_the_array(step, barriers):
    @ct.kernel
    def clear(x, y):
        for start in range(0, x.shape[1], step):
            ct.scatter(x, (ct.bid(0), start + ct.arange(1024)), start)

    assert barriers_of(clear).count("Barrier") == barriers
