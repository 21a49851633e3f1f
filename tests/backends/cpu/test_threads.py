"""Launches on several of Python's threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cutile as ct


@ct.kernel
def count(state, times):
    for _ in range(times):
        ct.atomic_add(state, 1, 1)


@ct.kernel
def count_under_a_lock(state, times):
    for _ in range(times):
        while ct.atomic_cas(state, 0, 0, 1) != 0:
            pass
        ct.scatter(state, 1, ct.gather(state, 1) + 1)
        ct.atomic_xchg(state, 0, 0)


@pytest.mark.parametrize("kernel", [count, count_under_a_lock])
def test_launches_on_several_threads_lose_no_update(kernel):
    state = np.zeros(2, np.int32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ct.launch(None, 2, kernel, (state, 150)), range(4)))
    assert state[1] == 1200
