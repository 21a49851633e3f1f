"""The pool of threads, Python's own threads, signals and forks."""

import multiprocessing
import os
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cutile as ct
from cutile.runtime.native import host


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setenv("CUTILE_NUM_THREADS", "3")


@ct.kernel
def count(state, times):
    for _ in range(times):
        ct.atomic_max(state, 0, ct.atomic_add(state, 1, 1))


@ct.kernel
def count_under_a_lock(state, times):
    for _ in range(times):
        while ct.atomic_cas(state, 0, 0, 1) != 0:
            pass
        ct.scatter(state, 1, ct.gather(state, 1) + 1)
        ct.atomic_xchg(state, 0, 0)


@pytest.mark.parametrize("kernel", [count, count_under_a_lock])
@pytest.mark.parametrize("interpreted_threads", [0, 2, 4])
def test_launches_on_several_threads_lose_no_update(kernel, interpreted_threads):
    state, interpreted = np.zeros(2, np.int32), kernel.replace_hints(backend="interpreter")
    launches = [(interpreted, 50)] * interpreted_threads + [(kernel, 50_000)] * (4 - interpreted_threads)
    ct.launch(None, 1, kernel, (state, 0))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda launch: ct.launch(None, 4, launch[0], (state, launch[1])), launches))
    assert state[1] == 4 * sum(times for _, times in launches)


def test_a_launch_may_wait_for_one_on_another_thread():
    @ct.kernel
    def relay(flags, mine, other):
        ct.atomic_xchg(flags, mine, 1)
        while ct.atomic_add(flags, other, 0) == 0:
            pass
        ct.atomic_add(flags, 2, 1)

    flags = np.zeros(3, np.int32)
    ct.launch(None, 0, relay, (flags, 0, 1))
    with ThreadPoolExecutor(2) as pool:
        start = threading.Barrier(2)
        list(pool.map(lambda i: start.wait() < 0 or ct.launch(None, 1, relay, (flags, i, 1 - i)), range(2)))
    assert flags.tolist() == [1, 1, 2]


@ct.kernel
def normalise(x, out):
    weights = ct.exp(ct.load(x, (ct.bid(0), ct.bid(1), ct.bid(2)), (1, 1, 300)))
    ct.store(out, (ct.bid(0), ct.bid(1), ct.bid(2)), weights / ct.sum(weights))


def normalised():
    x = np.random.default_rng(0).standard_normal((37, 11, 1500), np.float32)
    ct.launch(None, (37, 11, 5), normalise, (x, out := np.zeros_like(x)))
    np.testing.assert_allclose(out.reshape(-1, 300).sum(axis=1), 1, rtol=1e-5)
    return out


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    results = set()
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("CUTILE_NUM_THREADS", threads)
        results.add(normalised().tobytes())
    assert len(results) == 1


def test_the_variables_that_size_the_pool(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert host.count_threads() == 3
    monkeypatch.delenv("CUTILE_NUM_THREADS")
    assert host.count_threads() == 5
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert host.count_threads() == len(os.sched_getaffinity(0))
    monkeypatch.setenv("CUTILE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="CUTILE_NUM_THREADS must be a positive integer, got 'many'"):
        normalised()


def test_the_earliest_fault_is_reported_and_all_blocks_before_it_have_run():
    @ct.kernel
    def fill(out):
        ct.assert_(ct.bid(0) < 70_000)
        ct.scatter(out, ct.bid(0), 1)

    for _ in range(5):
        out = np.zeros(100_000, np.int8)
        with pytest.raises(ct.KernelFault) as caught:
            ct.launch(None, len(out), fill, (out,))
        assert caught.value.block == (70_000, 0, 0) and out.sum() == 70_000


@pytest.mark.parametrize("view", [np.s_[:50], np.s_[99::-2], np.s_[:]], ids=["dense", "with gaps", "too large to copy"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_counts_that_nobody_reads_are_all_added(view, dtype):
    @ct.kernel
    def histogram(keys, counts):
        ct.atomic_add(counts, ct.load(keys, ct.bid(0), 256), 3)

    keys, memory = np.random.default_rng(0).integers(-2, 60, 256 * 300, np.int32), np.full(200_000, 7, dtype)
    expected, bins = memory.copy(), len(memory[view])
    np.add.at(expected[view], keys[(keys >= 0) & (keys < bins)], 3)
    ct.launch(None, 300, histogram, (keys, memory[view]))
    np.testing.assert_array_equal(memory, expected)


def test_many_float_additions_keep_the_sign_of_zero_and_flush_subnormals():
    @ct.kernel
    def add(terms, totals):
        ct.atomic_add(totals, ct.arange(4), ct.load(terms, 0, 4))

    totals = np.float32([-0.0, -0.0, -1e-40, 1, -0.0])
    ct.launch(None, 1 << 15, add, (np.float32([-0.0, 0.0, 0.0, np.inf]), totals))
    assert str(totals.tolist()) == "[-0.0, 0.0, 0.0, inf, -0.0]"


def endless_for(x):
    for i in range(2**31 - 1):
        for j in range(2**31 - 1):
            ct.scatter(x, 0, i + j)


def endless_wait(x):
    while ct.atomic_add(x, 0, 2) != 1:
        pass


def endless_grid(x):
    ct.scatter(x, 0, 1)


def long_products(x):
    ct.scatter(x, 0, 1)
    tile = ct.full((2048, 2048), x[0], ct.float64)
    for _ in ct.static_iter(range(6)):
        tile = tile @ tile
    ct.scatter(x, 0, ct.sum(tile < 0))


@pytest.mark.parametrize(
    "function, grid", [(endless_for, 5), (endless_wait, 5), (endless_grid, (2**24 - 1, 65535)), (long_products, 1)]
)
def test_ctrl_c_ends_a_launch_and_the_gil_is_free_meanwhile(function, grid):
    kernel, x = ct.kernel(function), np.zeros(1, np.int32)

    def interrupt():
        while not x[0]:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ct.launch(None, grid, kernel, (x,))
    signal.signal(signal.SIGINT, previous)
    assert x[0]  # a last store would have cleared it
    normalised()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_pool_of_its_own_and_can_compile():
    def in_child():
        assert normalised().tobytes() == expected
        ct.launch(None, 1, ct.kernel(endless_grid), (x := np.zeros(1, np.int64),))
        assert x[0] == 1 and len(os.listdir("/proc/self/task")) >= 3

    expected = normalised().tobytes()
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_memory_does_not_grow_with_the_grid():
    @ct.kernel
    def locked_sum(state, x):
        total = ct.sum(ct.load(x, 0, 4096))
        while ct.atomic_cas(state, 0, 0, 1) != 0:
            pass
        ct.scatter(state, 1, ct.gather(state, 1) + total)
        ct.atomic_xchg(state, 0, 0)

    def pages_touched(blocks):
        state, before = np.zeros(2, np.int32), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        ct.launch(None, blocks, locked_sum, (state, np.ones(4096, np.int32)))
        assert state[1] == 4096 * blocks
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    pages_touched(1)  # compiles
    assert pages_touched(20_000) < 2000  # a block that stayed would keep at least four
