import dataclasses
import itertools
import sys
import threading
import time

import numpy as np
import pytest

import cutile as ct
from cutile.compiler import pipeline
from cutile.tune import Measurement, TuningResult, benches, exhaustive_search, isolation
from tests.frameworks.kernels import accumulate, scale
from tests.runtime.support import floats, output_of


def search(space, x, out, kernel=scale, **options):
    def grid(tile):
        return ct.cdiv(x.shape[0], tile)

    return exhaustive_search(space, None, grid, kernel, lambda tile: (x, out, 2.0, tile), **{"quiet": True} | options)


@pytest.fixture
def clock(monkeypatch):
    """Fill it with an iterator of times for each tile size. The launches are still made."""
    times_us = {}

    def time_us(self, prepare, runs):
        launches = [prepare(None) for _ in range(runs)]
        launches[0]()
        return [next(times_us.setdefault(launch.args[-1][-1], itertools.repeat(1))) for launch in launches]

    monkeypatch.setattr(benches._Cpu, "time_us", time_us)
    return times_us


def test_times_come_from_the_gpus_events(on_gpu, stand_in_driver):
    x, out = floats(64), floats(64)
    stand_in_driver.calls = []
    result = search([8, 2**25, 32], on_gpu(x), on_gpu(out))
    assert [(each.config, round(each.mean_us), each.num_samples) for each in result.successes] == [
        (8, 8, 5),
        (32, 2, 5),
    ]
    assert result.best is result.successes[1]
    ((config, kind, message),) = result.failures
    assert (config, kind, "more than" in message) == (2**25, ct.TileTypeError, True)
    np.testing.assert_array_equal(out, 2 * x)
    names = [name for name, _ in stand_in_driver.calls]
    assert names.count("cuLaunchKernelEx") == names.count("cuMemsetD8Async") == 2 * (3 + 5)
    assert names.count("cuMemAlloc") == names.count("cuMemFree")
    stand_in_driver.calls = []
    search([8], on_gpu(x), on_gpu(out), flush_l2=False)
    assert "cuMemsetD8Async" not in dict(stand_in_driver.calls)


def test_the_cpus_clock_times_the_launch():
    with benches.bench_for(None, None) as bench:
        samples_us = bench.time_us(lambda stream: lambda: time.sleep(0.002), 3)
    assert len(samples_us) == 3 and all(2e3 <= us < 2e6 for us in samples_us)


def test_when_sampling_stops(clock):
    clock.update({2**i: itertools.repeat(100 + i) for i in range(1, 6)})
    clock.update({1: itertools.cycle([10, 150]), 64: itertools.cycle([900, 1100]), 128: itertools.cycle([98, 102])})
    samples = {each.config: each.num_samples for each in search(clock, floats(1), floats(1)).successes}
    assert samples == {2: 5, 4: 5, 8: 5, 16: 5, 32: 5, 1: 1000, 64: 5, 128: 20}


def test_the_margin_is_students(clock):
    clock[8] = iter([0, 0, 0, 1000, 1001, 1002, 1003, 1004])
    best = search([8], floats(8), floats(8)).best
    assert (best.mean_us, best.error_margin_us) == (1002, pytest.approx(2.776 * 2.5**0.5 / 5**0.5, rel=0.005))


def test_args_are_made_for_every_run_and_not_restored(on_gpu):
    total, made = floats(8) * 0, []
    args = on_gpu(total), on_gpu(floats(8))
    exhaustive_search([0], None, lambda _: 1, accumulate, lambda _: made.append(None) or args, quiet=True)
    assert total[1] == 3 + 5 <= len(made)


def test_kernels_and_hints_may_depend_on_the_configuration(clock, monkeypatch):
    seen, compile_tile = [], pipeline.compile_tile
    both_are_compiling = threading.Barrier(2, timeout=20)

    def spy(function, signature, options, *rest):
        seen.append(options.occupancy)
        both_are_compiling.wait()
        return compile_tile(function, signature, options, *rest)

    monkeypatch.setattr(pipeline, "compile_tile", spy)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    result = search([4, 8], floats(8), floats(8), lambda _: scale, hints_fn=lambda tile: {"occupancy": tile})
    assert (sorted(seen), result.failures) == ([4, 8], ())


