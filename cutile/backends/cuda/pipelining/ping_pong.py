"""Makes two warpgroups take turns at the tensor cores, so that one's arithmetic runs beside the other's products.

    for j:                             for j:
        products                 =>        take the turn;  products;  pass the turn
        wait;  arithmetic                  wait;  arithmetic

A warp stalls until its last `wgmma` on registers has started, so two warpgroups that fall into step stay so. That was
measured to happen in a rotated loop with many narrow instructions; with few or wide ones, turns cost 1 to 3%.
Assumes that barriers are placed. Declines if a warpgroup could wait for the other while it has the turn.
"""

from __future__ import annotations

from cutile.backends.cuda.cuda_ops import Barrier, PassTurn, Product, RingRelease, TakeTurn, WgmmaWait, defined
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.loops import innermost_loops
from cutile.backends.cuda.memory.allocation import SharedMemory
from cutile.backends.cuda.role import Role
from cutile.backends.cuda.target import WARPGROUP_THREADS
from cutile.ir import Block, ops

_MANY_STEPS, _WIDE_COLUMNS = 8, 128


def take_turns(role: Role, memory: SharedMemory, report: Report) -> None:
    kernel, has_turns = role.kernel, False
    loops = innermost_loops(kernel.body) if role.layouts.threads == 2 * WARPGROUP_THREADS else []
    for loop in filter(_falls_into_step, loops):
        try:
            turn = _turn_in(loop, memory)
        except Declined as declined:
            report.add(loop, "loop", "no ping-pong", declined)
        else:
            take, give = (defined(op, loop.location) for op in (TakeTurn(), PassTurn()))
            loop.body.ops[turn], has_turns = [take, *loop.body.ops[turn], give], True
            report.add(loop, "loop", "ping-pong")
    if has_turns:  # once for all loops: a second pass before the first is taken would open the barrier
        first, last = (defined(op, kernel.location) for op in (PassTurn(only=1), TakeTurn(only=0)))
        kernel.body.ops = [first, *kernel.body.ops, last]


def _falls_into_step(loop: ops.For) -> bool:
    rotated = [op.form for op in loop.body.walk() if isinstance(op, Product) and op.a in loop.carried]
    is_deep = any(form.a.shape[-1] >> form.k_bits >= _MANY_STEPS for form in rotated)
    return is_deep and sum(form.acc.shape[-1] for form in rotated) < _WIDE_COLUMNS


def _turn_in(loop: ops.For, memory: SharedMemory) -> slice:
    """The ops from the first product up to the first wait."""
    if any(isinstance(op, Barrier) or op in memory.exchanges for op in loop.body.walk()):
        raise Declined("the warpgroups meet in each iteration")
    body = loop.body.ops
    turn = slice(*(next(i for i, op in enumerate(body) if isinstance(op, kind)) for kind in (Product, WgmmaWait)))
    if any(isinstance(op, RingRelease) for op in Block(ops=body[turn]).walk()):
        raise Declined("a stage is handed back between its products")
    return turn
