"""Short chains of selects, sign operations, clamps and casts, over NaN, infinities, signed zeros and subnormals.

An optimiser knows many identities for such chains, such as `x <= 0 ? 0 : x` is `max(x, 0)`, and each is false for some
special value.

    v3 = ct.load(x_float32, ct.bid(0) + 3, 2048)
    v3_1 = v3.astype(ct.bfloat16)
    v3_2 = ct.where(v3_1 <= 0.0, 0.0, v3_1)
    ct.store(out_bfloat16, ct.bid(0) + 3, v3_2)
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random

import numpy as np

from cutile.conformance.case import Case, call
from cutile.conformance.properties.chains import CHAINS_PER_KERNEL, Chain, ChainKernel, select_an_operand
from cutile.conformance.target import Target
from cutile.testing import values

_COMMON_FLOATS = ("float32", "float16", "bfloat16")
_COMPARISONS = ("<", "<=", ">", ">=") * 3 + ("==", "!=")
_INFINITY = "float('inf')"
_EXACT_FACTORS = ("0.0", "-0.0", "1.0", "-1.0", _INFINITY, f"-{_INFINITY}")  # so that fusing changes no result
_CONSTANTS = (*["0.0"] * 10, *_EXACT_FACTORS, "-0.0", "1.0", "6.0", "0.5", "float('nan')")


class _Chain(Chain):
    def __init__(self, kernel: ChainKernel, number: int) -> None:
        super().__init__(kernel, number)
        self.favourite = self.pick(_CONSTANTS)  # identities need the same constant twice
        self.holds_rounded_product = False
        self.assign(self.load("x", dtype := self.any_float()), dtype)

    def any_float(self, but: str = "") -> str:
        dtypes = self.kernel.target.having(_COMMON_FLOATS * 4 + ("float64",))
        return self.pick([dtype for dtype in dtypes if dtype != but])

    def constant(self) -> str:
        return self.favourite if self.chance(0.8) else self.pick(_CONSTANTS)

    def operand(self) -> str:
        return self.constant() if self.chance(0.75) else self.other_tile()

    def comparison(self, operand: str) -> str:
        a, b = self.in_either_order(self.value, operand)
        test = f"{a} {self.pick(_COMPARISONS)} {b}"
        return f"~({test})" if self.chance(0.1) else test

    def condition(self) -> str:
        """Any test of the value."""
        kind = self.pick(["comparison"] * 5 + ["nan", "two", "magnitude", "truth", "earlier"])
        if kind == "nan":
            return self.pick(("ct.isnan({0})", "~ct.isnan({0})", "{0} != {0}", "{0} == {0}")).format(self.value)
        if kind == "two":
            return f"({self.comparison(self.operand())}) {self.pick('&|^')} ({self.comparison(self.operand())})"
        if kind == "magnitude":
            return f"abs({self.value}) {self.pick(_COMPARISONS)} {self.pick((_INFINITY, self.constant()))}"
        if kind == "truth":
            return f"{self.value}.astype(ct.bool_)"
        if kind == "earlier":
            comparable = [name for name, dtype in self.earlier if dtype not in values.FLOAT8]
            return f"{self.pick(comparable)} {self.pick(_COMPARISONS)} {self.constant()}"
        return self.comparison(self.operand())


def _select(chain: _Chain) -> None:
    """Its other side makes it nearly `abs`, a leaky ReLU, a mask or a removal of NaN."""
    v = chain.value
    other = chain.pick((f"-{v}", f"-{v}", f"abs({v})", f"0.0 - {v}", f"{v} * 0.0", *[None] * 4)) or chain.operand()
    if chain.holds_rounded_product and other == f"0.0 - {v}":
        other = f"-{v}"
    chain.assign(call("ct.where", chain.condition(), *chain.in_either_order(v, other)))


def _change_sign(chain: _Chain) -> None:
    chain.assign(chain.pick(("abs({})", "abs({})", "abs({})", "-{}", "-{}", "-abs({})")).format(chain.value))


def _extreme(chain: _Chain) -> None:
    function = chain.pick(("ct.minimum", "ct.maximum"))
    operands = chain.in_either_order(chain.value, chain.operand())
    chain.assign(call(function, *operands, propagate_nan=chain.chance(0.3) or None))


def _clamp(chain: _Chain) -> None:
    """A GPU has a modifier that saturates to [0, 1], with its own rules for NaN and -0."""
    low, high = chain.pick([("0.0", "1.0")] * 3 + [("-0.0", "1.0"), ("-1.0", "1.0"), ("0.0", "6.0")])
    sides = [("ct.maximum", "<", low), ("ct.minimum", ">", high)]
    by_selects, propagate_nan = chain.chance(0.5), chain.chance(0.3) or None
    for function, beyond, bound in sides[:: chain.pick((1, -1))]:
        v = chain.value
        chain.assign(
            call("ct.where", f"{v} {beyond}{chain.pick(('', '='))} {bound}", bound, v)
            if by_selects
            else call(function, *chain.in_either_order(v, bound), propagate_nan=propagate_nan)
        )


def _cast(chain: _Chain) -> None:
    dtype = chain.any_float(but=chain.dtype)
    chain.assign(f"{chain.value}.astype(ct.{dtype})", dtype)


def _cast_and_back(chain: _Chain) -> None:
    """Through a dtype that has no arithmetic of this kind: an 8-bit float, tfloat32, an integer or bool."""
    through = chain.pick((*chain.kernel.target.having(values.FLOAT8) * 2, "tfloat32", "int32", "int8", "bool_"))
    if through in values.INTEGERS:  # only a value in its range may be cast
        chain.assign(f"ct.minimum(ct.maximum({chain.value}, -128.0), 127.0)")
    chain.assign(f"{chain.value}.astype(ct.{through})", through)
    if through in values.FLOAT8 and chain.chance(0.5):
        chain.store()
    _cast(chain)


def _arithmetic(chain: _Chain) -> None:
    operator = chain.pick("*/" if chain.holds_rounded_product else "++--**/")
    if chain.chance(0.75):
        operand = chain.pick(_EXACT_FACTORS)
    else:
        operand = chain.pick((chain.other_tile(), chain.value))
        chain.holds_rounded_product |= operator == "*"
    chain.assign(f" {operator} ".join(chain.in_either_order(chain.value, operand)))


def _multiply_by_mask(chain: _Chain) -> None:
    chain.assign(" * ".join(chain.in_either_order(chain.value, f"({chain.condition()}).astype(ct.{chain.dtype})")))


def _round(chain: _Chain) -> None:
    chain.assign(call(chain.pick(("ct.floor", "ct.ceil")), chain.value))


def _through_bits(chain: _Chain) -> None:
    """The sign and payload of a computed NaN are open, so only a loaded value's bits may reach a number."""
    width = 8 * np.dtype(chain.dtype).itemsize
    bits, loaded = (f"ct.bitcast({tile}, ct.uint{width})" for tile in (chain.value, chain.load("y", chain.dtype)))
    sign, magnitude = hex(1 << width - 1), hex((1 << width - 1) - 1)
    changed = chain.pick(
        (
            f"{bits} & {magnitude}",
            f"{bits} ^ {sign}",
            f"{bits} | {sign}",
            f"({bits} & {magnitude}) | ({loaded} & {sign})",
            f"{bits} ^ ({loaded} & {sign})",
            f"ct.where({loaded} >= {sign}, {bits}, 0)",
            f"ct.where({chain.condition()}, {bits}, {loaded})",
        )
    )
    chain.assign(f"ct.bitcast({changed}, ct.{chain.dtype})")


_MOVES: dict[Callable[[_Chain], None], int] = {
    select_an_operand: 12,
    _select: 4,
    _change_sign: 5,
    _cast: 4,
    _extreme: 3,
    _arithmetic: 3,
    _clamp: 2,
    _through_bits: 2,
    _cast_and_back: 1,
    _multiply_by_mask: 1,
    _round: 1,
}


def chains(random: Random, target: Target) -> Case:
    kernel = ChainKernel(random, target)
    for number in range(CHAINS_PER_KERNEL):
        chain = _Chain(kernel, number)
        if starts_with_cast := chain.chance(0.5):  # neighbours meet in the halves of a packed conversion
            _cast(chain)
        length = random.choice((1, 1, 1, 2, 3) if starts_with_cast else (1, 2, 2, 2, 3, 4))
        for move in random.choices(list(_MOVES), list(_MOVES.values()), k=length):
            move(chain)
        chain.store()
    return kernel.case()
