"""Lowerings of the ops that compute each element within one thread."""

from __future__ import annotations

from collections.abc import Callable

from cutile.backends.cuda import cuda_ops, scalars
from cutile.backends.cuda.emit.code import bare
from cutile.backends.cuda.emit.division import bits_that_share_divisor, divide_by_shared
from cutile.backends.cuda.emit.emitter import Emitter, lower
from cutile.backends.cuda.emit.held import Formula, Pairs, Registers
from cutile.backends.cuda.layouts.bits import Index, bits_of, inverse, numbering
from cutile.backends.cuda.layouts.views import source_bits
from cutile.base.dtypes import DType, uint32, unsigned_of_width
from cutile.ir import Value, ops


def compute(e: Emitter, result: Value, element: Callable[[Index], str]) -> None:
    if result.type.size == 1:
        e.bind_scalar(result, element(Index()))
        return
    formula = Formula(lambda index: f"({element(index)})")
    e[result] = (
        formula if result in e.layouts.formulas else e.copy(result.name, result.dtype, formula, e.layouts[result])
    )


@lower.register
def _constant(op: ops.Constant, e: Emitter) -> None:
    text = scalars.literal(op.value, op.result.dtype)
    e[op.result] = Formula(lambda index: text)


@lower.register
def _iota(op: ops.Iota, e: Emitter) -> None:
    e[op.result] = Formula(str)


@lower.register
def _block_index(op: ops.BlockIndex, e: Emitter) -> None:
    e.bind_scalar(op.result, f"blockIdx.{'xyz'[op.axis]}")


@lower.register
def _grid_extent(op: ops.GridExtent, e: Emitter) -> None:
    e.bind_scalar(op.result, f"gridDim.{'xyz'[op.axis]}")


@lower.register
def _hardware_block(op: cuda_ops.HardwareBlock, e: Emitter) -> None:
    for result, builtin in zip(op.results, ("blockIdx.x", "gridDim.x"), strict=True):
        e.bind_scalar(result, builtin)


@lower.register
def _assume(op: ops.Assume, e: Emitter) -> None:
    e[op.result] = e[op.source]


@lower.register
def _offset_pointer(op: ops.OffsetPointer, e: Emitter) -> None:
    pointee, offset = op.pointer.dtype.pointee, e.scalar(op.offset)
    assert pointee
    offset_bytes = f"u64({offset} >> 1)" if pointee.bitwidth < 8 else f"u64({offset}) * {pointee.size_bytes}"
    e.bind_scalar(op.result, f"{e.scalar(op.pointer)} + {offset_bytes}")


@lower.register
def _elementwise(op: ops.Elementwise, e: Emitter) -> None:
    inputs = [e[value] for value in op.inputs]
    if shared := bits_that_share_divisor(op, e):
        divide_by_shared(op, e, shared)
    else:
        compute(e, op.result, lambda index: scalars.elementwise(op, [held.at(index) for held in inputs]))


@lower.register
def _cast(op: ops.Cast, e: Emitter) -> None:
    source, result, layout = e[op.source], op.result, e.layouts[op.result]
    paired = scalars.paired_cast(op.source.dtype, result.dtype, op.rounding)
    if not paired or not layout.registers or result in e.layouts.formulas:
        compute(e, result, lambda index: scalars.cast(op.source.dtype, result.dtype, op.rounding, source.at(index)))
        return
    high = layout.registers[0]
    words = Formula(lambda low: f"{paired}({bare(source.at(low))}, {bare(source.at(low ^ high))})")
    word_dtype = unsigned_of_width(2 * result.dtype.bitwidth)
    e[result] = Pairs(e.copy(result.name, word_dtype, words, layout.without([high])), high, result.dtype)


@lower.register
def _bitcast(op: ops.Bitcast, e: Emitter) -> None:
    source, to_source = e[op.source], source_bits(op)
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
        e[op.result] = source
    elif isinstance(source, Pairs) and source.high == 1 and dtype is source.word_dtype:
        e[op.result] = source.words.renumbered(inverse(to_source))
    elif isinstance(source, Registers) and op.source.dtype is uint32 and dtype.bitwidth == 16:
        e[op.result] = Pairs(source.renumbered(inverse(to_source)), 1, dtype)
    else:
        compute(e, op.result, element)


def _from_bits(dtype: DType, bits: str) -> str:
    return f"from_bits<{scalars.c_type(dtype)}>({bits})"
