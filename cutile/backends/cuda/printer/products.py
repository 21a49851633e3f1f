"""Lowerings of products, on each of the three units."""

from __future__ import annotations

from cutile.analysis.flat_bits import Bits, bits_of
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.bits import Index, padded
from cutile.backends.cuda.layouts.registers import WARP, Layout
from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.printer import matrix_ptx
from cutile.backends.cuda.printer.casts import converted
from cutile.backends.cuda.printer.elements import Elements, Expression, Registers, viewed
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.backends.cuda.printer.shared_access import InShared, read_shared
from cutile.backends.cuda.product_forms import (
    PARTIAL_SUM_DEPTH_BITS,
    PARTIAL_SUM_REGISTER_BITS,
    Matrix,
    ProductForm,
    Unit,
)
from cutile.base.dtypes import float32, uint32, uint64
from cutile.ir import LoopLike, Value, ops

_FMA_DEPTH_BITS = 2  # of K in one step, so that a K-major operand is read in vectors
_FMA_UNROLLED_BITS = 10  # of the multiply-adds in one trip of the rolled loop


@lower.register
def _product(op: cuda_ops.Product, p: Printer) -> None:
    by_unit = {Unit.WGMMA: _by_wgmma, Unit.MMA_SYNC: _by_mma_sync, Unit.FMA: _by_fma}
    p[op.result] = by_unit[op.form.unit](op, p)


@lower.register
def _wgmma_wait(op: cuda_ops.WgmmaWait, p: Printer) -> None:
    p.code.line(f"wgmma_wait<{op.pending}>();")
    for accumulator in op.accumulators:
        p.pin(p[accumulator])
    for result, accumulator in zip(op.results, op.accumulators, strict=True):
        p[result] = p[accumulator]


@lower.register
def _turn(op: cuda_ops.TakeTurn | cuda_ops.PassTurn, p: Printer) -> None:
    with p.code.when([] if op.only is None else [f"{WARP} / 4 == {op.only}"]):
        p.code.line(f"{'take_turn' if isinstance(op, cuda_ops.TakeTurn) else 'pass_turn'}({WARP} / 4);")


def _address(p: Printer, buffer: Value, offset: Value | None) -> str:
    return p.scalar(buffer) + (f" + {p.scalar(offset)}" if offset else "")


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
    a = (*k.a[:word], *padded(form.rows_of(form.a), form.m_bits)[3:], *k.a[word + 2 : form.k_bits])
    b = (*k.b[:word], *k.b[word + 2 : form.k_bits])
    return a, b, (*padded(acc.columns, 1), *padded(form.rows_of(form.acc), form.m_bits)[3:])


def _words_of_a(op: cuda_ops.Product, p: Printer) -> tuple[Elements, Bits]:
    """A, from registers, numbered by the first element of each word; and the bits of one fragment."""
    word = op.form.word_bits
    return viewed(p[op.a], {bit: bit >> word for bit in bits_of(op.form.a.size - 1)}), _fragment_bits(op.form)[0][word:]


def _by_mma_sync(op: cuda_ops.Product, p: Printer) -> Registers:
    form, k = op.form, _Depth(op.form)
    a_bits, b_bits, acc_bits = _fragment_bits(form)
    acc = p.copy(op.result.name, form.acc.dtype, p[op.acc], form.acc_layout, acc_bits)
    instruction = matrix_ptx.mma_sync(form, 1 << len(a_bits), 1 << len(b_bits), 1 << len(acc_bits))
    with p.code.loop(k.a[form.k_bits :]) as depth:
        if op.a_layout:
            tile, a_dtype = InShared(_address(p, op.a, op.a_offset), op.a_layout.offsets, form.a.dtype), form.a.dtype
            a: Elements = read_shared(p, "a", tile, form.a_fragments.without(k.a[form.k_bits :]), depth, a_bits)
        else:
            (a, a_bits), a_dtype = _words_of_a(op, p), uint32
        tile = InShared(_address(p, op.b, op.b_offset), op.b_layout.offsets, form.b.dtype)
        b = read_shared(p, "b", tile, form.b_fragments.without(k.b[form.k_bits :]), depth.map(k.a_to_b), b_bits)
        with p.code.loop(acc.order[len(acc_bits) :]) as step:
            a_first = form.a_fragments.first_element ^ step.map(form.acc_to_a) ^ depth
            a_run = p.pointer_to(a, a_dtype, a_first, a_bits)
            p.call(
                instruction, f"&{acc.at(step)}", a_run, p.pointer_to(b, form.b.dtype, step.map(form.acc_to_b), b_bits)
            )
    return acc


