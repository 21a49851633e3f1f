"""Times a kernel or a function, on the device that holds its arrays."""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cutile.runtime import driver, leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.native import warm
from cutile.tune.autotuned import Autotuned
from cutile.tune.benches import Bench, bench_for, device_name
from cutile.tune.usage import Usage

_BATCH_RUNS = 5
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Timing:
    """What `benchmark` measured. Its `str` is one line."""

    device: str
    samples_us: tuple[float, ...]
    moved_bytes: int
    flop: float | None

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def gb_per_s(self) -> float:
        return self._per_us(self.moved_bytes) / 1e3

    @property
    def tflop_per_s(self) -> float | None:
        return None if self.flop is None else self._per_us(self.flop) / 1e6

    def _per_us(self, amount: float) -> float:
        return amount / self.median_us if self.median_us else math.inf

    def __str__(self) -> str:
        spread = f"{min(self.samples_us):.1f} to {max(self.samples_us):.1f} in {len(self.samples_us)} runs"
        bandwidth = f", {self.gb_per_s:.4g} GB/s" if self.moved_bytes else ""
        rate = "" if self.flop is None else f", {self.tflop_per_s:.4g} TFLOP/s"
        return f"{self.median_us:.1f} µs ({spread}){bandwidth}{rate}, on {self.device}"


def benchmark(
    work: Kernel | Autotuned | Callable[..., object],
    args: Sequence[Any] = (),
    *,
    grid: Any = None,
    moved_bytes: int | None = None,
    flop: float | None = None,
    device: str | None = None,
    stream: object = None,
    seconds: float = 0.25,
    flush_l2: bool = True,
) -> Timing:
    """Times `ct.launch(stream, grid, work, args)` for a kernel, or `work(*args)` for any other function.

    The first run compiles, and is not counted. On a GPU the times come from its events. What `work` writes is not
    restored between runs.

    Args:
        moved_bytes: For the bandwidth. By default, each array that a kernel reads and each that it writes; for a
            function, each array that it takes or returns.
        flop: The operations of one run, for the rate. A matrix product has `2 * m * n * k`.
        device: "cpu", "cuda" or "cuda:1". By default the arrays decide.
        stream: On which `work` runs, if that is not the default stream.
        seconds: It stops after this long or 1000 runs, but makes at least 5.
        flush_l2: Whether to evict the GPU's L2 cache before each run. Without it, a short kernel measures its launch.
    """
    _check_call(work, args, grid)
    for name, value in {"moved_bytes": moved_bytes, "flop": flop, "seconds": seconds}.items():
        if not isinstance(value, numbers.Real | None):
            raise TypeError(f"{name} must be a number, got {value!r}")
        if value is not None and not value >= 0:
            raise ValueError(f"{name} cannot be negative, got {value!r}")
    if isinstance(work, Autotuned):
        grid, work, args = work.choose(stream, grid, args)
    run: Callable[[], Any] = functools.partial(work, *args)
    if isinstance(work, Kernel):
        run = functools.partial(warm.launch, stream, grid, work, args)
    returned = leaves.flatten(run())[0]
    arrays = _arrays_among([*leaves.flatten(list(args))[0], *returned])
    if moved_bytes is None:
        moved_bytes = _traffic_bytes(work, args) if isinstance(work, Kernel) else sum(map(_size_bytes, arrays))
    if isinstance(work, Kernel) and device is None:
        ordinal = work.survey(stream, args)[0]
    else:
        ordinal = _ordinal_of(device or _device_of(arrays))
    with bench_for(ordinal, stream, flush_l2=flush_l2) as bench:
        is_lazy = any(hasattr(each, "block_until_ready") for each in returned)
        batch = functools.partial(_awaited_us if is_lazy else _enqueued_us, bench, run)
        samples_us, deadline = batch(), time.perf_counter() + seconds
        while len(samples_us) < _MOST_RUNS and time.perf_counter() < deadline:
            samples_us += batch()
    return Timing(device_name(ordinal), tuple(samples_us), moved_bytes, flop)


def _check_call(work: object, args: object, grid: object) -> None:
    if not callable(work):
        raise TypeError(f"benchmark takes a kernel or a function, got {work!r}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple or a list, got {type(args).__name__}; write (x,) for one")
    if isinstance(work, Kernel | Autotuned) == (grid is None):
        raise TypeError(
            "A kernel needs a grid: benchmark(kernel, args, grid=...)" if grid is None else "Only a kernel has a grid"
        )


def _enqueued_us(bench: Bench, run: Callable[[], Any]) -> list[float]:
    return bench.time_us(lambda stream: run, _BATCH_RUNS)


def _awaited_us(bench: Bench, run: Callable[[], object]) -> list[float]:
    """JAX works on streams and threads of its own, so the host's clock times it."""
    samples_us = []
    for _ in range(_BATCH_RUNS):
        bench.wait()
        start_ns = time.perf_counter_ns()
        for result in leaves.flatten(run())[0]:
            if hasattr(result, "block_until_ready"):
                result.block_until_ready()
        samples_us.append((time.perf_counter_ns() - start_ns) / 1e3)
    return samples_us


def _arrays_among(values: Iterable[object]) -> list[dict[str, Any]]:
    """The fields of each distinct array."""
    found = []
    for value in {id(value): value for value in values}.values():
        with contextlib.suppress(TypeError, ValueError):  # a function may take anything
            found.append(warm.read_array(value)[0])
    return found


def _size_bytes(fields: dict[str, Any]) -> int:
    extents = (extent for extent, stride in zip(fields["shape"], fields["strides"], strict=True) if stride)
    return int(math.prod(extents) * fields["dtype"].bitwidth // 8)


def _traffic_bytes(kernel: Kernel, args: Sequence[Any]) -> int:
    (parts, constraints), usage = leaves.of_launch(kernel, args), Usage()
    usage.add(kernel.build_ir(constraints), kernel.words_for(args))
    touched = (
        [array for part in parts if part.name in names for array in part.arrays]
        for names in (usage.read, usage.written)
    )
    return sum(_size_bytes(fields) for arrays in touched for fields in _arrays_among(arrays))


def _device_of(arrays: Sequence[dict[str, Any]]) -> str:
    if not arrays and driver.has_gpu():
        raise ValueError('The function takes and returns no array, so say where it works: device="cuda" or "cpu"')
    return str(max((fields["device"] for fields in arrays), default="cpu"))  # any GPU sorts after the CPU


def _ordinal_of(device: str) -> int | None:
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]+))?", str(device))):
        raise ValueError(f'device must be "cpu", "cuda" or like "cuda:1", got {device!r}')
    return None if match[0] == "cpu" else int(match[1] or 0)
