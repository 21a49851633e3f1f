"""Chooses the instruction for a product, and with it the layout of the accumulator.

The fragments are those of the PTX ISA's "Warp Level Matrix Multiply-Accumulate Instructions". With p elements
in a 32-bit word, the five lane bits select (k / p % 4, m % 8) of A, (k / p % 4, n % 8) of B, and
(n / 2 % 4, m % 8) of the accumulator. `wgmma` stacks four such warps along M.

A product may be too short for `mma.sync` along M or N. Lanes then repeat each other's work, and registers are spare.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits, axis_bits, bits_of, matching_bits
from cutile.backends.cuda.layouts.bits import padded
from cutile.backends.cuda.layouts.registers import LANE_BITS, Layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.target import SCALAR_REGISTERS, WARPGROUP_THREADS, Target
from cutile.base import dtypes
from cutile.ir import TileType, ops

MAX_ACCUMULATOR_REGISTERS = 128
_MAX_OPERAND_REGISTERS = 64
PARTIAL_SUM_DEPTH_BITS = 7  # of K: an fp8 wgmma keeps enough bits for a sum this long
PARTIAL_SUM_REGISTER_BITS = 6  # what fits beside the largest accumulator
FP8 = (dtypes.float8_e4m3fn, dtypes.float8_e5m2)
PTX_TYPES = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.tfloat32: "tf32",
    dtypes.float8_e4m3fn: "e4m3",
    dtypes.float8_e5m2: "e5m2",
    dtypes.int8: "s8",
    dtypes.uint8: "u8",
    dtypes.int32: "s32",
    dtypes.float32: "f32",
    dtypes.float64: "f64",
}


class Unit(enum.Enum):
    WGMMA = "wgmma"
    MMA_SYNC = "mma.sync"
    FMA = "fused multiply-add"


@dataclass(frozen=True)
class Matrix:
    """The flat bits of an operand or of the accumulator."""

    batch: Bits
    rows: Bits
    columns: Bits

    @staticmethod
    def of(tile: TileType) -> Matrix:
        batch = axis_bits(tile.shape, 0) if len(tile.shape) == 3 else ()
        return Matrix(batch, axis_bits(tile.shape, -2), axis_bits(tile.shape, -1))


@dataclass(frozen=True)
class ProductForm:
    unit: Unit
    a: TileType
    b: TileType
    acc: TileType
    acc_layout: Layout
    m_bits: int = 0  # one instruction covers 2 ** m_bits rows in each warp
    k_bits: int = 0
    acc_bits: int = 0  # and at most 2 ** acc_bits registers of the accumulator, for wgmma
    promotes_partial_sums: bool = False  # the sums inside an fp8 wgmma keep few bits, so they are added up outside it
    pairs_rows: bool = False  # a thread's two rows are neighbours, and not 8 apart. A must then come from registers

    @property
    def is_asynchronous(self) -> bool:
        return self.unit is Unit.WGMMA and not self.promotes_partial_sums

    @property
    def partial_sum_registers(self) -> int:
        return self.promotes_partial_sums << min(len(self.acc_layout.registers), PARTIAL_SUM_REGISTER_BITS)

    @property
    def word_bits(self) -> int:
        """How many low bits of K count within one register."""
        return max(4 // self.a.dtype.size_bytes, 1).bit_length() - 1

    @property
    def suits_registers(self) -> bool:
        """Whether A can be given in them."""
        if self.unit is Unit.FMA or self.a.dtype.size_bytes > 4 or self.a_fragments.replicas:
            return False
        return 1 << len(self.a_words.registers) <= _MAX_OPERAND_REGISTERS

    def rows_of(self, tile: TileType) -> Bits:
        """Of A or the accumulator, in the order in which the instruction numbers them."""
        return _row_order(Matrix.of(tile).rows, self.pairs_rows)

    @property
    def acc_to_a(self) -> dict[int, int]:
        return self._shared_bits(self.a, Matrix.of(self.acc).columns)

    @property
    def acc_to_b(self) -> dict[int, int]:
        return self._shared_bits(self.b, Matrix.of(self.acc).rows)

    def _shared_bits(self, operand: TileType, unrelated: Bits) -> dict[int, int]:
        return {c: bit for c, bit in matching_bits(self.acc.shape, operand.shape).items() if c not in unrelated}

    @property
    def a_fragments(self) -> Layout:
        projected = self.acc_layout.map(self.acc_to_a, self.a.size)
        return self._fragments(projected, Matrix.of(self.a).columns, self.rows_of(self.a))

    @property
    def b_fragments(self) -> Layout:
        b = Matrix.of(self.b)
        return self._fragments(self.acc_layout.map(self.acc_to_b, self.b.size), b.rows, b.columns)

    def _fragments(self, projected: Layout, k: Bits, outer: Bits) -> Layout:
        if self.unit is Unit.FMA:
            return projected
        return Layout(projected.extent, (*k[self.word_bits :][:2], *padded(outer, 3), *projected.warps))

    @property
    def a_words(self) -> Layout:
        """The layout of A's fragments once they are packed into words."""
        to_words = {bit: bit >> self.word_bits for bit in bits_of(self.a.size - 1)}
        return self.a_fragments.map(to_words, self.a.size >> self.word_bits)


