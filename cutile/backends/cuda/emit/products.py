"""Lowerings of products, on each of the three units."""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.emit import matrix_ptx
from cutile.backends.cuda.emit.emitter import Emitter, lower
from cutile.backends.cuda.emit.exchange import define
from cutile.backends.cuda.emit.held import Formula, Held, Registers, viewed
from cutile.backends.cuda.emit.operands import converted, note_reads
from cutile.backends.cuda.emit.shared_access import InShared, read_shared
from cutile.backends.cuda.layouts.bits import Bits, Index, bits_of, padded
from cutile.backends.cuda.layouts.registers import WARP, Layout
from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.products.instructions import Matrix, ProductForm, Unit
from cutile.base.dtypes import float32, uint32, uint64
from cutile.ir import Value, ops

_FMA_DEPTH_BITS = 2  # of K in one step, so that a K-major operand is read in vectors
_FMA_UNROLLED_BITS = 10  # of the multiply-adds in one trip of the rolled loop
_SPARE_REGISTERS = 32  # that ptxas wants beside the accumulator of one wgmma
_SHORT_SUM_DEPTH_BITS = 7
_SHORT_SUM_REGISTER_BITS = 6  # what fits beside the largest accumulator


@lower.register
def _product(op: cuda_ops.Product, e: Emitter) -> None:
    note_reads(e, op.a, op.b)
    by_unit = {Unit.WGMMA: _by_wgmma, Unit.MMA_SYNC: _by_mma_sync, Unit.FMA: _by_fma}
    e[op.result] = by_unit[op.form.unit](op, e)


@lower.register
def _await(op: cuda_ops.Await, e: Emitter) -> None:
    e.code.line(f"wgmma_wait<{op.pending}>();")
    for accumulator in op.accumulators:
        e.pin(e[accumulator])
    note_reads(e, *op.buffers)
    for result, accumulator in zip(op.results, op.accumulators, strict=True):
        define(e, result, e[accumulator], e.layouts[accumulator])


class _Depth:
    """The bits of K in each operand. A loop over K counts in A's."""

    def __init__(self, form: ProductForm) -> None:
        self.a, self.b = Matrix.of(form.a).columns, Matrix.of(form.b).rows
        self.a_to_b = dict(zip(self.a, self.b, strict=True))


def _fragment_bits(form: ProductForm) -> tuple[Bits, Bits, Bits]:
    """The register bits of A, B and the accumulator in one `mma.sync`, in the order of its operands.

    A zero stands for a row or column that the product lacks.
    """
    k, word, acc = _Depth(form), form.word_bits, Matrix.of(form.acc)
    a = (*k.a[:word], *padded(Matrix.of(form.a).rows, form.m_bits)[3:], *k.a[word + 2 : form.k_bits])
    b = (*k.b[:word], *k.b[word + 2 : form.k_bits])
    return a, b, (*padded(acc.columns, 1), *padded(acc.rows, form.m_bits)[3:])


def _words_of_a(op: cuda_ops.Product, e: Emitter) -> tuple[Held, Bits]:
    """A, from registers, numbered by the first element of each word; and the bits of one fragment."""
    word = op.form.word_bits
    return viewed(e[op.a], {bit: bit >> word for bit in bits_of(op.form.a.size - 1)}), _fragment_bits(op.form)[0][word:]


