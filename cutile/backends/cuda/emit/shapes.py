"""Lowerings of the ops that rearrange elements."""

from __future__ import annotations

import dataclasses

from cutile.backends.cuda.emit.arithmetic import compute
from cutile.backends.cuda.emit.emitter import Emitter, lower
from cutile.backends.cuda.emit.exchange import define, exchange, pick
from cutile.backends.cuda.emit.held import Held, viewed
from cutile.backends.cuda.layouts.bits import Index, axis_bits, image, inverse, matching_bits, numbering, union
from cutile.backends.cuda.layouts.views import dropped_bits, source_bits
from cutile.ir import ops


@lower.register
def _view(op: ops.Reshape | ops.Permute | ops.Broadcast, e: Emitter) -> None:
    e[op.result] = e[op.source] if isinstance(op, ops.Reshape) else viewed(e[op.source], source_bits(op))


@lower.register
def _concat(op: ops.Concat, e: Emitter) -> None:
    first, second = (viewed(e[half], source_bits(op)) for half in (op.first, op.second))
    in_second = numbering(axis_bits(op.result.shape, op.axis)[-1:])
    compute(e, op.result, lambda index: f"{index.map(in_second)} ? {second.at(index)} : {first.at(index)}")


@lower.register
def _extract(op: ops.Extract, e: Emitter) -> None:
    source, result, to_source = e[op.source], op.result, source_bits(op)
    layout, dropped, corner = e.layouts[op.source], dropped_bits(op), Index()
    for axis, position in enumerate(op.index):
        bits = [bit for bit in axis_bits(op.source.shape, axis) if bit in dropped]
        if (constant := ops.constant_of(position)) is not None:
            corner ^= image(inverse(numbering(bits)), int(constant) % (1 << len(bits)))
        elif bits:
            corner ^= Index.of(e.code.constant("i32", "piece", f"{e.scalar(position)} & {(1 << len(bits)) - 1}"), bits)

    if op.source in e.layouts.formulas:
        compute(e, result, viewed(source, to_source, corner).at)
        return
    own_layout = layout.map(inverse(to_source), result.type.size)
    in_registers = corner.map({bit: bit for bit in layout.registers})
    piece: Held = viewed(source, to_source, in_registers.constant)
    if in_registers.terms:  # a subscript that is not a constant would move the whole tile to local memory
        piece = chosen = e.copy(result.name, result.dtype, piece, own_layout)
        varying = [bit for _, bits in in_registers.terms for bit in bits if bit]
        with e.code.loop(varying, start=1) as step, e.code.when([f"{step ^ in_registers.constant} == {in_registers}"]):
            e.assign(chosen, viewed(source, to_source, step ^ in_registers.constant), own_layout)
    if set(dropped) <= set(layout.registers):
        define(e, result, piece, own_layout)
    else:
        owners = dataclasses.replace(own_layout, leader=corner.map(numbering(layout.threads)))
        e[result] = exchange(e, result.name, result.dtype, piece, owners, e.layouts[result])


@lower.register
def _take(op: ops.Take, e: Emitter) -> None:
    result, indices, bits = op.result, e[op.indices], axis_bits(op.source.shape, op.axis)
    kept = {a: b for a, b in matching_bits(result.shape, op.source.shape).items() if not b & union(bits)}

    def position(index: Index) -> str:
        along = f" + ({indices.at(index)} & {(1 << len(bits)) - 1}) * {bits[0]}" if bits else ""
        return f"{index.map(kept)}{along}"

    e[result] = pick(e, result.name, result.dtype, e[op.source], e.layouts[op.source], e.layouts[result], position)
