"""What is known of integer, boolean and pointer values: how they change along each flat bit, and their divisors.

That is enough to prove that a gather over `start + arange(n)` reads aligned runs under one mask.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from cutile.analysis.flat_bits import Bits, bits_of, numbering, source_bits
from cutile.analysis.ranges import Ranges, has_range
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Fn, Kernel, Op, Value, View, ops

_ANY_DIVISOR = 1 << 30


class Fact(NamedTuple):
    """Setting flat bit `b` adds `steps[b]` to an element, for the bits that are listed.

    `divisor` is a power of two that divides every element in which all the listed bits are clear.
    """

    steps: Mapping[int, int] = MappingProxyType({})
    divisor: int = 1

    def known_along(self, bits: Sequence[int]) -> Fact:
        """Forgets the steps of all other bits."""
        if not self.steps:
            return self
        return Fact({bit: self.steps[bit] for bit in bits}, self.divisor_along(bits))

    def divisor_along(self, bits: Sequence[int]) -> int:
        """Of every element in which these bits are clear."""
        return math.gcd(self.divisor, *[step for bit, step in self.steps.items() if bit not in bits])

    @property
    def common_divisor(self) -> int:
        return math.gcd(self.divisor, *self.steps.values())

    @property
    def constant_bits(self) -> Bits:
        return tuple(bit for bit, step in self.steps.items() if step == 0)

    @property
    def consecutive_bits(self) -> Bits:
        """The bits that add 1, 2, 4 and so on."""
        by_step = {step: bit for bit, step in self.steps.items()}
        bits: list[int] = []
        while 1 << len(bits) in by_step:
            bits.append(by_step[1 << len(bits)])
        return tuple(bits)

    def aligned_run(self, limit: Fact | None = None) -> Bits:
        """The longest consecutive run that starts at a multiple of its length and straddles no multiple of `limit`."""
        bits = self.consecutive_bits
        while bits and not (self._starts_aligned(bits) and (limit is None or limit._is_boundary_for(bits))):
            bits = bits[:-1]
        return bits

    def _starts_aligned(self, run: Bits) -> bool:
        return self.divisor_along(run) >= 1 << len(run)

    def _is_boundary_for(self, run: Bits) -> bool:
        return self.common_divisor >= 1 << len(run) and all(self.steps.get(bit) == 0 for bit in run)

    def plus(self, other: Fact, sign: int = 1) -> Fact:
        bits = [bit for bit in self.steps if bit in other.steps]
        divisor = min(self.divisor_along(bits), other.divisor_along(bits))
        return Fact({bit: self.steps[bit] + sign * other.steps[bit] for bit in bits}, divisor)

    def scaled(self, factor: int) -> Fact:
        return Fact({bit: step * factor for bit, step in self.steps.items()}, _power_of_two_in(self.divisor * factor))

    def times(self, other: Fact) -> Fact:
        return _constant_in_all([self, other], _power_of_two_in(self.common_divisor * other.common_divisor))

    def either(self, other: Fact) -> Fact:
        """What holds of a value that is one of the two as a whole."""
        bits = [bit for bit, step in self.steps.items() if other.steps.get(bit) == step]
        kept = self.known_along(bits)
        return kept.within(min(kept.divisor, other.divisor_along(bits)))

    def within(self, divisor: int) -> Fact:
        return Fact(self.steps, divisor)


def uniform(size: int, divisor: int = 1) -> Fact:
    """The fact of a tile whose elements are all the same."""
    return Fact(dict.fromkeys(bits_of(size - 1), 0), _power_of_two_in(divisor))


class Facts:
    """The `Fact` of every value of a kernel. A pointer's divisor counts bytes."""

    def __init__(self, kernel: Kernel) -> None:
        self.ranges = Ranges(kernel)
        self._known = {p.value: Fact({}, _power_of_two_in(p.divisible_by)) for p in kernel.parameters}
        self._visit(kernel.body)

    def __getitem__(self, value: Value) -> Fact:
        return self._known.get(value) or Fact()

    def learn(self, op: Op) -> None:
        """Takes in an op without blocks that a pass has just built."""
        self.ranges.learn(op)
        self._record(op)

    def product(self, fact: Fact, factor: Value, size: int) -> Fact:
        """The fact of a tile of `size` elements, times a scalar or a tile."""
        if (constant := self.ranges[factor].only) is not None:
            return fact.scaled(constant)
        return fact.times(self[factor] if factor.shape else uniform(size, self[factor].divisor))

    def is_non_negative(self, value: Value) -> bool:
        return has_range(value) and self.ranges[value].low >= 0

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.For | ops.Loop):
                self._visit_loop(op)
            elif isinstance(op, ops.If):
                self._visit(op.then)
                self._visit(op.otherwise)
                for result, first, second in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                    self._known[result] = self[first].either(self[second])
            else:
                self._record(op)

    def _record(self, op: Op) -> None:
        if len(op.results) == 1 and not op.result.dtype.is_float:
            self._known[op.result] = self._derive(op)

    def _visit_loop(self, loop: ops.For | ops.Loop) -> None:
        if isinstance(loop, ops.For):
            self._known[loop.counter] = self[loop.start].plus(self[loop.step])
        assumed, found = None, [self[value] for value in loop.initial]
        while found != assumed:
            assumed = found
            self._known.update(zip(loop.carried, assumed, strict=True))
            self._visit(loop.body)
            found = [fact.either(self[value]) for fact, value in zip(assumed, loop.next_values, strict=True)]
        self._known.update(zip(loop.results, found, strict=True))

    def _derive(self, op: Op) -> Fact:
        size = op.result.type.size
        match op:
            case ops.Constant():
                return uniform(size, int(op.value))
            case ops.Iota():
                return Fact(numbering(bits_of(size - 1)), _ANY_DIVISOR)
            case ops.Assume():
                return Fact({}, max(self[op.source].divisor, _power_of_two_in(op.divisible_by)))
            case ops.OffsetPointer():
                assert op.pointer.dtype.pointee
                offset_bytes = max(self[op.offset].divisor * op.pointer.dtype.pointee.bitwidth // 8, 1)
                return Fact({}, min(self[op.pointer].divisor, offset_bytes))
            case ops.Cast() if op.source.dtype.is_integer and op.result.dtype.is_integer:
                return self._converted(op.source, op.result.dtype.bitwidth)
            case ops.Cast():
                return _constant_in_all([self[op.source]])
            case ops.Bitcast() if op.source.dtype.is_integer and op.source.shape == op.result.shape:
                return self._converted(op.source, op.result.dtype.bitwidth)
            case ops.Bitcast() if op.source.dtype.pointee:
                return self[op.source]
            case ops.Gather(order=MemoryOrder.WEAK) if tiles := [self[x] for x in op.operands() if x.shape]:
                return _constant_in_all(tiles)
            case ops.Elementwise():
                return self._derive_elementwise(op)
        if isinstance(op, View):
            source, origins = self[op.source], source_bits(op)
            steps = {bit: source.steps.get(origins[bit]) if bit in origins else 0 for bit in bits_of(size - 1)}
            return Fact({bit: step for bit, step in steps.items() if step is not None}, source.divisor)
        return Fact()

    def _derive_elementwise(self, op: ops.Elementwise) -> Fact:
        inputs = [self[value] for value in op.inputs]
        left, right, size = inputs[0], inputs[-1], op.result.type.size
        constant = ops.constant_of(op.inputs[-1])
        match op.fn:
            case Fn.ADD | Fn.SUB:
                return left.plus(right, 1 if op.fn is Fn.ADD else -1)
            case Fn.MUL if self.ranges[op.inputs[0]].only is not None:
                return self.product(right, op.inputs[0], size)
            case Fn.MUL:
                return self.product(left, op.inputs[1], size)
            case Fn.SHL if isinstance(constant, int) and 0 <= constant < op.result.dtype.bitwidth:
                return left.scaled(1 << constant)
            case Fn.SHR if isinstance(constant, int) and 0 <= constant < op.result.dtype.bitwidth:
                return _by_multiples(left, uniform(size, 1 << constant))
            case Fn.AND if isinstance(constant, int) and op.result.dtype.is_integer:
                return _masked(left, constant, size)
            case Fn.MIN | Fn.MAX:
                return _constant_in_all(inputs, min(left.common_divisor, right.common_divisor))
            case Fn.SELECT:
                either = inputs[1].either(right)
                return either.known_along([bit for bit in left.constant_bits if bit in either.steps])
            case Fn.FLOORDIV | Fn.MOD if not self.is_non_negative(op.inputs[1]):
                return _constant_in_all(inputs)
            case Fn.MOD:
                return _remainder(left, right)
            case Fn.LT | Fn.GE | Fn.FLOORDIV:
                return _by_multiples(left, right)
            case Fn.GT | Fn.LE if isinstance(constant, int):
                return _by_multiples(left, uniform(size, constant + 1))
            case Fn.GT | Fn.LE:
                return _by_multiples(right, left)
        return _constant_in_all(inputs)

    def _converted(self, source: Value, to_width: int) -> Fact:
        """Steps hold modulo the dtype's range. They hold in a wider one if they are too short to have wrapped.

        Neither does an aligned run wrap, if it lies within half of the range.
        """
        fact, span = self[source], self.ranges[source]
        half = 1 << min(source.dtype.bitwidth, to_width) - 1
        short = [bit for bit, step in fact.steps.items() if span.high - span.low + abs(step) < 2 * half]
        kept = fact.known_along([*fact.constant_bits, *short, *fact.aligned_run()[: half.bit_length() - 1]])
        return kept.within(min(kept.divisor, half))


def _by_multiples(x: Fact, unit: Fact) -> Fact:
    """The fact of a function, such as `x // unit` or `x < unit`, that changes only at multiples of `unit`."""
    return Fact({**_constant_in_all([x, unit]).steps, **dict.fromkeys(x.aligned_run(unit), 0)})


def _remainder(x: Fact, unit: Fact) -> Fact:
    run = x.aligned_run(unit)
    divisor = min(x.divisor_along(run), unit.common_divisor)
    return Fact({**_constant_in_all([x, unit]).steps, **numbering(run)}, divisor)


def _masked(x: Fact, mask: int, size: int) -> Fact:
    """The fact of `x & mask`, which keeps or drops the low bits of `x` together."""
    if mask & 1:
        return _remainder(x, uniform(size, mask + 1))
    return _by_multiples(x, uniform(size, mask)).within(_power_of_two_in(mask))


def _constant_in_all(facts: Sequence[Fact], divisor: int = 1) -> Fact:
    return Fact({bit: 0 for bit in facts[0].steps if all(fact.steps.get(bit) == 0 for fact in facts)}, divisor)


def _power_of_two_in(number: int) -> int:
    return math.gcd(number, _ANY_DIVISOR)
