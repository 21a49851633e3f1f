"""Turns each `Mma` into a `Product`, and decides how its operands, and the other loads of its loop, reach it.

A load that the producer can run ahead goes through a ring. A product reads the stage in place if its operand is only
a view of the load. Any other user reads it into registers. A first operand that is computed there stays there, and
any other is written back to shared memory:

    w = load(words)                         fill words_ring; w_shared = ring_wait words_ring
    x = load(rows)                    =>    fill rows_ring;  x_shared = ring_wait rows_ring
    acc = mma(unpack(w), x, acc)            acc = product(repack(unpack(read_shared w_shared)), x_shared, acc)
"""

from __future__ import annotations

from collections.abc import Mapping

from cutile.analysis.flat_bits import axis_bits, bits_of, dropped_bits, inverse, source_bits, union
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.cuda_ops import ADDRESS, ReadShared, RingWait, WriteShared, defined
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.layouts.bits import compose
from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.lookahead import Lookahead, Read
from cutile.backends.cuda.pipelining.rings import RingBuilder, plain_layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.product_forms import Matrix, ProductForm, Unit
from cutile.backends.cuda.products.origins import Origin, loaded_like, origin_of
from cutile.backends.cuda.products.selection import first_operands_in_registers
from cutile.backends.cuda.structure import Structure, inputs_of, within
from cutile.base.dtypes import int32, uint32
from cutile.ir import Block, Builder, Effect, Fn, Kernel, Op, TileType, Value, View, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import Substitution, all_blocks, substitute, use_counts
from cutile.passes.dead_code import remove_dead_code


def feed_products(kernel: Kernel, forms: Mapping[ops.Mma, ProductForm], plan: Plan, report: Report) -> None:
    feeder = _Feeder(kernel, plan, report)
    products: dict[Op, Op] = {op: feeder.product_for(op, form) for op, form in forms.items()}
    feeder.structure.commit()
    for block in all_blocks(kernel.body):
        block.ops = [defined(products[op], op.location, op.result) if op in products else op for op in block.ops]
    reads = feeder.read_other_loads()
    feeder.structure.commit()
    substitute(kernel.body, reads)
    remove_dead_code(kernel.body)
    for block in all_blocks(kernel.body):
        _sink_waits(block)


