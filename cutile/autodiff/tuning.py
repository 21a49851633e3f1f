"""Chooses the configuration in which the derivative of an autotuned kernel runs.

It is seldom the forward kernel's best: a backward pass holds more in registers, and sums along other axes.
"""

from __future__ import annotations

import logging
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from cutile.autodiff.launches import Recorder
from cutile.base.dtypes import DType, recognize_dtype
from cutile.portable.call import Output, extents_of
from cutile.runtime.adapters import ArrayView
from cutile.runtime.native import warm
from cutile.tune import benches, contest
from cutile.tune.candidates import each_that_compiles

_RUNS = 3
_SMALL_AND_POSITIVE = 0x3C
"""A byte that, repeated, is a finite positive number in every float dtype."""

_log = logging.getLogger("cutile")

Derivation = Callable[[Callable[[Any], Any], Recorder], object]
"""Makes a derivative's launches with the recorder, on the arrays that the function gives in place of the real ones."""


def fastest(name: str, derivations: Sequence[Derivation], gpu: int | None) -> int:
    """Times each on made-up arrays: floats are small, and all else is zero, since it may be an index."""

    def timed(derivation: Derivation) -> float:
        with contest.one_at_a_time, benches.bench_for(gpu, None) as bench:
            return _time_us(derivation, bench)

    times_us = dict(each_that_compiles(timed, derivations))
    _log.info("Tuned the derivative of kernel '%s'. Microseconds by configuration: %s", name, times_us)
    return min(times_us, key=times_us.__getitem__)


def _time_us(derivation: Derivation, bench: benches.Bench) -> float:
    def allocate(output: Output) -> ArrayView:
        dtype, shape = recognize_dtype(output.dtype), extents_of(output)
        assert isinstance(dtype, DType)
        address = bench.allocate(size_bytes := math.prod(shape) * dtype.size_bytes)
        bench.fill(address, _SMALL_AND_POSITIVE * (dtype.is_float or dtype.is_complex), size_bytes)
        return ArrayView(address, shape, None, dtype, bench.device)

    def launch_all(stream: object) -> None:
        for grid, kernel, args in recorder.launches:
            warm.launch(stream, grid, kernel, args)

    derivation(lambda array: allocate(Output.like(array)), recorder := Recorder(allocate))
    launch_all(bench.stream)  # which compiles them
    return statistics.median(bench.time_us(lambda stream: lambda: launch_all(stream), _RUNS))
