"""Lowerings of the ops that rearrange elements."""

from __future__ import annotations

from cutile.analysis.flat_bits import axis_bits, dropped_bits, inverse, matching_bits, numbering, source_bits, union
from cutile.backends.cuda.layouts.bits import Index, image
from cutile.backends.cuda.printer.arithmetic import compute
from cutile.backends.cuda.printer.elements import Elements, viewed
from cutile.backends.cuda.printer.exchange import exchange, pick
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.ir import View, ops


@lower.register
def _view(op: View, p: Printer) -> None:
    p[op.result] = p[op.source] if isinstance(op, ops.Reshape) else viewed(p[op.source], source_bits(op))


@lower.register
def _concat(op: ops.Concat, p: Printer) -> None:
    first, second = (viewed(p[half], source_bits(op)) for half in (op.first, op.second))
    in_second = numbering(axis_bits(op.result.shape, op.axis)[-1:])
    compute(p, op.result, lambda index: f"{index.map(in_second)} ? {second.at(index)} : {first.at(index)}")


@lower.register
def _extract(op: ops.Extract, p: Printer) -> None:
    source, result, to_source = p[op.source], op.result, source_bits(op)
    layout, dropped, corner = p.layouts[op.source], dropped_bits(op), Index()
    for axis, position in enumerate(op.index):
        bits = [bit for bit in axis_bits(op.source.shape, axis) if bit in dropped]
        if (constant := ops.constant_of(position)) is not None:
            corner ^= image(inverse(numbering(bits)), int(constant) % (1 << len(bits)))
        elif bits:
            corner ^= Index.of(p.code.constant("i32", "piece", f"{p.scalar(position)} & {(1 << len(bits)) - 1}"), bits)

    if not p.layouts.needs_layout(op.source):
        compute(p, result, viewed(source, to_source, corner).at)
        return
    own_layout = layout.map(inverse(to_source), result.type.size)
    in_registers = corner.map({bit: bit for bit in layout.registers})
    piece: Elements = viewed(source, to_source, in_registers.constant)
    if in_registers.terms:  # a subscript that is not a constant would move the whole tile to local memory
        piece = chosen = p.copy(result.name, result.dtype, piece, own_layout)
        varying = [bit for _, bits in in_registers.terms for bit in bits if bit]
        with p.code.loop(varying, start=1) as step, p.code.when([f"{step ^ in_registers.constant} == {in_registers}"]):
            p.assign(chosen, viewed(source, to_source, step ^ in_registers.constant), own_layout)
    for slot in p.memory.exchanges.get(op, ()):
        piece = exchange(p, slot, result.name, piece, leader=corner.map(numbering(layout.threads)))
    p[result] = piece


@lower.register
def _take(op: ops.Take, p: Printer) -> None:
    result, indices, bits = op.result, p[op.indices], axis_bits(op.source.shape, op.axis)
    kept = {a: b for a, b in matching_bits(result.shape, op.source.shape).items() if not b & union(bits)}

    def position(index: Index) -> str:
        along = f" + ({indices.at(index)} & {(1 << len(bits)) - 1}) * {bits[0]}" if bits else ""
        return f"{index.map(kept)}{along}"

    (slot,) = p.memory.exchanges[op]
    p[result] = pick(p, slot, result.name, p[op.source], p.layouts[result], position)