def choose_form(op: ops.Mma, plan: Plan, *, by_rows: bool, pairs_rows: bool = False) -> tuple[ProductForm, str]:
    """The fastest form, and why faster ones declined. With `by_rows`, warps split the rows before the columns."""
    types, threads, target = (op.a.type, op.b.type, op.acc.type), plan.threads, plan.target
    acc = Matrix.of(op.acc.type)
    shape = _mma_sync_shape(op, target)
    if shape is None:
        return ProductForm(Unit.FMA, *types, _fma_layout(op.acc.type, threads)), f"no tensor cores for {op.a.dtype}"
    m_bits, k_bits = shape
    if not _suits_tensor_cores(op, m_bits, k_bits):
        reason = f"tensor cores need a depth of {1 << k_bits}, and {1 << m_bits} rows or 8 columns"
        return ProductForm(Unit.FMA, *types, _fma_layout(op.acc.type, threads)), reason

    lanes = (*padded(acc.columns[1:], 2), *padded(_row_order(acc.rows, pairs_rows), 3))
    warp_bits = threads.bit_length() - 1 - LANE_BITS
    reason = _why_not_wgmma(op, threads) if target.is_hopper else "wgmma is not in use"
    if not reason:
        # A warpgroup that splits N must start at a whole panel of an N-major operand.
        warps = (*acc.rows[4:6], *acc.batch, *acc.rows[6:][::-1], *acc.columns[6:][::-1])
        layout = Layout(op.acc.type.size - 1, lanes + padded(warps, warp_bits))  # a spare warpgroup repeats the work
        if 1 << len(layout.registers) <= MAX_ACCUMULATOR_REGISTERS:
            is_one_partial_sum = ops.constant_of(op.acc) == 0 and op.a.shape[-1] <= 1 << PARTIAL_SUM_DEPTH_BITS
            promotes = op.a.dtype in FP8 and not (op.fast_accumulate or is_one_partial_sum)
            acc_bits = (plan.launch_registers - SCALAR_REGISTERS).bit_length() - 1
            return ProductForm(Unit.WGMMA, *types, layout, m_bits, k_bits, acc_bits, promotes, pairs_rows), ""
        reason = f"the accumulator is too large for {threads} threads"
    rows, columns = acc.rows[m_bits:], acc.columns[3:]
    spread = (*rows[::-1], *columns[::-1]) if by_rows else _squarest_split(rows, columns[1:]) + columns[:1]
    layout = Layout(op.acc.type.size - 1, (*lanes, *padded((*acc.batch, *spread), warp_bits)))
    return ProductForm(Unit.MMA_SYNC, *types, layout, m_bits, k_bits, pairs_rows=pairs_rows), reason


def _row_order(rows: Bits, pairs_rows: bool) -> Bits:
    return (*rows[1:4], rows[0], *rows[4:]) if pairs_rows else rows


def computed_size(op: ops.Mma, target: Target) -> int:
    """The size of the accumulator, with the rows or columns that `mma.sync` adds to a short one."""
    shape, (rows, columns) = _mma_sync_shape(op, target), op.acc.shape[-2:]
    if shape is None or not _suits_tensor_cores(op, *shape):
        return op.acc.type.size
    return op.acc.type.size * max((1 << shape[0]) // rows, 8 // columns, 1)


def _suits_tensor_cores(op: ops.Mma, m_bits: int, k_bits: int) -> bool:
    rows, columns = op.acc.shape[-2:]
    return op.a.shape[-1] >= 1 << k_bits and (rows >= 1 << m_bits or columns >= 8)


def may_use_wgmma(op: ops.Mma) -> bool:
    rows, columns = op.acc.shape[-2:]
    return op.a.dtype.size_bytes < 8 and op.a.dtype is not dtypes.float32 and rows >= 64 and columns >= 8


def _why_not_wgmma(op: ops.Mma, threads: int) -> str:
    if not may_use_wgmma(op):
        return "wgmma needs at least 64 rows and 8 columns, and no float64"
    if threads < WARPGROUP_THREADS:
        return "wgmma needs 128 threads"
    if threads > 2 * WARPGROUP_THREADS:  # ptxas cannot spill the operands of a wgmma, and gives up
        return f"each of {threads} threads has too few registers for wgmma"
    return ""


def _mma_sync_shape(op: ops.Mma, target: Target) -> tuple[int, int] | None:
    """The bits of M and of K that the largest `mma.sync` covers."""
    dtype = op.a.dtype
    if target.capability < (8, 0):
        return {dtypes.float16: (4, 3), dtypes.int8: (3, 4), dtypes.uint8: (3, 4)}.get(dtype)
    if dtype is dtypes.float32:
        return None
    if dtype is dtypes.float64:
        return (4, 3) if target.is_hopper and op.a.shape[-2] >= 16 and op.a.shape[-1] >= 8 else (3, 2)
    return 4, (32 // dtype.size_bytes).bit_length() - 1


def _squarest_split(rows: Bits, columns: Bits) -> Bits:
    """The bits in the order that keeps what is left most nearly square, which minimises the operands' traffic."""
    ranked = [(rank, is_row, bit) for is_row, bits in enumerate((columns, rows)) for rank, bit in enumerate(bits)]
    return tuple(bit for _, _, bit in sorted(ranked, reverse=True))


def _fma_layout(tile: TileType, threads: int) -> Layout:
    """Each thread keeps runs of four columns, and a warp covers 4 x 8 such runs."""
    acc = Matrix.of(tile)
    run = acc.columns[:2]
    order = (*run, *acc.columns[2:5], *acc.rows[:2], *acc.batch, *_squarest_split(acc.rows[2:], acc.columns[3:]))
    return Layout.blocked(tile.size, threads, tuple(dict.fromkeys(order)), len(run))
