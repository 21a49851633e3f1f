"""Turns each `Mma` into a `Product`, and decides how its operands reach it.

A load that feeds a product, at most through views and one cast, goes through a ring if the producer can run
it ahead of time. The first operand of a chained product stays in registers. Any other is staged.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.cuda_ops import ADDRESS, Copy, Ring, defined
from cutile.backends.cuda.facts import Facts
from cutile.backends.cuda.layouts.bits import bits_of, compose, inverse
from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.layouts.views import View, source_bits
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.products.instructions import Matrix, ProductForm, Unit
from cutile.backends.cuda.products.lookahead import Lookahead
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.tensor_maps import Boxes, Declined, MappedArray
from cutile.base import floats
from cutile.base.dtypes import DType, float32, tfloat32, uint32
from cutile.base.enums import PaddingMode
from cutile.ir import Kernel, Op, Value, ops
from cutile.ir.rewriting import all_blocks
from cutile.passes.dead_code import remove_dead_code

_MIN_ASYNC_COPY_BYTES = 4


@dataclass(frozen=True)
class _Origin:
    """The tile of which an operand is a view, and the load that it comes from."""

    tile: Value
    bits: dict[int, int]  # from the operand's
    load: ops.Load | ops.Gather | None


def feed_products(kernel: Kernel, plan: Plan) -> list[Ring]:
    feeder = _Feeder(kernel, plan)
    products: dict[Op, Op] = {op: feeder.product_for(op, form) for op, form in plan.forms.items()}
    feeder.structure.commit()
    for block in all_blocks(kernel.body):
        block.ops = [defined(products[op], op.location, op.result) if op in products else op for op in block.ops]
    remove_dead_code(kernel.body)
    return list(feeder.loads_of)


class _Feeder:
    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self.structure = Structure(kernel.body)
        self.loads_of: dict[Ring, list[Op]] = {}
        self._kernel, self._plan, self._hoist = kernel, plan, plan.overrides.hoist
        self._facts = Facts(kernel)
        self._buffers: dict[object, cuda_ops.Stage | cuda_ops.Acquire] = {}
        self._lookahead = Lookahead(kernel, self.structure)
        loads = [load for op in plan.forms for operand in (op.a, op.b) if (load := _origin_of(operand).load)]
        repeats = any(self.structure.loops_around(load) and not self._lookahead.obstacle(load) for load in loads)
        self._no_rings = (
            f"{plan.target.name} has no asynchronous copies"
            if not plan.target.has_async_copy
            else "the stages do not fit in shared memory"
            if not plan.overrides.pipeline
            else ""
            if repeats
            else "no loop has a load that could run ahead"
        )

    def product_for(self, op: ops.Mma, form: ProductForm) -> cuda_ops.Product:
        a_layout: SharedLayout | None = None
        if self._keeps_a_in_registers(op, form):
            a = self._packed(op, form)
        else:
            a, a_layout = self._in_shared(op, op.a, form, k_is_last=True)
        b, b_layout = self._in_shared(op, op.b, form, k_is_last=False)
        return cuda_ops.Product(a, b, op.acc, form, a_layout, b_layout)

    def _keeps_a_in_registers(self, op: ops.Mma, form: ProductForm) -> bool:
        # ptxas 13.0 can give the registers of a loop-invariant operand to something else.
        varies = self.structure.block_of.get(op.a) is self.structure.block_of[op]
        on_tensor_cores = form.unit is not Unit.FMA and op.a.dtype.size_bytes <= 4
        return varies and on_tensor_cores and op.a in self._plan.made_by_products and not form.a_fragments.replicas

    def _packed(self, op: ops.Mma, form: ProductForm) -> Value:
        shape = (*op.a.shape[:-1], op.a.shape[-1] >> form.word_bits)
        words = Value(dataclasses.replace(op.a.type, dtype=uint32, shape=shape), op.a.name or "words")
        self.structure.insert_before(op, defined(ops.Bitcast(op.a), op.location, words))
        return words

    def _in_shared(self, op: ops.Mma, operand: Value, form: ProductForm, k_is_last: bool) -> tuple[Value, SharedLayout]:
        origin = _origin_of(operand)
        layout = self._shared_layout(operand, origin, form, k_is_last)
        origin_layout = layout.viewed(inverse(origin.bits))
        obstacle = self._no_rings or (self._lookahead.obstacle(origin.load) if origin.load else "")
        through_ring = origin.load is not None and not obstacle

        key = (origin.tile, origin_layout.bits_by_offset, origin_layout.width_bytes, through_ring or self._hoist or op)
        if key not in self._buffers:
            address = Value(ADDRESS, f"{operand.name or origin.tile.name or 'operand'}_shared")
            if origin.load and through_ring:
                ring = self._ring_for(origin.load, operand, origin_layout)
                self._buffers[key] = defined(cuda_ops.Acquire(ring), op.location, address)
                self.structure.insert_before(op, self._buffers[key], origin.load)
            else:
                self._buffers[key] = defined(cuda_ops.Stage(origin.tile, origin_layout), op.location, address)
                self.structure.insert_before(op, self._buffers[key], origin.tile if self._hoist else None)
                if origin.load:
                    self._plan.decisions.append(Decision(origin.load.location, "load", "not pipelined", obstacle))
        buffer = self._buffers[key]
        if isinstance(buffer, cuda_ops.Stage):
            buffer.for_wgmma |= form.unit is Unit.WGMMA
        else:
            buffer.ring.read_by_wgmma |= form.unit is Unit.WGMMA
            buffer.ring.read_by_threads |= form.unit is not Unit.WGMMA
        return buffer.result, layout

    def _shared_layout(self, operand: Value, origin: _Origin, form: ProductForm, k_is_last: bool) -> SharedLayout:
        """Keeps the axis that is contiguous in global memory so, if the instruction can read that."""
        matrix, size = Matrix.of(operand.type), operand.dtype.size_bytes
        k, outer = (matrix.columns, matrix.rows) if k_is_last else (matrix.rows, matrix.columns)
        contiguous = Footprint.of(origin.load, self._facts).contiguous if origin.load else ()
        outer_is_contiguous = bool(outer) and origin.bits[outer[0]] == (contiguous or (1,))[0]
        transposes = size == 2 or form.unit is Unit.FMA or (form.unit is Unit.MMA_SYNC and size > 2)
        wide_enough = form.unit is not Unit.WGMMA or size << len(outer) >= 32
        columns, rows = (outer, k) if outer_is_contiguous and transposes and wide_enough else (k, outer)
        return SharedLayout.in_panels(columns, rows, tuple(bit for bit in matrix.batch if origin.bits[bit]), size)

    def _ring_for(self, load: ops.Load | ops.Gather, operand: Value, layout: SharedLayout) -> Ring:
        copy, boxes, reason = self._choose_copy(load, operand.dtype, layout)
        argument = next((p.argument for p in self._kernel.parameters if p.value is load.array.pointer), "operand")
        in_loop = bool(self.structure.loops_around(load))
        alike = (
            ring for ring in self.loads_of if (ring.dtype, ring.layout, ring.copy) == (operand.dtype, layout, copy)
        )
        idle = (ring for ring in alike if all(self._take_turns(load, other) for other in self.loads_of[ring]))
        ring = next(idle, None) or Ring(f"{argument}_ring", operand.dtype, layout, copy, in_loop)
        kind = cuda_ops.LoadFill if isinstance(load, ops.Load) else cuda_ops.GatherFill
        fill = defined(kind(**load.fields(), ring=ring, boxes=boxes), load.location, Value(load.result.type))
        self.structure.insert_before(load, fill)
        self._plan.decisions.append(Decision(load.location, "load", f"pipelined, {copy.value}", reason))
        self.loads_of.setdefault(ring, []).append(load)
        return ring

    def _take_turns(self, first: Op, second: Op) -> bool:
        """Whether each load has a loop that the other is outside of. A loop gives back all its stages as it ends."""
        around_first, around_second = (set(self.structure.loops_around(load)) for load in (first, second))
        return bool(around_first - around_second) and bool(around_second - around_first)

    def _choose_copy(
        self, load: ops.Load | ops.Gather, dtype: DType, layout: SharedLayout
    ) -> tuple[Copy, Boxes | None, str]:
        if not _pads_with_zero(load):
            return Copy.THROUGH_REGISTERS, None, "its padding is not zero"
        loaded = load.result.dtype
        try:
            if not self._plan.uses_hopper:
                raise Declined("TMA is not in use")
            if loaded is not dtype and (loaded, dtype) != (float32, tfloat32):
                raise Declined(f"it is converted to {dtype}")
            return Copy.TMA, MappedArray.of(load, self._kernel).boxes(layout, dtype), ""
        except Declined as declined:
            reason = str(declined)
        run = async_run(Footprint.of(load, self._facts), layout)
        copies_words = loaded is dtype and dtype.size_bytes << len(run) >= _MIN_ASYNC_COPY_BYTES
        return Copy.ASYNC if copies_words else Copy.THROUGH_REGISTERS, None, reason


def async_run(footprint: Footprint, layout: SharedLayout) -> tuple[int, ...]:
    """The bits along which elements are neighbours in both memories, and are copied or padded together."""
    run: list[int] = []
    for bit, shared_bit in zip(footprint.vector, layout.bits_by_offset, strict=False):
        if bit != shared_bit or bit not in footprint.equally_active:
            break
        run.append(bit)
    return tuple(run)


def _origin_of(operand: Value) -> _Origin:
    matrix = Matrix.of(operand.type)
    tile, bits = operand, {bit: bit for bit in bits_of(operand.type.size - 1)}
    while isinstance(view := tile.producer, View):
        deeper = compose(bits, source_bits(view))
        if not all(deeper[bit] for bit in matrix.rows + matrix.columns):
            break
        tile, bits = view.source, deeper
    load = tile.producer
    if isinstance(load, ops.Cast) and load.rounding is None:
        loaded = _origin_of_cast(load.source)
        if loaded is not None:
            return _Origin(tile, bits, loaded)
    return _Origin(tile, bits, load if isinstance(load, ops.Load | ops.Gather) else None)


def _origin_of_cast(source: Value) -> ops.Load | ops.Gather | None:
    """A reshape keeps flat indices, so the load's tile and the cast's have the same bits."""
    while isinstance(source.producer, ops.Reshape):
        source = source.producer.source
    return source.producer if isinstance(source.producer, ops.Load | ops.Gather) else None


def _pads_with_zero(load: ops.Load | ops.Gather) -> bool:
    if isinstance(load, ops.Load):
        return not load.check_bounds or load.padding in (PaddingMode.ZERO, PaddingMode.UNDETERMINED)
    padding = 0 if load.padding is None else ops.constant_of(load.padding)
    return (
        padding is not None
        and (floats.to_bits(padding, load.array.dtype) if isinstance(padding, float) else padding) == 0
    )
