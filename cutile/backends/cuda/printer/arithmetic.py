"""Lowerings of the ops that compute each element within one thread."""

from __future__ import annotations

from collections.abc import Callable

from cutile.analysis.flat_bits import bits_of, inverse, numbering, source_bits
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.printer import scalars
from cutile.backends.cuda.printer.casts import converted
from cutile.backends.cuda.printer.code import bare
from cutile.backends.cuda.printer.division import divide_by_shared
from cutile.backends.cuda.printer.elements import Expression, Pairs, Registers, viewed
from cutile.backends.cuda.printer.pairs import elementwise_in_pairs
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.base.dtypes import DType, uint32
from cutile.ir import Value, ops


def compute(p: Printer, result: Value, element: Callable[[Index], str]) -> None:
    if result.type.size == 1:
        p.bind_scalar(result, element(Index()))
        return
    formula = Expression(lambda index: f"({element(index)})")
    p[result] = (
        formula if result in p.layouts.rematerialized else p.copy(result.name, result.dtype, formula, p.layouts[result])
    )


@lower.register
def _constant(op: ops.Constant, p: Printer) -> None:
    text = scalars.literal(op.value, op.result.dtype)
    p[op.result] = Expression(lambda index: text)


@lower.register
def _iota(op: ops.Iota, p: Printer) -> None:
    p[op.result] = Expression(str)


@lower.register
def _assume(op: ops.Assume, p: Printer) -> None:
    p[op.result] = p[op.source]


@lower.register
def _offset_pointer(op: ops.OffsetPointer, p: Printer) -> None:
    pointee, offset = op.pointer.dtype.pointee, p.scalar(op.offset)
    assert pointee
    offset_bytes = f"u64({offset} >> 1)" if pointee.bitwidth < 8 else f"u64({offset}) * {pointee.size_bytes}"
    p.bind_scalar(op.result, f"{p.scalar(op.pointer)} + {offset_bytes}")


@lower.register
def _elementwise(op: ops.Elementwise, p: Printer) -> None:
    if shared := p.role.shared_divisors.get(op):
        divide_by_shared(op, p, shared)
    elif op.result.dtype.bitwidth == 16 and op not in p.hidden and (high := p.role.pair_bits.get(op.result)):
        elementwise_in_pairs(op, p, high)
    else:
        form, inputs = scalars.hidden if op in p.hidden else scalars.elementwise, [p[value] for value in op.inputs]
        compute(p, op.result, lambda index: form(op, [elements.at(index) for elements in inputs]))


@lower.register
def _cast(op: ops.Cast, p: Printer) -> None:
    if op in p.hidden:
        source = p[op.source]
        compute(p, op.result, lambda index: scalars.hidden_cast(op.source.dtype, op.result.dtype, source.at(index)))
        return
    result, layout = op.result, p.layouts[op.result] if p.layouts.needs_layout(op.result) else Layout(0, ())
    high = p.role.pair_bits.get(result, layout.registers[0] if layout.registers and result.dtype.is_float else 0)
    elements = converted(p, p[op.source], op.source.dtype, result.dtype, layout, high, op.rounding, result.name)
    if isinstance(elements, Pairs):
        p[result] = elements
    else:
        compute(p, result, lambda index: bare(elements.at(index)))


@lower.register
def _bitcast(op: ops.Bitcast, p: Printer) -> None:
    source, to_source = p[op.source], source_bits(op)
    source_width, dtype = op.source.dtype.bitwidth, op.result.dtype

    def element(index: Index) -> str:
        first = index.map(to_source)
        if dtype.bitwidth < source_width:
            shift = index.map(numbering(bits_of(source_width // dtype.bitwidth - 1), dtype.bitwidth))
            return _from_bits(dtype, f"to_bits({source.at(first)}) >> {shift} & {(1 << dtype.bitwidth) - 1}")
        word = f"u{max(dtype.bitwidth, 32)}"
        parts = (
            f"{word}(to_bits({source.at(first ^ part)}))" + (f" << {part * source_width}" if part else "")
            for part in range(dtype.bitwidth // source_width)
        )
        return _from_bits(dtype, " | ".join(parts))

    if scalars.c_type(dtype) == scalars.c_type(op.source.dtype) and dtype.bitwidth == source_width:
        p[op.result] = source
    elif isinstance(source, Pairs) and source.high == 1 and dtype is source.word_dtype:
        words = source.words
        p[op.result] = (
            words.renumbered(inverse(to_source)) if isinstance(words, Registers) else viewed(words, to_source)
        )
    elif isinstance(source, Registers) and op.source.dtype is uint32 and dtype.bitwidth == 16:
        p[op.result] = Pairs(source.renumbered(inverse(to_source)), 1, dtype)
    else:
        compute(p, op.result, element)


def _from_bits(dtype: DType, bits: str) -> str:
    return f"from_bits<{scalars.c_type(dtype)}>({bits})"