def _by_mma_sync(op: cuda_ops.Product, e: Emitter) -> Registers:
    form, k = op.form, _Depth(op.form)
    a_bits, b_bits, acc_bits = _fragment_bits(form)
    acc = e.copy(op.result.name, form.acc.dtype, e[op.acc], form.acc_layout, acc_bits)
    instruction = matrix_ptx.mma_sync(form, 1 << len(a_bits), 1 << len(b_bits), 1 << len(acc_bits))
    with e.code.loop(k.a[form.k_bits :]) as depth:
        if op.a_layout:
            tile, a_dtype = InShared(e.scalar(op.a), op.a_layout.offsets, form.a.dtype), form.a.dtype
            a: Held = read_shared(e, "a", tile, form.a_fragments.without(k.a[form.k_bits :]), depth, a_bits)
        else:
            (a, a_bits), a_dtype = _words_of_a(op, e), uint32
        tile = InShared(e.scalar(op.b), op.b_layout.offsets, form.b.dtype)
        b = read_shared(e, "b", tile, form.b_fragments.without(k.b[form.k_bits :]), depth.map(k.a_to_b), b_bits)
        with e.code.loop(acc.order[len(acc_bits) :]) as step:
            a_first = form.a_fragments.first_element ^ step.map(form.acc_to_a) ^ depth
            a_run = e.pointer_to(a, a_dtype, a_first, a_bits)
            e.call(
                instruction, f"&{acc.at(step)}", a_run, e.pointer_to(b, form.b.dtype, step.map(form.acc_to_b), b_bits)
            )
    return acc


def _by_fma(op: cuda_ops.Product, e: Emitter) -> Registers:
    form, k, dtype = op.form, _Depth(op.form), op.form.acc.dtype
    assert op.a_layout
    acc = e.copy(op.result.name, dtype, e[op.acc], form.acc_layout)
    split = max(_FMA_UNROLLED_BITS - len(acc.order), _FMA_DEPTH_BITS)

    def read(tile: InShared, fragments: Layout, bits: Bits, at: Index) -> Held:
        registers = read_shared(e, "fragment", tile, fragments.without(bits[_FMA_DEPTH_BITS:]), at)
        return converted(registers, tile.dtype, dtype)

    with e.code.loop(k.a[split:], rolled=True) as outer, e.code.loop(k.a[_FMA_DEPTH_BITS:split]) as middle:
        a_tile = InShared(e.scalar(op.a), op.a_layout.offsets, form.a.dtype)
        b_tile = InShared(e.scalar(op.b), op.b_layout.offsets, form.b.dtype)
        a = read(a_tile, form.a_fragments, k.a, outer ^ middle)
        b = read(b_tile, form.b_fragments, k.b, (outer ^ middle).map(k.a_to_b))
        with e.code.loop(k.a[:_FMA_DEPTH_BITS]) as depth, e.code.loop(acc.order) as step:
            x, y = a.at(step.map(form.acc_to_a) ^ depth), b.at(step.map(form.acc_to_b) ^ depth.map(k.a_to_b))
            total, fma = acc.at(step), "fmaf" if dtype is float32 else "fma"
            e.code.line(f"{total} = {f'{fma}({x}, {y}, {total})' if dtype.is_float else f'u32({total}) + {x} * {y}'};")
    return acc


def _by_wgmma(op: cuda_ops.Product, e: Emitter) -> Registers:
    form, layout, k = op.form, op.form.acc_layout, _Depth(op.form).a
    wgmma = _Wgmma(op, e)
    acc = e.declare(op.result.name, form.acc.dtype, layout, wgmma.acc_bits)
    overwrites = form.is_asynchronous and ops.constant_of(op.acc) == 0
    if not overwrites:
        e.assign(acc, e[op.acc], layout)
    if form.is_asynchronous:
        if not overwrites:
            _pin_before_fence(e, op.acc, acc)
        wgmma.issue(acc, Index(), k, Index(), overwrites=overwrites)
        return acc

    together, apart = acc.order[:_SHORT_SUM_REGISTER_BITS], acc.order[_SHORT_SUM_REGISTER_BITS:]
    with e.code.loop(k[_SHORT_SUM_DEPTH_BITS:]) as depth, e.code.loop(apart) as part:
        partial = e.declare("partial", form.acc.dtype, layout.without(apart), together)
        wgmma.issue(partial, part, k[:_SHORT_SUM_DEPTH_BITS], depth, overwrites=True)
        e.code.line("wgmma_wait<0>();")
        e.pin(partial)
        with e.code.loop(together) as step:
            e.code.line(f"{acc.at(part ^ step)} += {partial.at(step)};")
    return acc