def _by_fma(op: cuda_ops.Product, p: Printer) -> Registers:
    form, k, dtype = op.form, _Depth(op.form), op.form.acc.dtype
    assert op.a_layout
    acc = p.copy(op.result.name, dtype, p[op.acc], form.acc_layout)
    split = max(_FMA_UNROLLED_BITS - len(acc.order), _FMA_DEPTH_BITS)

    def read(tile: InShared, fragments: Layout, bits: Bits, at: Index) -> Elements:
        registers = read_shared(p, "fragment", tile, fragments.without(bits[_FMA_DEPTH_BITS:]), at)
        return converted(p, registers, tile.dtype, dtype, fragments, high=0)

    with p.code.loop(k.a[split:], rolled=True) as outer, p.code.loop(k.a[_FMA_DEPTH_BITS:split]) as middle:
        a_tile = InShared(_address(p, op.a, op.a_offset), op.a_layout.offsets, form.a.dtype)
        b_tile = InShared(_address(p, op.b, op.b_offset), op.b_layout.offsets, form.b.dtype)
        a = read(a_tile, form.a_fragments, k.a, outer ^ middle)
        b = read(b_tile, form.b_fragments, k.b, (outer ^ middle).map(k.a_to_b))
        with p.code.loop(k.a[:_FMA_DEPTH_BITS]) as depth, p.code.loop(acc.order) as step:
            x, y = a.at(step.map(form.acc_to_a) ^ depth), b.at(step.map(form.acc_to_b) ^ depth.map(k.a_to_b))
            total, fma = acc.at(step), "fmaf" if dtype is float32 else "fma"
            p.code.line(f"{total} = {f'{fma}({x}, {y}, {total})' if dtype.is_float else f'u32({total}) + {x} * {y}'};")
    return acc


def _by_wgmma(op: cuda_ops.Product, p: Printer) -> Registers:
    form, layout, k = op.form, op.form.acc_layout, _Depth(op.form).a
    wgmma = _Wgmma(op, p)
    acc = p.declare(op.result.name, form.acc.dtype, layout, wgmma.acc_bits)
    overwrites = form.is_asynchronous and ops.constant_of(op.acc) == 0
    if not overwrites:
        p.assign(acc, p[op.acc], layout)
    if form.is_asynchronous:
        if not overwrites:
            _pin_before_fence(p, op.acc, acc)
        wgmma.issue(acc, Index(), *_depth_of_part(op), overwrites=overwrites)
        if op.part == op.parts - 1:
            p.code.line("wgmma_commit();")
        return acc

    together, apart = acc.order[:PARTIAL_SUM_REGISTER_BITS], acc.order[PARTIAL_SUM_REGISTER_BITS:]
    with p.code.loop(k[PARTIAL_SUM_DEPTH_BITS:]) as depth, p.code.loop(apart) as part:
        partial = p.declare("partial", form.acc.dtype, layout.without(apart), together)
        wgmma.issue(partial, part, k[:PARTIAL_SUM_DEPTH_BITS], depth, overwrites=True)
        p.code.line("wgmma_commit();")
        p.code.line("wgmma_wait<0>();")
        p.pin(partial)
        with p.code.loop(together) as step:
            p.code.line(f"{acc.at(part ^ step)} += {partial.at(step)};")
    return acc


def _depth_of_part(op: cuda_ops.Product) -> tuple[Bits, Index]:
    """The bits of K that the op covers, and where it starts."""
    k = _Depth(op.form).a
    within = k[: len(k) - op.parts.bit_length() + 1]
    return within, Index(constant=op.part * k[0] << len(within))


