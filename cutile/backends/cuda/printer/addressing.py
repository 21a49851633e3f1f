"""Where in global memory each element of an access lies, and whether it is to be touched."""

from __future__ import annotations

import abc
from collections.abc import Iterator

from cutile.analysis.flat_bits import Bits, axis_bits, numbering, union
from cutile.backends.cuda.cuda_ops import Rotated
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD
from cutile.backends.cuda.printer.printer import Printer
from cutile.base.dtypes import int32
from cutile.ir import Value, ops
from cutile.ir.ops import tile_of


class Addressing(abc.ABC):
    """The address of a 4-bit element counts nibbles."""

    def __init__(self, op: ops.Access, p: Printer) -> None:
        self.dtype, self.layout = op.array.dtype, p.layouts.of_access[op]
        self.form = p.role.accesses[op]
        self.footprint = self.form.footprint
        self._p = p
        self._pointer = p.scalar(op.array.pointer) + " * 2" * (self.dtype.bitwidth < 8)

    @abc.abstractmethod
    def address(self, index: Index) -> str: ...

    @abc.abstractmethod
    def conditions(self, index: Index) -> list[str]: ...

    @abc.abstractmethod
    def _runs_are_whole(self, run: Bits) -> str:
        """Whether each of the thread's runs is active or inactive as a whole."""

    def runs(self, run: Bits) -> Iterator[Bits]:
        """Gives the bits that one instruction may cover, once inside each branch that this emits."""
        safe = run[: next((count for count, bit in enumerate(run) if bit not in self.footprint.equally_active), None)]
        if safe == run:
            yield run
            return
        with self._p.code.block(f"if ({self._runs_are_whole(run)})"):
            yield run
        with self._p.code.block("else"):
            yield safe

    def _scaled(self, count: str, stride: Value) -> str:
        """The offset in bytes, modulo 2 ** 64."""
        if (constant := ops.constant_of(stride)) is not None and constant >= 0:
            return f"u64({count}) * {int(constant) * self.dtype.size_bytes}"
        return f"u64({count}) * {self._p.scalar(stride)} * {self.dtype.size_bytes}"


def addressing_of(op: ops.Access, p: Printer) -> Addressing:
    if isinstance(op, ops.TileAccess):
        return _TileAddressing(op, p)
    assert isinstance(op, ops.IndexedAccess)
    return _RotatedAddressing(op, p) if isinstance(op, Rotated) else _IndexedAddressing(op, p)


class _TileAddressing(Addressing):
    """All that depends on the thread is computed once, so each element adds only a multiple of each stride."""

    def __init__(self, op: ops.TileAccess, p: Printer) -> None:
        super().__init__(op, p)
        shape = tile_of(op).shape
        self._axes = [numbering(axis_bits(shape, axis)) for axis in range(len(shape))]
        self._strides = op.array.strides
        self._rooms: list[str] = []
        self._gaps: list[str | None] = []  # how many elements lie before the array's start
        terms = [self._pointer]
        for axis, index, step, extent, stride in zip(
            self._axes, op.index, op.steps, op.array.shape, self._strides, strict=True
        ):
            start, own = f"i64({p.scalar(index)})" + f" * {step}" * (step != 1), self.layout.first_element.map(axis)
            terms.append(self._scaled(f"{start} + {own}" if own else start, stride))
            if op.check_bounds:
                room, gap = f"room_from({start}, {p.scalar(extent)})", None
                if not axis and step == 1:  # one unsigned comparison tests both ends
                    unsigned = f"u{extent.dtype.bitwidth}"
                    room = f"i32({unsigned}({p.scalar(index)}) < {unsigned}({p.scalar(extent)}))"
                elif op.may_start_outside and not p.role.facts.is_non_negative(index):
                    room, gap = f"saturated_count({p.scalar(extent)} - {start})", f"saturated_count(-{start})"
                    gap = p.code.shared_constant("i32", "gap", f"{gap} - {own}" if own else gap)
                elif extent.dtype is int32 and 0 < step < 1 << 31 and ops.constant_of(index) is None:
                    room = f"room_from_tile<{step}>({p.scalar(index)}, {p.scalar(extent)})"
                self._gaps.append(gap)
                self._rooms.append(p.code.shared_constant("i32", "room", f"{room} - {own}" if own else room))
        self._origin = p.code.constant("u64", "origin", " + ".join(terms))

    def address(self, index: Index) -> str:
        steps = zip(self._steps(index), self._strides, strict=True)
        return " + ".join([self._origin, *(self._scaled(str(step), stride) for step, stride in steps if step)])

    def conditions(self, index: Index) -> list[str]:
        steps = self._steps(index)
        return [
            *(f"{step} < {room}" for step, room in zip(steps, self._rooms, strict=False)),
            *(f"{step} >= {gap}" for step, gap in zip(steps, self._gaps, strict=False) if gap),
        ]

    def _runs_are_whole(self, run: Bits) -> str:
        tests = []
        for axis, room in zip(self._axes, self._rooms, strict=True):
            if length := sum(axis.get(bit, 0) for bit in run):
                last = sum(axis.get(bit, 0) for bit in self.layout.registers)
                tests.append(f"({room} > {last} || ({room} & {(1 << length.bit_length()) - 1}) == 0)")
        return " && ".join(tests)

    def _steps(self, index: Index) -> list[Index]:
        return [index.without(THREAD).map(axis) for axis in self._axes]