def test_what_is_recorded_and_what_propagates(clock):
    x = floats(8)
    result = exhaustive_search([8, 0], None, lambda _: 1, scale, lambda tile: (x, x, 1 / tile, tile), quiet=True)
    assert result.failures == ((0, ZeroDivisionError, "division by zero"),)
    with pytest.raises(ZeroDivisionError):
        search([8, 0], x, x)
    with pytest.raises(ValueError, match="occupancy should be"):
        search([8], x, x, hints_fn=lambda _: {"occupancy": 0})
    with pytest.raises(ValueError, match="is empty"):
        search([], x, x)
    with pytest.raises(ValueError, match=r"(?s)No configuration succeeded.*33554432: TileTypeError.*67108864: "):
        search([2**25, 2**26], x, x)
    with pytest.raises(TypeError, match="must be decorated"):
        search([8], x, x, kernel=None)
    with pytest.raises(ValueError, match="must be positive"):
        search([8], x, x, single_run_timeout_sec=0)


def test_the_summary_and_the_progress(clock, capsys, monkeypatch):
    x = floats(8)
    result = search([8], x, x, quiet=False)
    assert capsys.readouterr() == (f"{result}\n", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    search([8], x, x)
    assert capsys.readouterr() == ("", "")
    search([8, 4], x, x, quiet=False)
    assert "Tuning scale: compiling 2 of 2" in capsys.readouterr().err


def test_the_summary_ranks_by_time():
    successes = [Measurement(config=f"c{us}", mean_us=us, num_samples=5, error_margin_us=0) for us in (5, 1, 4, 2, 3)]
    result = TuningResult(best=successes[1], successes=successes, failures=[("bad", KeyError, "why\nmore")])
    last_words = [line.split()[-1] for line in result.summary(top_k=2, bottom_k=1).splitlines()]
    assert last_words == ["failed", "c1", "c2", "more", "c5", "why"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.best = None


@ct.kernel
def misbehave(arrays, wide: ct.ScalarInt64, how: ct.Constant[str]):
    first = ct.load(arrays[1], 0, ())
    ct.assert_(how != "assert" and first == 7 and wide >> 40 == 1, "it went wrong")
    while how == "hang" and first < 8:
        first = first * 0.5
        ct.store(arrays[0], 0, first)


@pytest.mark.parametrize("how", ["hang", "assert"])
def test_a_first_run_in_a_child_process(place, how, monkeypatch):
    setup = "import tests.emulator.driver as d; d._loaded_driver(); "
    monkeypatch.setattr(isolation, "CHILD_CODE", setup + isolation.CHILD_CODE)
    monkeypatch.setattr("cutile.tune.contest.THOROUGH", ct.tune.contest.BRISK)
    x = floats(8)
    arrays = [place(x), place(x[::-1])]
    result = exhaustive_search(
        [how, "well"], None, lambda _: 1, misbehave, lambda how: (arrays, 2**40, how),
        quiet=True, single_run_timeout_sec=1 if how == "hang" else 60,
    )  # fmt: skip
    ((_, kind, message),) = result.failures
    assert result.best.config == "well"
    assert kind is TimeoutError if how == "hang" else "it went wrong" in message


def test_timing_asks_for_nothing_newer_than_the_driver(emulator):
    code = """
        import functools
        from tests.emulator import driver as stand_in

        stand_in.DRIVER_VERSION, find = 12040, stand_in.Driver.cuGetProcAddress

        @functools.wraps(find)
        def refuse_newer(self, name, function, version, flags, status):
            return 1 if version > stand_in.DRIVER_VERSION else find(self, name, function, version, flags, status)

        stand_in.Driver.cuGetProcAddress = refuse_newer
        from cutile.tune.benches import bench_for
        with stand_in.emulated_gpus(), bench_for(0, None) as bench:
            print(len(bench.time_us(lambda stream: lambda: None, 2)))
    """
    assert output_of(code) == "2\n"


def test_results_are_generic_in_their_configuration():
    assert (TuningResult[int].__origin__, Measurement[int].__origin__) == (TuningResult, Measurement)