def _pin_before_fence(p: Printer, operand: Value, registers: Registers) -> None:
    """What a loop carries is complete already, and pins take time to compile."""
    if operand.producer and not isinstance(operand.producer, LoopLike) and not cuda_ops.is_in_flight(operand):
        p.pin(registers)


class _Wgmma:
    """The operands of one product, ready for the instruction."""

    def __init__(self, op: cuda_ops.Product, p: Printer) -> None:
        self._p, self._form = p, op.form
        form, layout = op.form, op.form.acc_layout
        columns = Matrix.of(form.acc).columns
        self.acc_bits = (*_fragment_bits(form)[2], *(bit for bit in columns[3:] if bit in layout.registers))
        """The register bits that one instruction can cover."""
        warpgroup = Index.of(WARP, (0, 0, *layout.warps[2:]))
        self._b = _Descriptor(
            p, _address(p, op.b, op.b_offset), op.b_layout, Matrix.of(form.b).columns, warpgroup.map(form.acc_to_b)
        )
        self._a: _Descriptor | Registers
        if op.a_layout:
            self._a = _Descriptor(
                p, _address(p, op.a, op.a_offset), op.a_layout, Matrix.of(form.a).rows, warpgroup.map(form.acc_to_a)
            )
        else:
            words, a_bits = _words_of_a(op, p)
            k, (within, start) = _Depth(form).a, _depth_of_part(op)
            held = form.a_fragments.without((*k[: form.word_bits], *k[len(within) :]))
            self._a = p.declare("a", uint32, held, a_bits)
            p.assign(self._a, words, held, start)
            _pin_before_fence(p, op.a, self._a)

    def issue(self, acc: Registers, part: Index, k_bits: Bits, k_start: Index, *, overwrites: bool) -> None:
        """Starts the sum along `k_bits` into `acc`, which is the slice of the accumulator that starts at `part`."""
        p, form, a, b = self._p, self._form, self._a, self._b
        width, steps = min(len(self.acc_bits), len(acc.order), form.acc_bits), k_bits[form.k_bits :]
        a_transposed = None if isinstance(a, Registers) else a.transposed
        is_fresh = overwrites and form.is_asynchronous
        instruction = matrix_ptx.wgmma(form, 1 << width, 1 << len(steps), a_transposed, b.transposed, is_fresh=is_fresh)
        a_to_b = _Depth(form).a_to_b
        p.code.line("wgmma_fence();")
        with p.code.loop(acc.order[width:]) as step:
            in_a = (part ^ step).map(form.acc_to_a) ^ k_start
            in_b = (part ^ step).map(form.acc_to_b) ^ k_start.map(a_to_b)
            if isinstance(a, Registers):
                a_steps = p.pointer_to(a, uint32, in_a, (*a.order[:2], *steps))
            else:
                a_steps = p.pointer_to(Expression(a.at), uint64, in_a, steps)
            b_steps = p.pointer_to(Expression(b.at), uint64, in_b, tuple(a_to_b[bit] for bit in steps))
            p.call(instruction, f"&{acc.at(step)}", a_steps, b_steps, "false" if overwrites else "true")


class _Descriptor:
    """Describes a `wgmma` operand whose axis other than K has the bits `outer` (PTX ISA, "Matrix Descriptor")."""

    def __init__(self, p: Printer, operand: str, layout: SharedLayout, outer: Bits, start: Index) -> None:
        offsets = [layout.plain[bit] for bit in outer]
        self.transposed = offsets[0] < layout.width_bytes
        next_panel = next((offset for offset in offsets if offset >= layout.width_bytes), 0) if self.transposed else 0
        address = InShared(operand, layout.plain, uint32).at(start)
        arguments = f"{address}, {next_panel or 16}, {8 * layout.width_bytes}, {layout.width_bytes}"
        self._name = p.code.constant("u64", "descriptor", f"matrix_descriptor({arguments})")
        self._steps = {bit: offset >> 4 for bit, offset in layout.plain.items()}

    def at(self, index: Index) -> str:
        return f"descriptor_at({self._name}, {index.map(self._steps)})"
