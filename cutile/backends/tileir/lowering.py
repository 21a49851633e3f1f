"""Lowers a kernel of our IR to one Tile IR entry point."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from cutile.backends.tileir import arithmetic, effects, memory
from cutile.backends.tileir.arithmetic import apply
from cutile.backends.tileir.bytecode import BytecodeVersion, Id, Module, Region
from cutile.backends.tileir.debug_info import DebugInfo
from cutile.backends.tileir.emitter import Emitter, Target
from cutile.backends.tileir.expansion import expand
from cutile.backends.tileir.ordering import Channel, Ordering
from cutile.backends.tileir.tokens import Tokens
from cutile.base.dtypes import integer_range, unsigned_of_width
from cutile.base.errors import TileError
from cutile.ir import Block, Fn, Kernel, Op, Parameter, TileType, Value, ops
from cutile.ir.rewriting import clone_block
from cutile.passes.loop_splitting import split_loops

HintsByTarget: TypeAlias = Mapping[str, Mapping[str, Any]]
"""The fields of `Hints` under "default", and under an architecture's name those that differ for it."""

_LARGEST_DIVISOR = 1 << 12  # far beyond any alignment that matters
_HINT_NAMES = {"num_ctas": "num_cta_in_cga", "occupancy": "occupancy", "num_worker_warps": "num_worker_warps_per_cta"}


def add_entry(
    module: Module, kernel: Kernel, symbol: str, target: Target, hints: HintsByTarget, with_locations: bool
) -> None:
    kernel = dataclasses.replace(kernel, body=clone_block(kernel.body, {}))
    split_loops(kernel.body)
    expand(kernel, target.version)
    debug = DebugInfo(module, symbol, kernel.location) if with_locations else None
    out = Lowering(module, target, Ordering(kernel), debug)
    try:
        module.add_kernel(symbol, out.entry(kernel), _entry_hints(out, hints), debug.definition if debug else 0)
    except TileError as error:
        error.loc = out.current.location if out.current else kernel.location
        raise


class Lowering(Emitter):
    """Walks the blocks, and threads tokens through them."""

    def __init__(self, module: Module, target: Target, ordering: Ordering, debug: DebugInfo | None) -> None:
        super().__init__(module, target)
        self.ordering = ordering
        self.tokens = Tokens(self)
        self.current: Op | None = None
        self._debug = debug

    def entry(self, kernel: Kernel) -> Region:
        self.location = self._debug.definition if self._debug else 0
        with self.region(self.types(parameter.value for parameter in kernel.parameters)) as body:
            self.tokens.start()
            for parameter, number in zip(kernel.parameters, body.arguments, strict=True):
                self.bind([parameter.value], [_promise(self, number, parameter.value.type, parameter)])
            self.block(kernel.body)
            self.terminate("return")
        return body

    def block(self, block: Block) -> None:
        outer = self.current
        for op in block.ops:
            self.current = op
            self.location = self._debug.locate(op.location) if self._debug else 0
            if rule := self.ordering.rules.get(op):
                *results, token = LOWERINGS[type(op)](self, op, self.tokens.joined(rule.waits))
                self.tokens.record(rule, token)
            else:
                lowered = LOWERINGS[type(op)](self, op)
                results = [lowered] if isinstance(lowered, int) else lowered
            self.bind(op.results, results)
        self.current = outer

    def carried_types(self, values: Iterable[Value], channels: Sequence[Channel]) -> list[Id]:
        """Tokens cross branches and loops after the ordinary values."""
        return self.types(values) + [self.token_type] * len(channels)

    def pass_on(self, values: Iterable[Value], channels: Sequence[Channel]) -> list[Id]:
        return self.numbers(values) + [self.tokens.joined([channel]) for channel in channels]

    def receive(self, numbers: Sequence[Id], channels: Sequence[Channel]) -> Sequence[Id]:
        """Gives the ordinary values."""
        value_count = len(numbers) - len(channels)
        self.tokens.assign(channels, numbers[value_count:])
        return numbers[:value_count]


