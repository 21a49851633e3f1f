"""Short chains of integer extrema, clamps, sums and casts, which mostly end by asking which operand won.

A GPU has one instruction for several of these at once, and an assembler may match its operands wrongly:

    v3 = ct.load(x_int32, ct.bid(0) + 3, 2048)
    v3_1 = ct.minimum(v3, ct.load(y_int32, ct.bid(0) + 3, 2048))
    v3_2 = ct.maximum(v3_1, 0)
    v3_3 = ct.where(v3_2 == v3, v3_2, 7)
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random

import numpy as np

from cutile.conformance.case import Case, call
from cutile.conformance.properties.chains import CHAINS_PER_KERNEL, Chain, ChainKernel, select_an_operand
from cutile.conformance.target import Target
from cutile.testing import values

_COMPARISONS = ("==", "==", "==", "!=", "<", "<=", ">", ">=")
_NEGATIONS = ("(-{0})", "(0 - {0})", "({0} * -1)", "({0} * -2)", "(~{0} + 1)", "({0} - {0} * 2)", "(5 - ({0} + 5))")
_CONSTANTS = (0, 0, 0, 1, -1, 5, 7, -8, 127, -128, 255, 32767, 65535)


class _Chain(Chain):
    def __init__(self, kernel: ChainKernel, number: int) -> None:
        super().__init__(kernel, number)
        self.assign(self.load("x", dtype := self.any_integer()), dtype)
        self.used = [self.value]  # the operands so far, in the present dtype

    def any_integer(self) -> str:
        return self.pick(self.kernel.target.having(("int32",) * 5 + ("int16",) * 2 + values.INTEGERS))

    def constant(self) -> str:
        limits = np.iinfo(self.dtype)
        return str(self.pick([constant for constant in _CONSTANTS if limits.min <= constant <= limits.max]))

    def operand(self) -> str:
        tile = self.other_tile(self.pick("yz"))
        if self.dtype in values.SIGNED and self.chance(0.2):
            tile = self.pick(_NEGATIONS).format(self.pick((tile, self.value)))
        self.used += self.value, self.constant() if self.chance(0.4) else tile
        return self.used[-1]

    def comparison(self, operand: str) -> str:
        return f" {self.pick(_COMPARISONS)} ".join(self.in_either_order(self.value, operand))


def _extreme(chain: _Chain) -> None:
    chain.assign(call(chain.pick(("ct.minimum", "ct.maximum")), *chain.in_either_order(chain.value, chain.operand())))


def _extreme_of_three(chain: _Chain) -> None:
    function = chain.pick(("ct.minimum", "ct.maximum"))
    for _ in range(2):
        chain.assign(call(function, *chain.in_either_order(chain.value, chain.operand())))


def _clamp(chain: _Chain) -> None:
    """From below by zero, which a GPU has a modifier for."""
    chain.pick((_extreme, select_an_operand))(chain)
    chain.assign(call("ct.maximum", *chain.in_either_order(chain.value, "0")))


def _change_sign(chain: _Chain) -> None:
    forms = ("abs({})", "-{}", "~{}", chain.pick(_NEGATIONS)) if chain.dtype in values.SIGNED else ("~{}",)
    chain.assign(chain.pick(forms).format(chain.value))


def _distance(chain: _Chain) -> None:
    a, b = chain.in_either_order(chain.value, chain.operand())
    chain.assign(call("ct.where", f"{a} - {b} < 0", f"{b} - {a}", f"{a} - {b}"))


def _arithmetic(chain: _Chain) -> None:
    chain.assign(f" {chain.pick('+++---*&|^')} ".join(chain.in_either_order(chain.value, chain.operand())))


def _shift(chain: _Chain) -> None:
    chain.assign(f"{chain.value} {chain.pick(('<<', '>>'))} {chain.pick((1, 4, np.iinfo(chain.dtype).bits - 1))}")


def _cast(chain: _Chain) -> None:
    chain.assign(f"{chain.value}.astype(ct.{(dtype := chain.any_integer())})", dtype)
    chain.used = [f"{each}.astype(ct.{dtype})" for each in chain.used if not each.lstrip("-").isdigit()]


def _ask(chain: _Chain) -> None:
    v, operand = chain.value, chain.pick(chain.used)
    test = chain.pick(
        [chain.comparison(operand)] * 6 + [f"({v} - {operand}).astype(ct.bool_)", f"{v} ^ {operand} == 0"]
    )
    chain.assign(call("ct.where", test, *chain.in_either_order(chain.pick((v, f"~{v}")), chain.constant())))


def _loop(chain: _Chain) -> None:
    """The end of its body meets the start only once a compiler unrolls it."""
    chain.assign(chain.value)
    chain.operand()  # one more to ask about
    carried, lines, outside = chain.value, chain.kernel.lines, (chain.earlier.copy(), chain.used.copy())
    first = len(lines)
    for move in chain.pick(((_ask, _clamp), (_extreme_of_three, _change_sign))):
        move(chain)
    body = (*lines[first:], f"{carried} = {chain.value}")
    lines[first:] = "for _ in range(ct.num_blocks(0) + 4):", *(f"    {line}" for line in body)
    chain.value, (chain.earlier, chain.used) = carried, outside


_MOVES: dict[Callable[[_Chain], None], int] = {
    _extreme: 4,
    _extreme_of_three: 2,
    _clamp: 4,
    _arithmetic: 4,
    _change_sign: 3,
    select_an_operand: 2,
    _cast: 2,
    _shift: 1,
    _distance: 1,
    _loop: 1,
}


def chains(random: Random, target: Target) -> Case:
    kernel = ChainKernel(random, target)
    for number in range(CHAINS_PER_KERNEL):
        chain = _Chain(kernel, number)
        for move in random.choices(list(_MOVES), list(_MOVES.values()), k=random.choice((1, 1, 2, 2, 3, 4))):
            move(chain)
        if chain.chance(0.7):
            _ask(chain)
        chain.store()
    return kernel.case()
