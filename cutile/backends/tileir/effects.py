"""Lowers printing and the grid dependency controls, which take and give a token as memory accesses do."""

from __future__ import annotations

from collections.abc import Sequence

from cutile.backends.tileir.arithmetic import apply
from cutile.backends.tileir.bytecode import BytecodeVersion, Id
from cutile.backends.tileir.emitter import Emitter
from cutile.base.dtypes import DType, int32, pointer_to
from cutile.ir import Fn, TileType, ops

_PRINT_LOCK = "cutile_print_lock"


def lower_wait_for_previous_grid(out: Emitter, op: ops.WaitForPreviousGrid, token: Id) -> Sequence[Id]:
    return out.emit("gdc_wait_tko", token_out=out.token_type, token=token)


def lower_launch_next_grid(out: Emitter, op: ops.LaunchNextGrid, token: Id) -> Sequence[Id]:
    return out.emit("gdc_launch_dependents_tko", token_out=out.token_type, token=token)


def lower_print(out: Emitter, op: ops.Print, token: Id) -> Sequence[Id]:
    conversions = [_with_length(spec, value.dtype) for spec, value in zip(op.formats, op.values, strict=True)]
    text = "".join(
        literal.replace("%", "%%") + spec for literal, spec in zip(op.texts, [*conversions, ""], strict=True)
    )
    if out.target.version > BytecodeVersion.V_13_1:
        return out.emit("print_tko", results=[out.token_type], format=text, args=out.numbers(op.values), token=token)

    # In 13.1 a print has no token, and those of different blocks interleave. A lock sees to both.
    word = TileType(int32)
    out.module.add_global(_PRINT_LOCK, out.type(TileType(int32, (1,))), bytes(4))
    lock = out.value("get_global", TileType(pointer_to(int32)), name=_PRINT_LOCK)
    free, taken = out.constant(0, word), out.constant(1, word)

    def exchange(state: Id, after: Id) -> Sequence[Id]:
        types = {"result": out.type(word), "token_out": out.token_type}
        ordering = {"order": "acq_rel", "scope": "device", "token": after}
        return out.emit("atomic_rmw_tko", mode="xchg", pointers=lock, update=state, **types, **ordering)

    with out.region([out.token_type]) as attempt:
        previous, token_after = exchange(taken, attempt.arguments[0])
        out.repeat_while(apply(out, Fn.EQ, word, previous, taken), [token_after])
    (token,) = out.emit("loop", results=[out.token_type], initial=[token], regions=[attempt])
    out.emit("print_tko", results=[], format=text, args=out.numbers(op.values))
    return exchange(free, token)[1:]


def _with_length(conversion: str, dtype: DType) -> str:
    length = "" if dtype.bitwidth < 64 else "l" if dtype.is_float else "ll"
    return conversion[:-1] + length + conversion[-1]
