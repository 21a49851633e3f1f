"""How the runner times calls. Figures compare only within one run."""

import statistics
import time

import torch

_REPEATS = 3  # in a round
_FLUSH_BYTES = 512 << 20  # far more than the L2 cache: the host must launch the call before the flush ends
_CONTENDER = 1.25  # a configuration this much slower than another of its implementation is timed only once


def in_alternation(calls, device, rounds):
    """The median microseconds of each call of a dict, whose keys are (implementation, label).

    Taking turns cancels the drift of the GPU's clock. Three rounds that agree within 2% are enough.
    """
    flush = torch.zeros(_FLUSH_BYTES // 4, device=device) if device == "cuda" else None
    timings = {key: [] for key in calls}
    for done in range(1, rounds + 1):
        for key, call in calls.items():
            timings[key].append(_host_us(call) if flush is None else _device_us(call, flush))
        least = {key: min(each) for key, each in timings.items()}
        calls = {
            key: call
            for key, call in calls.items()
            if all(least[key] <= _CONTENDER * us for other, us in least.items() if other[0] == key[0])
        }
        if done >= 3 and all(max(timings[key]) < 1.02 * least[key] for key in calls):
            break
    return {key: statistics.median(each) for key, each in timings.items()}


def _device_us(call, flush):
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_REPEATS)]
    for start, end in events:
        flush.sum()  # leaves the L2 cache full of lines that need no writing back
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    samples_ms = [start.elapsed_time(end) for start, end in events]
    time.sleep(sum(samples_ms) / 1e3)  # without a rest, large products reach the power limit and lose a tenth
    return 1e3 * statistics.median(samples_ms)


def _host_us(call):
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)
