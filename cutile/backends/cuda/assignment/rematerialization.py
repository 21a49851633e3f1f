"""Which tiles are cheaper to compute again, wherever they are used, than to keep or convert."""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import Fetch
from cutile.ir import Block, Fn, Op, Positional, Value, View, ops
from cutile.ir.functions import COMPARISONS, DIVISIONS
from cutile.ir.rewriting import all_blocks

_MAX_COST = 24
_CHEAP = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.FMA, Fn.AND, Fn.OR, Fn.XOR, Fn.NOT, Fn.SHL, Fn.SHR, Fn.SELECT, *COMPARISONS}


def find_rematerialized(body: Block) -> set[Value]:
    """The tiles whose elements are short expressions of their index and of scalars."""
    costs, kept = dict[Value, int](), _divisions_before_fills(body)
    for op in body.walk():
        if isinstance(op, Positional) and op.result.type.size > 1 and op not in kept:
            tiles = [operand for operand in op.operands() if operand.type.size > 1]
            if all(x in costs for x in tiles) and (cost := _cost(op, sum(costs[x] for x in tiles))) <= _MAX_COST:
                costs[op.result] = cost
    return set(costs)


def _divisions_before_fills(body: Block) -> set[Op]:
    """NVVM does not hoist a division by a run-time number, so a producer would repeat it for every stage."""
    filling = [block for block in all_blocks(body) if any(isinstance(op, Fetch) for op in block.ops)]
    divisions = (op for op in body.walk() if isinstance(op, ops.Elementwise) and op.fn in DIVISIONS) if filling else ()
    return {op for op in divisions if ops.constant_of(op.inputs[1]) is None and all(op not in x.ops for x in filling)}


def _cost(op: Op, of_operands: int) -> int:
    if isinstance(op, ops.Elementwise) and op.fn not in _CHEAP:
        return 2 * of_operands + 4  # its C++ may repeat an operand
    return of_operands if isinstance(op, View | ops.Constant) else of_operands + 1
