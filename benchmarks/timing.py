"""How every GPU benchmark here checks and times a call. Figures compare only within one run."""

import statistics
import time

from triton.testing import do_bench

ROUNDS = 9


def seconds(call):
    """The median device time, with the L2 cache flushed before each repeat."""
    time.sleep(0.1)  # every timing starts from the same power state
    return do_bench(call, warmup=10, rep=50, return_mode="median") / 1e3


def in_alternation(calls, rounds=ROUNDS):
    """The median of `seconds` for each value of a dict. Taking turns cancels the drift of the GPU's clock.

    Three rounds that agree within 2% are enough. Large products need them all: the GPU's power limit cuts in at a
    moment that varies, and then costs a tenth of the speed.
    """
    timings = {name: [] for name in calls}
    for done in range(1, rounds + 1):
        for name, call in calls.items():
            timings[name].append(seconds(call))
        if done == 3 and all(max(each) < 1.02 * min(each) for each in timings.values()):
            break
    return {name: statistics.median(each) for name, each in timings.items()}


def relative_error(got, expected):
    """Of two torch tensors, by their norms. It is NaN if either holds one."""
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()


def integers_among(args):
    """They hold the tile sizes, and so tell configurations apart."""
    return [arg for arg in args if type(arg) is int]