class _Feeder:
    def __init__(self, kernel: Kernel, plan: Plan, report: Report) -> None:
        self.structure = Structure(kernel.body)
        self._kernel, self._plan, self._report = kernel, plan, report
        self._rings, self._lookahead = RingBuilder(kernel, self.structure, plan.target, report), Lookahead(kernel)
        self._beside_products = self._lookahead.loads_beside_products()
        self._in_registers, self._uses = first_operands_in_registers(kernel, plan.target), use_counts(kernel.body)
        self._buffers: dict[object, Value] = {}
        self._words: dict[object, Value] = {}
        self._stages: dict[Value, tuple[Value, SharedLayout]] = {}  # by the tile that each holds

    def product_for(self, op: ops.Mma, form: ProductForm) -> cuda_ops.Product:
        if op in self._in_registers and form.suits_registers:
            a, a_layout, a_offset = self._packed(op, form), None, None
        else:
            a, a_layout, a_offset = self._in_shared(op, op.a, form, k_is_last=True)
        b, b_layout, b_offset = self._in_shared(op, op.b, form, k_is_last=False)
        return cuda_ops.Product(a, b, op.acc, form, a_layout, b_layout, a_offset, b_offset)

    def read_other_loads(self) -> Substitution:
        """Gives what takes the place of each load that is still needed in registers."""
        dependencies = Dependencies(self._kernel.body)
        live, reads = dependencies.needed_by(dependencies.effects), {}
        for load in (load for load in self._beside_products if load in live):
            tile = load.result
            if tile not in self._stages:
                if obstacle := self._obstacle(load, wanted=self._plan.pipeline_arithmetic):
                    self._report.add(load, "load", "not pipelined", obstacle)
                    continue
                layout = plain_layout(tile.type, self._rings.footprint(load).contiguous)
                self._stages[tile] = self._rings.wait_for(load, tile.dtype, layout).result, layout
            reads[tile] = Value(tile.type, tile.name)
            read = defined(ReadShared(*self._stages[tile]), load.location, reads[tile])
            self.structure.insert_before(load, read)
        return reads

    def _obstacle(self, load: Read, *, wanted: bool) -> str:
        if not self._plan.target.has_async_copy:
            return f"{self._plan.target.name} has no asynchronous copies"
        if (obstacle := self._lookahead.obstacle(load)) or (wanted and self._plan.pipeline):
            return obstacle
        if all(map(self._lookahead.obstacle, self._beside_products)):
            return "no loop has a load that could run ahead"
        return "its stages do not fit in shared memory"

    def _packed(self, op: ops.Mma, form: ProductForm) -> Value:
        if (key := (op.a, form.a_words)) not in self._words:
            shape = (*op.a.shape[:-1], op.a.shape[-1] >> form.word_bits)
            self._words[key] = Value(TileType(uint32, shape), op.a.name or "words")
            self.structure.insert_before(op, defined(cuda_ops.Repack(op.a), op.location, self._words[key]))
        return self._words[key]

    def _in_shared(
        self, op: ops.Mma, operand: Value, form: ProductForm, k_is_last: bool
    ) -> tuple[Value, SharedLayout, Value | None]:
        """Gives the buffer, the operand's layout in it, and its offset."""
        origin = origin_of(operand, self._plan.target.shared_bytes // 2 * self._plan.stage_early)
        layout = self._shared_layout(operand, origin, form, k_is_last)
        if origin.piece and layout.size_bytes < layout.alignment_bytes:
            origin = origin_of(operand)
            layout = self._shared_layout(operand, origin, form, k_is_last)
        pieces = bits_of(origin.tile.type.size - 1 & ~union(origin.bits.values()))
        whole = layout.viewed(inverse(origin.bits)).repeated(pieces)

        # A load that arithmetic uses too arrives as it is, and is cast afterwards.
        load = None if origin.is_cast and origin.load and self._uses[origin.load.result] > 1 else origin.load
        obstacle = self._obstacle(load, wanted=True) if load else ""
        through_ring = load is not None and not obstacle
        key = (origin.tile, whole.bits_by_offset, whole.width_bytes, through_ring or self._plan.stage_early or op)
        if key not in self._buffers:
            if load and through_ring:
                self._buffers[key] = self._rings.wait_for(load, origin.tile.dtype, whole).result
                self._stages[origin.tile] = self._buffers[key], whole
            else:
                self._buffers[key] = Value(ADDRESS, f"{operand.name or origin.tile.name or 'operand'}_shared")
                write = defined(WriteShared(origin.tile, whole), op.location, self._buffers[key])
                self.structure.insert_before(op, write, origin.tile if self._plan.stage_early else None)
                if load and load not in self._beside_products:
                    self._report.add(load, "load", "not pipelined", obstacle)
        return self._buffers[key], layout, self._offset(op, origin, whole) if origin.piece else None

    def _shared_layout(self, operand: Value, origin: Origin, form: ProductForm, k_is_last: bool) -> SharedLayout:
        """Keeps the axis that is contiguous in global memory so, if the instruction can read that."""
        matrix, size = Matrix.of(operand.type), operand.dtype.size_bytes
        k, outer = (matrix.columns, matrix.rows) if k_is_last else (matrix.rows, matrix.columns)
        outer_is_contiguous = bool(outer) and self._is_contiguous(origin.tile, origin.bits[outer[0]])
        transposes = size == 2 or form.unit is Unit.FMA or (form.unit is Unit.MMA_SYNC and size > 2)
        wide_enough = form.unit is not Unit.WGMMA or size << len(outer) >= 32
        columns, rows = (outer, k) if outer_is_contiguous and transposes and wide_enough else (k, outer)
        return SharedLayout.in_panels(columns, rows, tuple(bit for bit in matrix.batch if origin.bits[bit]), size)

    def _is_contiguous(self, tile: Value, bit: int) -> bool:
        """A computed tile lies in registers as the load that it is made of lies in memory."""
        load, loaded_bit = loaded_like(tile, bit) or (None, bit)
        contiguous = self._rings.footprint(load).contiguous if load else ()
        return loaded_bit == contiguous[0] if contiguous else bit == 1

    def _offset(self, op: ops.Mma, origin: Origin, whole: SharedLayout) -> Value:
        assert origin.piece
        source, builder = origin.piece.source, Builder(Block(), op.location)
        tile, to_origin = source, {bit: bit for bit in dropped_bits(origin.piece)}
        while tile is not origin.tile and (view := tile.producer):
            tile, to_origin = view.operands()[0], compose(to_origin, source_bits(view))
        offset = builder.constant(0, int32)
        for axis, index in enumerate(origin.piece.index):
            for position, bit in enumerate(bit for bit in axis_bits(source.shape, axis) if bit in to_origin):
                is_set = builder.apply(Fn.AND, builder.apply(Fn.SHR, index, position), 1)
                offset = builder.apply(Fn.ADD, offset, builder.apply(Fn.MUL, is_set, whole.plain[to_origin[bit]]))
        for new in builder.block.ops:
            self.structure.insert_before(op, new)
        return offset


def _sink_waits(block: Block) -> None:
    """Moves each wait for a ring, and each read of one, down to its first user, but not past a write.

    That may overwrite what the load reads, or be a release that lets another block do so.
    """
    sinking: dict[Value, Op] = {}
    old_ops, block.ops = block.ops, []

    def settle(values: set[Value]) -> None:
        for value in [value for value in sinking if value in values]:
            if op := sinking.pop(value, None):
                settle(set(op.operands()))
                block.ops.append(op)

    for op in old_ops:
        if isinstance(op, RingWait | ReadShared) or (isinstance(op, View) and op.source in sinking):
            sinking[op.result] = op
            continue
        if sinking:
            writes = any(Effect.WRITE in inner.effect for inner in within(op))
            settle(set(sinking) if writes else inputs_of(op))
        block.ops.append(op)
    settle(set(sinking))
