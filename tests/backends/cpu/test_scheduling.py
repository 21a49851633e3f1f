"""Blocks that wait for one another. Each kernel needs a later block to run before an earlier one can end."""

import tracemalloc

import numpy as np
import pytest

import cutile as ct


@pytest.fixture(params=["one thread", "three threads", "interpreter", "checked"])
def launch(request, monkeypatch):
    monkeypatch.setenv("CUTILE_NUM_THREADS", "3" if request.param == "three threads" else "1")

    def launch(kernel, blocks, *args):
        kernel = kernel.replace_hints(backend="interpreter") if request.param == "interpreter" else kernel
        with ct.checked_execution(request.param == "checked"):
            ct.launch(None, (blocks,), kernel, args)

    return launch


def zeros(count):
    return np.zeros(count, np.int32)


def read_flag(flags, index):
    return ct.load(flags, index, (), memory_order="ACQUIRE", memory_scope="DEVICE")


def test_a_chain_of_waits_on_later_blocks(launch):
    @ct.kernel
    def suffix_count(ready, totals):
        i, total = ct.bid(0), 1
        if i + 1 < ct.num_blocks(0):
            while read_flag(ready, i + 1) == 0:
                pass
            total += ct.gather(totals, i + 1)
        ct.scatter(totals, i, total)
        ct.store(ready, i, 1, memory_order="RELEASE", memory_scope="DEVICE")

    totals = zeros(200)
    launch(suffix_count, 200, zeros(200), totals)
    assert totals.tolist() == list(range(200, 0, -1))


@pytest.mark.parametrize("bounded", [False, True])
def test_a_barrier_across_the_grid(launch, bounded):
    @ct.kernel
    def mirror(arrived, values, out):
        i, blocks = ct.bid(0), ct.num_blocks(0)
        ct.scatter(values, i, i)
        ct.atomic_add(arrived, 0, 1)
        tries = 0
        while ct.atomic_add(arrived, 0, 0) < blocks and (not bounded or tries < 10**9):
            tries += 1
        ct.scatter(out, i, ct.gather(values, blocks - 1 - i))

    blocks = 6 if bounded else 100
    out = zeros(blocks)
    launch(mirror, blocks, zeros(1), zeros(blocks), out)
    assert out.tolist() == list(range(blocks))[::-1]


def test_two_blocks_take_turns(launch):
    @ct.kernel
    def ping_pong(turn, log):
        for step in range(1 - ct.bid(0), log.shape[0], 2):
            while ct.atomic_cas(turn, 0, step, -1) != step:
                pass
            ct.scatter(log, step, ct.bid(0))
            ct.atomic_xchg(turn, 0, step + 1)

    log = zeros(10)
    launch(ping_pong, 2, zeros(1), log)
    assert log.tolist() == [1, 0] * 5


@ct.kernel
def lock_is_never_released(state):
    while ct.atomic_xchg(state, 0, 1) == 1:
        pass


@ct.kernel
def counts_its_tries(state):
    tries = 0
    while ct.atomic_cas(state, 0, 0, 1) != 0:
        tries += 1
    ct.atomic_max(state, 1, tries)


@ct.kernel
def polls_under_a_lock(state):
    seen = ct.bid(0) == 0
    while not seen:
        while ct.atomic_cas(state, 0, 0, 1) != 0:
            pass
        seen = ct.gather(state, 1) != 0
        ct.atomic_xchg(state, 0, 0)


@pytest.mark.parametrize("kernel", [lock_is_never_released, counts_its_tries, polls_under_a_lock])
def test_a_deadlock_is_reported(launch, kernel):
    with pytest.raises(ct.KernelFault, match=r"Deadlock: every unfinished block \(3 in all\)") as caught:
        launch(kernel, 4, zeros(2))
    assert caught.value.kind == "deadlock" and caught.value.block in [(0, 0, 0), (1, 0, 0)]  # the first that is left
    assert "while " in caught.value.loc.source_line


def test_a_deadlock_does_not_start_the_whole_of_a_huge_grid(launch, monkeypatch):
    monkeypatch.setattr("cutile.backends.host.faults.MAX_WAITING_BLOCKS", 64)
    with pytest.raises(ct.KernelFault, match="64 blocks, more than a GPU runs at once"):
        launch(lock_is_never_released.replace_hints(), 10**7, zeros(1))


def test_a_thread_that_gets_no_block_does_not_hide_a_deadlock(monkeypatch):
    monkeypatch.setattr("cutile.backends.host.faults.MAX_WAITING_BLOCKS", 1)
    monkeypatch.setenv("CUTILE_NUM_THREADS", "3")
    with pytest.raises(ct.KernelFault, match="more than a GPU runs at once"):
        ct.launch(None, 10**7, lock_is_never_released.replace_hints(), (zeros(1),))


def test_a_wait_on_memory_that_the_kernel_never_writes_is_a_deadlock(launch):
    @ct.kernel
    def wait(flag):
        while read_flag(flag, 0) == 0:
            pass

    with pytest.raises(ct.KernelFault, match="Deadlock"):
        launch(wait, 2, zeros(1))


def test_the_memory_of_the_interpreter_does_not_grow_with_the_grid():
    @ct.kernel(backend="interpreter")
    def count_under_a_lock(state):
        while ct.atomic_cas(state, 0, 0, 1) != 0:
            pass
        ct.scatter(state, 1, ct.gather(state, 1) + 1)
        ct.atomic_xchg(state, 0, 0)

    def peak_bytes(blocks):
        state = zeros(2)
        tracemalloc.start()
        with ct.checked_execution(False):
            ct.launch(None, (blocks,), count_under_a_lock, (state,))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert state[1] == blocks
        return peak

    peak_bytes(1)  # compiles
    # The tracer also sees the interpreter's one-off growth, and other threads. A leak would show in every run.
    assert min(peak_bytes(200) for _ in range(3)) < 2 * peak_bytes(20)