class _IndexedAddressing(Addressing):
    def __init__(self, op: ops.IndexedAccess, p: Printer) -> None:
        super().__init__(op, p)
        self._op = op

    def address(self, index: Index) -> str:
        """Elements whose indices differ by known steps share one computed address, and each adds a constant to it."""
        p, array = self._p, self._op.array
        axes, distances, own = [], [], index.without(THREAD)
        is_narrow = array.offsets_fit_int32 and self._op.check_bounds
        # Beside an accumulator, the 64-bit addresses of atomics spill, whereas their 32-bit offsets fit.
        shares = not (is_narrow and isinstance(self._op, ops.Atomic) and p.role.products)
        for axis, (stride, steps) in enumerate(zip(array.strides, self.footprint.steps, strict=True)):
            known = [bit for bit in self.layout.registers if shares and bit in steps]
            axes.append((self._index_at(axis, index.cleared(known, apart_from=THREAD), is_base=True), stride))
            if terms := [f"{taken} * {steps[bit]}" for bit in known if steps[bit] and (taken := own.map({bit: 1}))]:
                distances.append(self._scaled(" + ".join(terms), stride))
        if is_narrow and axes and not distances:
            offset = " + ".join(f"u32({count}) * {p.scalar(stride)}" for count, stride in axes)
            return f"{self._pointer} + i64(i32({offset})) * {self.dtype.size_bytes}"
        return " + ".join([self._pointer, *(self._scaled(count, stride) for count, stride in axes), *distances])

    def conditions(self, index: Index) -> list[str]:
        p, op = self._p, self._op
        conditions = [p[op.mask].at(index)] if op.mask else []
        for axis, extent in enumerate(op.array.shape if op.check_bounds else ()):
            unsigned = f"u{max(op.indices[axis].dtype.bitwidth, extent.dtype.bitwidth)}"
            conditions.append(f"{unsigned}({self._index_at(axis, index)}) < {unsigned}({p.scalar(extent)})")
        return conditions

    def _index_at(self, axis: int, index: Index, *, is_base: bool = False) -> str:
        """An index that `is_base` is the one that an address counts from."""
        return self._p[self._op.indices[axis]].at(index)

    def _runs_are_whole(self, run: Bits) -> str:
        p, whole = self._p, self._p.code.name("whole")
        p.code.line(f"bool {whole} = true;")
        with p.each(self.layout, run) as first, p.code.loop(run, start=1) as step:
            own, leading = (" && ".join(self.conditions(index)) for index in (first ^ step, first))
            p.code.line(f"{whole} &= ({own}) == ({leading});")
        return whole


class _RotatedAddressing(_IndexedAddressing):
    """Only a thread that goes element by element may hold those that wrap round."""

    def __init__(self, op: Rotated, p: Printer) -> None:
        super().__init__(op, p)
        self._shift, self._axis, self._may_wrap = p.scalar(op.shift), op.axis, False

    def runs(self, run: Bits) -> Iterator[Bits]:
        for each in super().runs(run):
            self._may_wrap = not each
            yield each

    def address(self, index: Index) -> str:
        return super().address(index) + f" + {self._wrap(index)} * {self.dtype.size_bytes}" * self._may_wrap

    def _index_at(self, axis: int, index: Index, *, is_base: bool = False) -> str:
        plain, width = super()._index_at(axis, index), self._op.indices[axis].dtype.bitwidth
        wrap = f" + {self._wrap(index)}" * (self._may_wrap and not is_base)
        return f"i{width}(u{width}({plain}) - {self._shift}{wrap})" if axis == self._axis else plain

    def _wrap(self, index: Index) -> str:
        return f"({index} < {self._shift}) * {self.footprint.size}"

    def _runs_are_whole(self, run: Bits) -> str:
        p, op, first, last = self._p, self._op, self.layout.first_element, union(run)
        is_aligned = f"u32({self.address(first)}) % {self.dtype.size_bytes << len(run)} == 0"
        whole, extent = p.code.name("whole"), p.scalar(op.array.shape[self._axis])
        p.code.line(f"bool {whole} = {first} >= {self._shift} && {is_aligned};")
        with p.each(self.layout, run) as start:
            if op.check_bounds:
                p.code.line(f"{whole} &= is_on_one_side({self._index_at(self._axis, start)}, {last}, {extent});")
            if op.mask:
                with p.code.loop(run, start=1) as step:
                    p.code.line(f"{whole} &= {p[op.mask].at(start ^ step)} == {p[op.mask].at(start)};")
        return whole