def _pin_before_fence(e: Emitter, operand: Value, registers: Registers) -> None:
    """What a loop carries is complete already, and pins take time to compile."""
    if operand.producer and not isinstance(operand.producer, ops.For):
        e.pin(registers)


class _Wgmma:
    """The operands of one product, ready for the instruction."""

    def __init__(self, op: cuda_ops.Product, e: Emitter) -> None:
        self._e, self._form = e, op.form
        form, layout = op.form, op.form.acc_layout
        columns = Matrix.of(form.acc).columns
        self.acc_bits = (*_fragment_bits(form)[2], *(bit for bit in columns[3:] if bit in layout.registers))
        """The register bits that one instruction can cover."""
        warpgroup = Index.of(WARP, (0, 0, *layout.warps[2:]))
        self._b = _Descriptor(e, op.b, op.b_layout, Matrix.of(form.b).columns, warpgroup.map(form.acc_to_b))
        self._a: _Descriptor | Registers
        if op.a_layout:
            self._a = _Descriptor(e, op.a, op.a_layout, Matrix.of(form.a).rows, warpgroup.map(form.acc_to_a))
        else:
            words, a_bits = _words_of_a(op, e)
            self._a = e.copy("a", uint32, words, form.a_fragments.without(_Depth(form).a[: form.word_bits]), a_bits)
            _pin_before_fence(e, op.a, self._a)

    def issue(self, acc: Registers, part: Index, k_bits: Bits, k_start: Index, *, overwrites: bool) -> None:
        """`acc` holds the slice of the accumulator that starts at `part`, and gets the sum along `k_bits`."""
        e, form, a, b = self._e, self._form, self._a, self._b
        widest = (e.plan.launch_registers - _SPARE_REGISTERS).bit_length() - 1
        width, steps = min(len(self.acc_bits), len(acc.order), widest), k_bits[form.k_bits :]
        a_transposed = None if isinstance(a, Registers) else a.transposed
        instruction = matrix_ptx.wgmma(form, 1 << width, 1 << len(steps), a_transposed, b.transposed)
        a_to_b = _Depth(form).a_to_b
        e.code.line("wgmma_fence();")
        with e.code.loop(acc.order[width:]) as step:
            in_a = (part ^ step).map(form.acc_to_a) ^ k_start
            in_b = (part ^ step).map(form.acc_to_b) ^ k_start.map(a_to_b)
            if isinstance(a, Registers):
                a_steps = e.pointer_to(a, uint32, in_a, (*a.order[:2], *steps))
            else:
                a_steps = e.pointer_to(Formula(a.at), uint64, in_a, steps)
            b_steps = e.pointer_to(Formula(b.at), uint64, in_b, tuple(a_to_b[bit] for bit in steps))
            e.call(instruction, f"&{acc.at(step)}", a_steps, b_steps, "false" if overwrites else "true")
        e.code.line("wgmma_commit();")


class _Descriptor:
    """Of a `wgmma` operand whose axis other than K has the bits `outer` (PTX ISA, "Matrix Descriptor Format")."""

    def __init__(self, e: Emitter, operand: Value, layout: SharedLayout, outer: Bits, start: Index) -> None:
        offsets = [layout.plain[bit] for bit in outer]
        self.transposed = offsets[0] < layout.width_bytes
        next_panel = next((offset for offset in offsets if offset >= layout.width_bytes), 0) if self.transposed else 0
        address = InShared(e.scalar(operand), layout.plain, uint32).at(start)
        arguments = f"{address}, {next_panel or 16}, {8 * layout.width_bytes}, {layout.width_bytes}"
        self._name = e.code.constant("u64", "descriptor", f"matrix_descriptor({arguments})")
        self._steps = {bit: offset >> 4 for bit, offset in layout.plain.items()}

    def at(self, index: Index) -> str:
        return f"descriptor_at({self._name}, {index.map(self._steps)})"
