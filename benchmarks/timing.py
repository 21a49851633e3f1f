"""How every GPU benchmark here checks and times a call. Figures compare only within one run."""

import statistics
import time

from triton.testing import do_bench


def seconds(call):
    """The median device time, with the L2 cache flushed before each repeat."""
    time.sleep(0.1)  # every timing starts from the same power state
    return do_bench(call, warmup=10, rep=50, return_mode="median") / 1e3


def in_alternation(calls, rounds=5):
    """The median of `seconds` for each value of a dict. Taking turns cancels the drift of the GPU's clock."""
    timings = [{name: seconds(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(timing[name] for timing in timings) for name in calls}


def relative_error(got, expected):
    """Of two torch tensors, by their norms. It is NaN if either holds one."""
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()