def _entry_hints(out: Emitter, hints: HintsByTarget) -> dict[str, bytes]:
    if (gpu_name := out.target.hint_key) != "default":
        hints = {gpu_name: {**hints["default"], **hints.get(gpu_name, {})}}
    for warps in filter(None, (values.get("num_worker_warps") for values in hints.values())):
        since = BytecodeVersion.V_13_3 if warps in (4, 8) else BytecodeVersion.V_13_5
        out.target.version.require(since, f"num_worker_warps={warps}")
    return {
        target: out.hint_dictionary({name: values.get(option) for option, name in _HINT_NAMES.items()})
        for target, values in hints.items()
    }


def _promise(out: Emitter, value: Id, scalar: TileType, known: Parameter | ops.Assume) -> Id:
    if known.minimum is not None and known.minimum >= 0 and scalar.dtype.is_signed:
        value = out.value("assume", scalar, predicate=out.module.attribute("bounded", lower=0), value=value)
    if (divisor := math.gcd(known.divisible_by, _LARGEST_DIVISOR, 1 << scalar.dtype.bitwidth - 2)) > 1:
        value = out.value("assume", scalar, predicate=out.module.attribute("div_by", divisor=divisor), value=value)
    return value


def _grid_query(name: str) -> Callable[[Emitter, ops.BlockIndex | ops.GridExtent], Id]:
    return lambda out, op: out.emit(name, **dict.fromkeys("xyz", out.type(op.result.type)))[op.axis]


def _extract(out: Emitter, op: ops.Extract) -> Sequence[Id]:
    return out.emit("extract", results=out.types(op.results), source=out[op.source], indices=out.numbers(op.index))


def _combine(out: Lowering, op: ops.Reduce | ops.Scan) -> Sequence[Id]:
    count = len(op.inputs)
    interleaved = [value for position in range(count) for value in op.body.arguments[position::count]]
    with out.region(out.types(interleaved)) as body:
        out.bind(interleaved, body.arguments)
        out.block(op.body)
        out.terminate("yield", out.numbers(op.body.yields))
    fields = {
        "dim": op.axis,
        "identities": [out.number_attribute(x, tile.dtype) for x, tile in zip(op.identities, op.inputs, strict=True)],
        "values": out.numbers(op.inputs),
        "regions": [body],
    }
    if isinstance(op, ops.Scan):
        return out.emit("scan", results=out.types(op.results), reverse=op.reverse, **fields)
    without_axis = [TileType(tile.dtype, tile.shape[: op.axis] + tile.shape[op.axis + 1 :]) for tile in op.inputs]
    reduced = out.emit("reduce", results=[out.type(tile) for tile in without_axis], **fields)
    return [out.value("reshape", kept.type, source=tile) for kept, tile in zip(op.results, reduced, strict=True)]


def _if(out: Lowering, op: ops.If) -> Sequence[Id]:
    channels, regions = out.ordering.carried_by(op), []
    for branch in op.blocks:
        with out.region() as region, out.tokens.scope():
            out.block(branch)
            out.terminate("yield", out.pass_on(branch.yields, channels))
        regions.append(region)
    results = out.carried_types(op.results, channels)
    return out.receive(out.emit("if", results=results, condition=out[op.condition], regions=regions), channels)


def _loop(out: Lowering, op: ops.Loop) -> Sequence[Id]:
    channels = out.ordering.carried_by(op)
    types, initial = out.carried_types(op.results, channels), out.pass_on(op.initial, channels)
    with out.region(types) as body, out.tokens.scope():
        out.bind(op.carried, out.receive(body.arguments, channels))
        out.block(op.body)
        out.repeat_while(out[op.again], out.pass_on(op.next_values, channels))
    return out.receive(out.emit("loop", results=types, initial=initial, regions=[body]), channels)


