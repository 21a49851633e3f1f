"""Chooses what the elements of a thread share: a word, one computation where they are equal, or a divisor's inverse."""

from __future__ import annotations

import math
from collections.abc import Mapping

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import Bits, source_bits
from cutile.backends.cuda.accesses import AccessForm
from cutile.backends.cuda.cuda_ops import RotatedGather
from cutile.backends.cuda.layouts.assigned import Layouts
from cutile.base.dtypes import bool_, float32
from cutile.ir import Fn, Kernel, Op, Value, View, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import control_flow_edges

_WORD_BITS = 32
_MIN_DIVISOR_BITS = 2  # an inverse pays from four quotients on
_HIDING_STEPS = frozenset({Fn.FLOORDIV, Fn.MOD, Fn.SHR, Fn.AND, *COMPARISONS})


def choose_words(kernel: Kernel, accesses: Mapping[ops.Access, AccessForm]) -> dict[Value, Bits]:
    """Gives the flat bits within a word, for each narrow tile that is loaded in words, or passed on from such a load.

    To take the words apart where branches join would be to wait for the load there.
    """
    words: dict[Value, Bits] = {}
    for op, form in accesses.items():
        is_read = type(op) in (ops.Load, ops.Gather, RotatedGather)
        if is_read and op.result.dtype.bitwidth in (8, 16) and op.result.dtype is not bool_:
            count = (_WORD_BITS // op.result.dtype.bitwidth).bit_length() - 1
            if len(form.vector) >= count:
                words[op.result] = form.vector[:count]
    edges = [edge for op in kernel.body.walk() for edge in control_flow_edges(op)]
    while passed_on := {target: words[source] for source, target in edges if source in words and target not in words}:
        words |= passed_on
    return words


def find_repeats(kernel: Kernel) -> dict[Value, Bits]:
    """Gives the flat bits along which a quotient or a test is constant, where a C++ compiler cannot see that."""
    on_tiles = (op for op in kernel.body.walk() if isinstance(op, ops.Elementwise) and op.result.shape)
    if not (hiding := [op for op in on_tiles if op.fn in _HIDING_STEPS]):
        return {}
    facts, repeats = Facts(kernel), {}
    for op in hiding:
        constant = facts[op.result].constant_bits
        if bits := tuple(bit for bit in constant if any(facts[value].steps.get(bit) for value in op.inputs)):
            repeats[op.result] = bits
    return repeats


def choose_shared_divisors(kernel: Kernel, layouts: Layouts) -> dict[Op, Bits]:
    """Gives the register bits along which a divisor stays the same, for each division that should invert it once."""
    divisions = (op for op in kernel.body.walk() if isinstance(op, ops.Elementwise) and op.fn is Fn.DIV)
    return {op: bits for op in divisions if len(bits := _bits_sharing_a_divisor(op, layouts)) >= _MIN_DIVISOR_BITS}


def _bits_sharing_a_divisor(op: ops.Elementwise, layouts: Layouts) -> Bits:
    if op.result.dtype is not float32 or op.rounding or op.flush_to_zero or op.result in layouts.rematerialized:
        return ()
    divisor, registers = op.inputs[1].producer, layouts[op.result].registers
    if isinstance(divisor, View):
        return tuple(bit for bit in registers if bit not in source_bits(divisor))
    # NVRTC multiplies for a power of two, and a negative divisor never takes the fast steps.
    return registers if isinstance(divisor, ops.Constant) and 0.5 < math.frexp(divisor.value)[0] < 1 else ()
