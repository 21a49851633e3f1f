"""The one format of a benchmark's case, and helpers for making its data.

A suite is a module with `CASES`, a dict of functions that each make a `Case`. They run with torch's default device set.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

bf16, f16, f32, f64, fp8 = torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e4m3fn

# Of an H100 80GB HBM3. The rates of products are those of the vendor's best GEMM, by the name of the operands' dtype.
SMS, BYTES_PER_US, EMPTY_LAUNCH_US = 132, 2.95e6, 4.5
FLOP_PER_US = {
    **dict.fromkeys(("bfloat16", "float16"), 780e6),
    **dict.fromkeys(("float8_e4m3fn", "int8"), 1380e6),
    **{"tfloat32": 395e6, "float32": 52e6, "float64": 60e6},
}


@dataclass(frozen=True)
class Work:
    """The least that any implementation must do."""

    moved_bytes: int
    flop: float = 0.0
    dtype: str = "bfloat16"

    @property
    def limit_us(self):
        """Every byte crosses the memory bus once, or the products run at the rate of the vendor's best GEMM."""
        return EMPTY_LAUNCH_US + max(self.moved_bytes / BYTES_PER_US, self.flop / FLOP_PER_US[self.dtype])

    @property
    def unit(self):
        return "TFLOP/s" if self.flop else "TB/s"

    def rate(self, us):
        return (self.flop or self.moved_bytes) / us / 1e6


@dataclass
class Case:
    """The same work for each implementation, which gets the best of its configurations.

    A configuration in `tile` is a launch, `(kernel, grid, arguments)`, and one in `triton` or `torch` is a call. A list
    of either runs in turn. The first in `tile` is the best that is known, and the only one in a quick run.
    """

    work: Work
    outputs: Sequence[torch.Tensor]
    expected: Callable[[], torch.Tensor | Sequence[torch.Tensor]]
    tile: Sequence[tuple | list[tuple]]
    triton: Sequence[Callable | list[Callable]] = ()
    torch: Sequence[Callable] = ()  # what they return is checked, in place of `outputs`
    tolerance: float = 1e-2  # of the error's norm, relative to the answer's
    initial: object = None  # of the outputs, if it matters
    hints: Mapping[str, int] = field(default_factory=dict)  # that the kernel is written with
    tileiras_hints: Sequence[Mapping[str, int]] = ()  # further ones to try where NVIDIA's compiler is used
    checks_torch: bool = True
    by_hand: Sequence[tuple | list[tuple]] = ()  # where `tile` is derived: hand-written launches that do the same


def moving(*tensors):
    return Work(sum(tensor.nbytes for tensor in tensors))


def multiplying(multiplications, dtype=bf16, *tensors):
    return Work(moving(*tensors).moved_bytes, 2 * multiplications, str(dtype).removeprefix("torch."))


def randn(*shape, dtype=bf16):
    return torch.randn(shape, dtype=dtype if dtype.itemsize > 1 else f32).to(dtype)


def zeros(*shape, dtype=bf16):
    return torch.zeros(shape, dtype=dtype)


def big(extent, multiple=1):
    """The extent, divided by the runner's `--shrink`."""
    return max(extent // int(os.environ.get("BENCHMARK_SHRINK", "1")) // multiple, 1) * multiple


def compiled(function):
    """`torch.compile`, put off until the first call: a run without torch should not pay for importing it."""
    make = functools.cache(lambda: torch.compile(function, dynamic=False))
    return lambda: make()()