def _for(out: Lowering, op: ops.For) -> Sequence[Id]:
    for snapshot, sources in out.ordering.snapshots.get(op, {}).items():
        out.tokens.assign([snapshot], [out.tokens.joined(sources)])
    channels = out.ordering.carried_by(op)
    types, initial = out.carried_types(op.results, channels), out.pass_on(op.initial, channels)
    bounds, to_counter = _bounds_without_overflow(out, op)
    with out.region([out.type(op.counter.type), *types]) as body, out.tokens.scope():
        position, *carried = out.receive(body.arguments, channels)
        out.bind(op.body.arguments, [to_counter(position), *carried])
        out.block(op.body)
        out.terminate("continue", out.pass_on(op.next_values, channels))
    return out.receive(out.emit("for", results=types, initial=initial, regions=[body], **bounds), channels)


def _bounds_without_overflow(out: Emitter, op: ops.For) -> tuple[dict[str, Id], Callable[[Id], Id]]:
    """Tile IR steps its counter before it tests it. Where that could wrap, the loop counts iterations instead."""
    scalar = op.counter.type
    start, stop, step = out.numbers((op.start, op.stop, op.step))
    known_stop, known_step = ops.constant_of(op.stop), ops.constant_of(op.step)
    if known_step == 1 or (known_step and known_stop and known_stop + known_step in integer_range(scalar.dtype)):
        return {"lower": start, "upper": stop, "step": step}, lambda counter: counter
    distance = apply(out, Fn.SUB, scalar, apply(out, Fn.MAX, scalar, start, stop), start)
    iterations = apply(out, Fn.CEILDIV, TileType(unsigned_of_width(scalar.dtype.bitwidth)), distance, step)
    bounds = {"lower": out.constant(0, scalar), "upper": iterations, "step": out.constant(1, scalar)}
    return bounds, lambda iteration: apply(out, Fn.ADD, scalar, start, apply(out, Fn.MUL, scalar, iteration, step))


# Each gives its op's result or results. `expansion` has removed the one op that is missing, `Take`.
LOWERINGS: dict[type[Op], Callable[..., Any]] = {
    ops.Constant: lambda out, op: out.constant(op.value, op.result.type),
    ops.Iota: lambda out, op: out.value("iota", op.result.type),
    ops.BlockIndex: _grid_query("get_tile_block_id"),
    ops.GridExtent: _grid_query("get_num_tile_blocks"),
    ops.Assume: lambda out, op: _promise(out, out[op.source], op.result.type, op),
    ops.Elementwise: arithmetic.lower_elementwise,
    ops.Cast: arithmetic.lower_cast,
    ops.Bitcast: arithmetic.lower_bitcast,
    ops.OffsetPointer: lambda out, op: out.value("offset", op.result.type, ptr=out[op.pointer], offset=out[op.offset]),
    ops.Reshape: lambda out, op: out.value("reshape", op.result.type, source=out[op.source]),
    ops.Permute: lambda out, op: out.value("permute", op.result.type, permutation=op.axes, source=out[op.source]),
    ops.Broadcast: lambda out, op: out.value("broadcast", op.result.type, source=out[op.source]),
    ops.Concat: lambda out, op: out.value("cat", op.result.type, dim=op.axis, lhs=out[op.first], rhs=out[op.second]),
    ops.Extract: _extract,
    ops.Reduce: _combine,
    ops.Scan: _combine,
    ops.Mma: arithmetic.lower_mma,
    ops.ScaledMma: arithmetic.lower_scaled_mma,
    ops.Load: memory.lower_load,
    ops.Store: memory.lower_store,
    ops.Gather: memory.lower_gather,
    ops.Scatter: memory.lower_scatter,
    ops.Atomic: memory.lower_atomic,
    ops.ListItem: memory.lower_list_item,
    ops.Print: effects.lower_print,
    ops.Assert: lambda out, op: out.emit("assert", message=op.message, condition=out[op.condition]),
    ops.WaitForPreviousGrid: effects.lower_wait_for_previous_grid,
    ops.LaunchNextGrid: effects.lower_launch_next_grid,
    ops.If: _if,
    ops.For: _for,
    ops.Loop: _loop,
}
