"""Scalar and vector values, with Python's operators. Integers count as signed unless a name says otherwise.

A value of width 1 is a scalar, and stands for the same element in every lane when it meets a vector. An integer
vector whose lanes differ by known amounts is kept as a *ramp*: its first lane and those amounts. Sums and multiples of
ramps are ramps, which is how an access learns that its elements are neighbours in memory.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cutile.backends.cpu.llvm.function import Function

Number: TypeAlias = bool | int | float
Operand: TypeAlias = "Lanes | Number"

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_MAX_ALIGNMENT = 1 << 30


def bits_in(kind: str) -> int:
    return 64 if kind == "ptr" else _FLOAT_BITS.get(kind) or int(kind[1:])


def type_name(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


@dataclass(eq=False, slots=True)
class Lanes:
    function: Function
    kind: str  # LLVM's name for the elements' type
    width: int
    name: str = ""  # empty for a ramp
    known: Number | None = None  # of a constant scalar
    first: Lanes | None = None  # of a ramp
    rises: tuple[int, ...] = ()  # of a ramp: each lane less the first
    is_index: bool = False  # whether this ramp is a position in a tile, and so does not wrap round
    alignment: int = 1  # of an integer scalar: a power of two that divides it

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOAT_BITS

    @property
    def type(self) -> str:
        return type_name(self.kind, self.width)

    @property
    def text(self) -> str:
        """A ramp's vector is computed anew for each use, since an earlier use need not dominate this one."""
        if self.first is None:
            return self.name
        rises = ", ".join(f"{self.kind} {rise}" for rise in self.rises)
        return self.function.assign(f"add {self.first.spread(self.width).typed}, <{rises}>")

    @property
    def typed(self) -> str:
        return f"{self.type} {self.text}"

    def computed(self, instruction: str, kind: str | None = None, width: int | None = None) -> Lanes:
        """The result of a new instruction, by default of this value's type."""
        return Lanes(self.function, kind or self.kind, width or self.width, self.function.assign(instruction))

    def like(self, operand: Operand) -> Lanes:
        return operand if isinstance(operand, Lanes) else constant(self.function, self.kind, operand)

    def known_multiple_of(self, divisor: int) -> Lanes:
        return dataclasses.replace(self, alignment=math.gcd(divisor, _MAX_ALIGNMENT))

    def spread(self, width: int) -> Lanes:
        if self.width == width:
            return self
        assert self.width == 1
        if self.known is not None:
            return Lanes(self.function, self.kind, width, f"splat ({self.typed})")
        vector = type_name(self.kind, width)
        seed = self.function.assign(f"insertelement {vector} poison, {self.typed}, i64 0")
        shuffle = f"shufflevector {vector} {seed}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.computed(shuffle, width=width)

    def lane(self, number: Lanes | int) -> Lanes:
        if self.width == 1:
            return self
        index = number.typed if isinstance(number, Lanes) else f"i64 {number}"
        return self.computed(f"extractelement {self.typed}, {index}", width=1)

    def pick(self, lanes: Iterable[int], other: Lanes | None = None) -> Lanes:
        """The chosen lanes of this vector and another of its type, whose lanes are numbered on."""
        chosen = list(lanes)
        if self.width == 1 and other is None:
            return self
        if len(chosen) == 1 and other is None:
            return self.lane(chosen[0])
        first, second = (self._as_vector(), other._as_vector() if other else f"{self.type} poison")
        mask = ", ".join(f"i32 {lane}" for lane in chosen)
        return self.computed(f"shufflevector {first}, {second}, <{len(chosen)} x i32> <{mask}>", width=len(chosen))

    def _as_vector(self) -> str:
        if self.width > 1:
            return self.typed
        vector = f"<1 x {self.kind}>"
        return f"{vector} {self.function.assign(f'insertelement {vector} poison, {self.typed}, i64 0')}"

    def any(self) -> Lanes:
        return self if self.width == 1 else self.as_bitset().ne(0)

    def as_bitset(self) -> Lanes:
        """A scalar with one bit for each lane of a mask."""
        return self.computed(f"bitcast {self.typed} to i{self.width}", f"i{self.width}", 1)

    # Conversions

    def converted(self, opcode: str, kind: str) -> Lanes:
        return self.computed(f"{opcode} {self.typed} to {type_name(kind, self.width)}", kind)

    def view(self, kind: str) -> Lanes:
        return self if kind == self.kind else self.converted("bitcast", kind)

    @property
    def bits(self) -> Lanes:
        return self.view(f"i{bits_in(self.kind)}")

    def to(self, kind: str, *, signed: bool = True) -> Lanes:
        """Converts by value. `signed` is about whichever side is an integer; a float must be in its range."""
        if kind == self.kind:
            return self
        narrows = bits_in(kind) < bits_in(self.kind)
        if kind in _FLOAT_BITS:
            opcode = ("fptrunc" if narrows else "fpext") if self.is_float else "sitofp" if signed else "uitofp"
            return self.converted(opcode, kind)
        if self.is_float:
            whole = self.converted("fptosi" if signed else "fptoui", kind)
            return whole.computed(f"freeze {whole.typed}")
        if self.known is not None:
            return constant(
                self.function, kind, int(self.known) if signed else int(self.known) % 2 ** bits_in(self.kind)
            )
        if self.first and kind in ("i32", "i64") and (narrows or self.is_index):
            return ramp(self.first.to(kind), self.rises, is_index=self.is_index)
        resized = self.converted("trunc" if narrows else "sext" if signed else "zext", kind)
        return resized.known_multiple_of(self.alignment)

    # Arithmetic

    def binary(self, opcode: str, other: Operand) -> Lanes:
        a, b = together(self, self.like(other))
        return a.computed(f"{opcode} {a.typed}, {b.text}")

    def compare(self, predicate: str, other: Operand) -> Lanes:
        a, b = together(self, self.like(other))
        return a.computed(f"{'fcmp' if self.is_float else 'icmp'} {predicate} {a.typed}, {b.text}", "i1")

    @property
    def _is_linear(self) -> bool:
        return self.width == 1 or self.first is not None

    def __add__(self, other: Operand) -> Lanes:
        a, b = self, self.like(other)
        if a.is_float:
            return a.binary("fadd", b)
        if a.known is not None and b.known is not None:
            return a.like(a.known + b.known)
        if a.known == 0 or b.known == 0:
            return b if a.known == 0 else a
        if (a.first or b.first) and a._is_linear and b._is_linear:
            return ramp((a.first or a) + (b.first or b), map(sum, itertools.zip_longest(a.rises, b.rises, fillvalue=0)))
        return a.binary("add", b).known_multiple_of(min(a.alignment, b.alignment))

    def __mul__(self, other: Operand) -> Lanes:
        a, b = self, self.like(other)
        if a.is_float:
            return a.binary("fmul", b)
        if a.known is not None:
            a, b = b, a
        if b.known in (0, 1):
            return a if b.known else b
        if a.known is not None and b.known is not None:
            return a.like(a.known * b.known)
        if a.first and b.known is not None:
            return ramp(a.first * b, (rise * int(b.known) for rise in a.rises))
        return a.binary("mul", b).known_multiple_of(a.alignment * b.alignment)

    def __sub__(self, other: Operand) -> Lanes:
        b = self.like(other)
        if self.is_float:
            return self.binary("fsub", b)
        return self + b * -1 if self.first or b.first or b.known is not None else self.binary("sub", b)

    def __truediv__(self, other: Operand) -> Lanes:
        return self.binary("fdiv", other)

    def __neg__(self) -> Lanes:
        return self.computed(f"fneg {self.typed}") if self.is_float else self.like(0) - self

    def __abs__(self) -> Lanes:
        return intrinsic("fabs", self) if self.is_float else where(self < 0, -self, self)

    def __radd__(self, other: Number) -> Lanes:
        return self.like(other) + self

    def __rsub__(self, other: Number) -> Lanes:
        return self.like(other) - self

    def __rmul__(self, other: Number) -> Lanes:
        return self.like(other) * self

    def __rtruediv__(self, other: Number) -> Lanes:
        return self.like(other) / self

    def __and__(self, other: Operand) -> Lanes:
        b = self.like(other)
        return b if self.known == -1 else self if b.known == -1 else self._bitwise("and", operator.and_, b)

    def __or__(self, other: Operand) -> Lanes:
        b = self.like(other)
        return b if self.known == 0 else self if b.known == 0 else self.binary("or", b)

    def __xor__(self, other: Operand) -> Lanes:
        return self._bitwise("xor", operator.xor, self.like(other))

    def _bitwise(self, opcode: str, function: Callable[[int, int], int], other: Lanes) -> Lanes:
        """A ramp stays one if its rises only fill the low bits, which are zero in its first lane."""
        if not self.first or other.known is None or not all(0 <= rise < self.first.alignment for rise in self.rises):
            return self.binary(opcode, other)
        high, low = divmod(int(other.known), unit := self.first.alignment)
        lows = [function(rise, low) for rise in self.rises]
        first = self.first.binary(opcode, high * unit).known_multiple_of(unit) + lows[0]
        return ramp(first, (each - lows[0] for each in lows))

    def __invert__(self) -> Lanes:
        return self ^ -1 if self.known is None else self.like(~int(self.known))

    def __lshift__(self, count: Operand) -> Lanes:
        return self * (1 << count) if isinstance(count, int) else self.binary("shl", count)

    def __rshift__(self, count: Operand) -> Lanes:
        return self.binary("ashr", count)

    def unsigned_shift(self, count: Operand) -> Lanes:
        return self.binary("lshr", count)

    # Comparisons of floats are false for NaN, except `ne`.

    def eq(self, other: Operand) -> Lanes:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> Lanes:
        return self.compare("une" if self.is_float else "ne", other)

    def __lt__(self, other: Operand) -> Lanes:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Lanes:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self.compare("oge" if self.is_float else "sge", other)

    def unsigned_below(self, other: Operand) -> Lanes:
        return self.compare("ult", other)

    @property
    def is_nan(self) -> Lanes:
        return self.compare("uno", 0.0)


