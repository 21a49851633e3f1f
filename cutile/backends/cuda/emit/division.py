"""Divides many elements by each divisor, which is inverted once.

That gives the same bits as `div.rn`, which is slower, and far slower on tiny dividends such as a softmax has.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.emit.emitter import Emitter
from cutile.backends.cuda.emit.held import Held, Registers
from cutile.backends.cuda.layouts.bits import Bits, Index
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.views import View, source_bits
from cutile.backends.cuda.structure import Structure
from cutile.base.dtypes import float32
from cutile.ir import Fn, ops

_MIN_SHARED_BITS = 2
_BATCH_BITS = 3


def bits_that_share_divisor(op: ops.Elementwise, e: Emitter) -> Bits:
    """The register bits along which the divisor stays the same, if the op is one for `divide_by_shared`."""
    exact = op.fn is Fn.DIV and op.result.dtype is float32 and not op.rounding and not op.flush_to_zero
    if not exact or op.result in e.layouts.formulas or not isinstance(view := op.inputs[1].producer, View):
        return ()
    shared = tuple(bit for bit in e.layouts[op.result].registers if bit not in source_bits(view))
    return shared if len(shared) >= _MIN_SHARED_BITS else ()


def divide_by_shared(op: ops.Elementwise, e: Emitter, shared: Bits) -> None:
    layout, (dividend, divisor) = e.layouts[op.result], (e[value] for value in op.inputs)
    if len(shared) > _BATCH_BITS and not e.code.rolled and _follows_loop_of_products(op, e):
        e[op.result] = _divide_in_batches(e, op.result.name, dividend, divisor, layout, shared[:_BATCH_BITS])
    else:
        e[op.result] = _divide(e, op.result.name, dividend, divisor, layout, shared)


def _follows_loop_of_products(op: ops.Elementwise, e: Emitter) -> bool:
    siblings = Structure(e.role.body).block_of[op].ops
    loops = (each for each in siblings[: siblings.index(op)] if isinstance(each, ops.For | ops.Loop))
    return any(isinstance(inner, cuda_ops.Product) for loop in loops for inner in loop.body.walk())


def _divide(e: Emitter, hint: str, dividend: Held, divisor: Held, layout: Layout, shared: Bits) -> Registers:
    result, ranges = e.declare(hint, float32, layout), e.code.name("ranges")
    e.code.line(f"QuotientRange {ranges};")
    with e.each(layout) as index:
        e.code.line(f"{ranges}.add_dividend({dividend.at(index)});")
    with e.each(layout, shared) as index:
        e.code.line(f"{ranges}.add_divisor({divisor.at(index)});")
    for header, precision in ((f"if ({ranges}.fits())", "float"), ("else", "double")):
        with e.code.block(header), e.each(layout, shared) as first:
            inverse = e.code.name("inverse")
            e.code.line(f"{precision} {inverse};")
            e.code.line(f"invert_divisor({inverse}, {divisor.at(first)});")
            with e.code.loop(shared) as step:
                arguments = f"{dividend.at(first ^ step)}, {divisor.at(first)}, {inverse}"
                e.code.line(f"{result.at(first ^ step)} = quotient_by({arguments});")
    return result


def _divide_in_batches(e: Emitter, hint: str, dividend: Held, divisor: Held, layout: Layout, batch: Bits) -> Registers:
    """A rolled loop, for where moves cost little: written out, this would be a sixth of attention's compile time.

    Registers have no run-time subscripts. So each trip takes a batch from the front of a queue, and adds its quotients
    at the back.
    """
    queue = e.copy(hint, float32, dividend, layout, batch)
    divisors = e.copy("divisors", float32, divisor, layout.without(batch))
    trips = queue.order[len(batch) :]
    with e.code.loop(trips, rolled=True):
        quotients = _divide(e, "quotients", queue, divisors, layout.without(trips), batch)
        e.code.line(f"push_back({queue.name}, {quotients.name});")
        e.code.line(f"push_back({divisors.name}, {{{divisors.at(Index())}}});")
    return queue
