"""What `special_values` and `integer_chains` share: short programs, many to a kernel.

A chain is kept short so that nothing hides its shape from the optimiser, or its error from the judge. Starting a
compiler costs more than a chain does, so a kernel holds `CHAINS_PER_KERNEL` of them. Each has its own part of the
arrays, which leaves an optimiser nothing to share between them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from random import Random

from cutile.conformance.case import Case, call, kernel_source
from cutile.conformance.judges import Elementwise
from cutile.conformance.target import Target
from cutile.conformance.views import View, dense_view

CHAINS_PER_KERNEL = 20

_TILE_SIZES = (32, 64, 64, 128, 512, 1024, 2048, 4096)  # from 1 to 16 elements for a thread
_WANTED_ELEMENTS = 512  # of a chain, so that special values meet one another, as operands and as neighbours
_MOST_BLOCKS = 4  # the model runs one at a time


class ChainKernel:
    def __init__(self, random: Random, target: Target) -> None:
        self.random, self.target = random, target
        self.tile_size = random.choice(_TILE_SIZES)
        self.blocks = min(max(_WANTED_ELEMENTS // self.tile_size, 1), _MOST_BLOCKS)
        self.arguments: dict[str, View] = {}
        self.lines: list[str] = []

    def array(self, role: str, dtype: str) -> str:
        if (name := f"{role}_{dtype}") not in self.arguments:
            shape, seed = (CHAINS_PER_KERNEL * self.blocks * self.tile_size,), self.random.randrange(2**16)
            is_output = role == "out"
            self.arguments[name] = dense_view(
                dtype, shape, range(9, 10) if is_output else "special", seed, writable=is_output
            )
        return name

    def case(self) -> Case:
        return Case(kernel_source(self.arguments, self.lines), (self.blocks,), self.arguments, judge=Elementwise())


class Chain(ABC):
    """One program. Each move assigns a new `value`, which is a function of the last one."""

    def __init__(self, kernel: ChainKernel, number: int) -> None:
        self.kernel, self.number, self.pick = kernel, number, kernel.random.choice
        self.index = f"ct.bid(0) + {number * kernel.blocks}"
        self.earlier: list[tuple[str, str]] = []  # each value so far, and its dtype

    def assign(self, expression: str, dtype: str | None = None) -> None:
        self.value = f"v{self.number}_{len(self.earlier)}" if self.earlier else f"v{self.number}"
        self.dtype: str = dtype or self.dtype
        self.earlier.append((self.value, self.dtype))
        self.kernel.lines.append(f"{self.value} = {expression}")

    def load(self, role: str, dtype: str) -> str:
        return call("ct.load", self.kernel.array(role, dtype), self.index, self.kernel.tile_size)

    def store(self) -> None:
        self.kernel.lines.append(call("ct.store", self.kernel.array("out", self.dtype), self.index, self.value))

    def chance(self, probability: float) -> bool:
        return self.kernel.random.random() < probability

    def in_either_order(self, a: str, b: str) -> tuple[str, str]:
        return (a, b) if self.chance(0.5) else (b, a)

    def other_tile(self, role: str = "y") -> str:
        alike = [name for name, dtype in self.earlier[:-1] if dtype == self.dtype]
        return self.pick(alike) if alike and self.chance(0.5) else self.load(role, self.dtype)

    @abstractmethod
    def operand(self) -> str:
        """A constant or a tile, of the value's dtype."""

    @abstractmethod
    def comparison(self, operand: str) -> str:
        """Of the value with the operand."""


def select_an_operand(chain: Chain) -> None:
    """Chooses between the two things that it compares, as `minimum` and `maximum` nearly do."""
    operand = chain.operand()
    chain.assign(call("ct.where", chain.comparison(operand), *chain.in_either_order(chain.value, operand)))
