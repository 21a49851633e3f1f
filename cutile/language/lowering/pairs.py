"""Turns each complex tile into a pair of real tiles.

Arithmetic follows `complex_functions`, and an op that only moves elements is done once for each part. Memory is read
and written as real, with a last axis of extent 2, so that one wide access still covers both parts:

    %z: complex64[8] = load %x[%n : %s]     ->      %both: float32[8, 2] = load bitcast(%x)[%n : 2 * %s, 2 : 1]
                                                    %real, %imag = %both[:, 0], %both[:, 1]
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from cutile.base.dtypes import bool_, int64, pointer_to, real_dtype
from cutile.ir import ArrayRef, Block, Builder, ControlFlow, Fn, Iteration, Kernel, LoopLike, Op, TileType, Value, ops
from cutile.ir.rewriting import clone_op
from cutile.ir.terms import Term
from cutile.language.lowering.complex_functions import FUNCTIONS, Pair
from cutile.language.lowering.front_ops import ComplexPart, MakeComplex, is_zero, sharing_absence


def split_complex_tiles(kernel: Kernel) -> None:
    splitter = _Splitter(kernel.body)
    splitter.split_block(kernel.body)
    in_parts = ([map(Iteration, *map(splitter.parts, each)) for each in history] for history in kernel.unrolled)
    by_part = (zip(*history, strict=False) for history in in_parts)
    kernel.unrolled = tuple(itertools.chain.from_iterable(by_part))


class _Splitter:
    def __init__(self, body: Block) -> None:
        self._builder = Builder(body)
        self._replacements: dict[Value, tuple[Value, ...]] = {}  # two parts, or one value for a real result

    def split_block(self, block: Block) -> None:
        block.arguments = self._declared(block.arguments)
        old_ops, block.ops = block.ops, []
        with self._builder.inside(block):
            for op in old_ops:
                op.replace_operands(lambda value: value if value.dtype.is_complex else self.parts(value)[0])
                self._builder.location = op.location
                self._split(op)
        block.yields = self._flat(block.yields)

    def parts(self, value: Value) -> tuple[Value, ...]:
        return self._replacements.get(value, (value,))

    def _flat(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(itertools.chain.from_iterable(map(self.parts, values)))

    def _declared(self, values: Sequence[Value]) -> tuple[Value, ...]:
        """Gives new parts to a block's arguments or an op's results."""
        for value in values:
            if value.dtype.is_complex:
                part = TileType(real_dtype(value.dtype), value.shape)
                self._replacements[value] = Value(part), Value(part)
                self._name_parts(value)
        return self._flat(values)

    def _name_parts(self, value: Value) -> None:
        parts = self._replacements[value]
        for part, suffix in zip(parts, (".real", ".imag") if len(parts) == 2 else ("",), strict=True):
            part.name = part.name or (value.name and value.name + suffix)

    def _pair(self, value: Value) -> Pair:
        return Pair(*(Term(self._builder, part) for part in self.parts(value)))

    def _split(self, op: Op) -> None:
        is_sum = isinstance(op, ops.Combine) and op.sole_function and op.sole_function.fn is Fn.ADD
        is_real = not any(value.dtype.is_complex for value in (*op.operands(), *op.results))
        if is_real or (isinstance(op, ControlFlow | ops.Combine) and not is_sum):
            self._keep_with_parts(op)
        elif (result := self._lowered(op)) is not None:
            terms = result.parts if isinstance(result, Pair) else (result,)
            self._replacements[op.result] = tuple(term.value for term in terms)
            self._name_parts(op.result)

    def _keep_with_parts(self, op: Op) -> None:
        """Branches, loops and reductions pass both parts where they passed one value."""
        if isinstance(op, LoopLike):
            op.initial = self._flat(op.initial)
        elif isinstance(op, ops.Combine):
            pairs = zip(op.identities, op.inputs, strict=True)
            op.identities = tuple(n for x, v in pairs for n in ((x.real, x.imag) if v.dtype.is_complex else (x,)))
            op.inputs = self._flat(op.inputs)
        for block in op.blocks:
            self.split_block(block)
        op.define(*self._declared(op.results))
        self._builder.block.ops.append(op)

    def _lowered(self, op: Op) -> Pair | Term | None:
        build = self._builder
        match op:
            case MakeComplex():
                return Pair(Term(build, op.real), Term(build, op.imag))
            case ComplexPart():
                return self._pair(op.source).parts[op.is_imaginary]
            case ops.Constant():
                real = Term(build, build.constant(op.value, real_dtype(op.result.dtype), op.result.shape))
                return Pair(real, real.like(0))
            case ops.Cast():
                return self._cast(op)
            case ops.Elementwise() if op.fn is not Fn.SELECT:
                return FUNCTIONS[op.fn](*map(self._pair, op.inputs))
            case ops.Mma():
                return self._product(op)
            case ops.Access():
                return self._access(op)
        return Pair(self._on_part(op, 0), self._on_part(op, 1))

    def _on_part(self, op: Op, which: int) -> Term:
        build = self._builder
        substitution = {value: self.parts(value)[which] for value in op.operands() if value.dtype.is_complex}
        twin = clone_op(op, substitution)
        for value in substitution.values():
            value.type = TileType(real_dtype(value.dtype), value.shape)
        if isinstance(twin, ops.Combine):
            twin.identities = tuple((x.real, x.imag)[which] for x in twin.identities)
        build.block.ops.append(twin)
        return Term(build, twin.result)

    def _cast(self, op: ops.Cast) -> Pair | Term:
        target = op.result.dtype
        if not op.source.dtype.is_complex:
            real = Term(self._builder, op.source).cast(real_dtype(target))
            return Pair(real, Term(self._builder, sharing_absence(self._builder, real.like(0).value, real.value)))
        real, imag = self._pair(op.source).parts
        if target is bool_:
            return real.differs_from(0) | imag.differs_from(0)
        return Pair(real.cast(real_dtype(target)), imag.cast(real_dtype(target)))

    def _product(self, op: ops.Mma) -> Pair:
        def mma(a: Term, b: Term, acc: Term) -> Term:
            if is_zero(a.value) or is_zero(b.value):
                return acc
            return Term(
                acc.builder, acc.builder.value(ops.Mma(a.value, b.value, acc.value), acc.dtype, acc.value.shape)
            )

        (a, b), (c, d), (real, imag) = (self._pair(value).parts for value in (op.a, op.b, op.acc))
        minus_b = b if is_zero(b.value) else -b
        return Pair(mma(minus_b, d, mma(a, c, real)), mma(b, c, mma(a, d, imag)))

    def _access(self, op: ops.Access) -> Pair | None:
        build, is_conjugated = self._builder, op.array.dtype.element is not None
        shape = ops.tile_of(op).shape
        wide, array = (*shape, 2), self._as_real(op.array)

        def with_last_axis(value: Value) -> Value:
            if not value.dtype.is_complex:
                return build.broadcast(build.reshape(value, (*shape, 1)), wide)
            pair = self._pair(value).conjugate() if is_conjugated else self._pair(value)
            real, imag = (build.reshape(part.value, (*shape, 1)) for part in pair.parts)
            return build.concat(real, imag, len(shape))

        changes: dict[str, Any] = {
            name: with_last_axis(content) for name, content in op.fields().items() if isinstance(content, Value)
        }
        if isinstance(op, ops.TileAccess):
            dtype = array.shape[0].dtype
            changes["index"] = (*(build.cast(item, dtype) for item in op.index), build.constant(0, dtype))
            changes["steps"] = (*op.steps, 2)
        elif isinstance(op, ops.IndexedAccess):
            changes["indices"] = (*map(with_last_axis, op.indices), build.iota(wide, len(shape)))
        lowered = dataclasses.replace(op, array=array, **changes)
        if not op.results:
            build.add(lowered)
            return None
        both = build.value(lowered, array.dtype, wide)
        pair = Pair(*(Term(build, build.reshape(build.slice(both, len(shape), i, 1), shape)) for i in range(2)))
        return pair.conjugate() if is_conjugated else pair

    def _as_real(self, array: ArrayRef) -> ArrayRef:
        build = self._builder
        dtype = array.shape[0].dtype if array.shape and array.offsets_fit_int32 else int64  # strides double
        return ArrayRef(
            build.bitcast(array.pointer, pointer_to(real_dtype(array.dtype))),
            (*(build.cast(extent, dtype) for extent in array.shape), build.constant(2, dtype)),
            (*(build.apply(Fn.MUL, build.cast(s, dtype), 2) for s in array.strides), build.constant(1, dtype)),
            array.offsets_fit_int32,
            array.axes and (*array.axes, len(array.axes)),
        )