def constant(function: Function, kind: str, value: Number) -> Lanes:
    if kind not in _FLOAT_BITS:
        whole = _wrapped(int(value), kind)
        return Lanes(function, kind, 1, str(whole), whole, alignment=math.gcd(whole, _MAX_ALIGNMENT))
    exact = struct.unpack("f", struct.pack("f", value))[0] if kind == "float" else float(value)
    return Lanes(function, kind, 1, f"0x{struct.pack('>d', exact).hex()}", exact)


def ramp(first: Lanes, rises: Iterable[int], *, is_index: bool = False) -> Lanes:
    """The first of the rises is zero."""
    wrapped = tuple(rises)
    if max(map(abs, wrapped)) >> 31:
        wrapped = tuple(_wrapped(rise, first.kind) for rise in wrapped)
    if not any(wrapped):
        return first
    return Lanes(first.function, first.kind, len(wrapped), first=first, rises=wrapped, is_index=is_index)


def joined(vectors: Sequence[Lanes]) -> Lanes:
    """The lanes of all these, which have one type, in order."""
    if len(vectors) == 1:
        return vectors[0]
    half = -(-len(vectors) // 2)
    first, second = joined(vectors[:half]), joined(vectors[half:])
    padded = second.pick(min(lane, second.width - 1) for lane in range(first.width)).spread(first.width)
    return first.pick(range(first.width + second.width), padded)


def together(*values: Lanes) -> list[Lanes]:
    width = max(value.width for value in values)
    return [value.spread(width) for value in values]


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    like = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(like, Lanes)
    a, b = like.like(chosen), like.like(otherwise)
    if condition.known is not None:
        return a if condition.known else b
    if a.known is not None and a.name == b.name:
        return a
    a, b = together(a, b) if condition.width == 1 else together(a, b, condition)[:2]
    return a.computed(f"select {condition.typed}, {a.typed}, {b.typed}")


def lesser(a: Lanes, b: Operand) -> Lanes:
    """`a`, if it is NaN."""
    return where(a > b, b, a)


def greater(a: Lanes, b: Operand) -> Lanes:
    """`a`, if it is NaN."""
    return where(a < b, b, a)


def fma(a: Lanes, b: Operand, c: Operand) -> Lanes:
    return intrinsic("fma", a, b, c)


def intrinsic(name: str, first: Lanes, *others: Operand) -> Lanes:
    """Calls one of LLVM's functions whose operands and result all have one type."""
    operands = together(first, *map(first.like, others))
    return call(first.kind, f"llvm.{name}.{suffix(operands[0])}", operands, operands[0].width)


def call(kind: str, name: str, arguments: Sequence[Lanes], width: int = 1) -> Lanes:
    """If `kind` is "void", the result is of no use."""
    function, result_type = arguments[0].function, type_name(kind, width)
    function.declare(result_type, name, [argument.type for argument in arguments])
    instruction = f"call {result_type} @{name}({', '.join(argument.typed for argument in arguments)})"
    if kind == "void":
        function.add(instruction)
        return Lanes(function, kind, width)
    return Lanes(function, kind, width, function.assign(instruction))


def suffix(value: Lanes) -> str:
    """How a type appears in the name of an intrinsic."""
    element = "p0" if value.kind == "ptr" else f"{'f' if value.is_float else 'i'}{bits_in(value.kind)}"
    return element if value.width == 1 else f"v{value.width}{element}"


def _wrapped(value: int, kind: str) -> int:
    half = 1 << bits_in(kind) - 1
    return (value + half) % (2 * half) - half
