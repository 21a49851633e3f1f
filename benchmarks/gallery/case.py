"""What a case of the benchmark holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

SMS = 132  # of an H100


@dataclass
class Case:
    """A configuration is a list of launches: (kernel, grid, arguments) in cutile, and calls in Triton."""

    work: float  # TB moved or TFLOP done
    unit: str
    outputs: Sequence[torch.Tensor]
    cutile: list[list[tuple]]
    triton: list[list[Callable]]
    torch: Callable[[], Sequence[torch.Tensor]]
    tolerance: float = 1e-2
    expected: Sequence[torch.Tensor] | None = None  # by default, what `torch` gives
    initial: torch.Tensor | float = float("nan")  # of the outputs


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype)


def terabytes(*tensors):
    return sum(tensor.nbytes for tensor in tensors) / 1e12, "TB/s"


def teraflops(multiplications):
    return 2 * multiplications / 1e12, "TFLOP/s"
