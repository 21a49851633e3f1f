"""Moves that open a loop or a branch, around other moves."""

from __future__ import annotations

import re

from cutile.conformance.programs.arrays import keep, load_new
from cutile.conformance.programs.operands import cast, condition, fit, pick, scalar
from cutile.conformance.programs.writer import Counter, Variable, Writer

MOST_DEPTH = 2


def keep_unread(w: Writer, first: int) -> None:
    """Stores the variables from position `first` on that nothing reads, which the compiler would remove."""
    names = re.findall(r"\w+", "\n".join(w.lines))
    for variable in w.variables[first:]:
        if names.count(variable.name) == 1:
            keep(w, variable)


def _carried(w: Writer) -> list[Variable]:
    carried = [w.let(pick(w)) for _ in range(w.random.choice((1, 1, 2)))]
    if w.chance(0.4):  # one of the same type, with which it can change places
        carried.append(w.let(load_new(w, carried[0].dtype, carried[0].shape)))
    return carried


def _body(w: Writer, carried: list[Variable], first: int) -> None:
    w.make_moves(w.random.randint(0, 3) if w.depth <= MOST_DEPTH else 0)
    updates = []
    for variable in carried:
        twins = [other for other in carried if (other.dtype, other.shape) == (variable.dtype, variable.shape)]
        if len(twins) > 1 and w.chance(0.5):
            updates.append(twins[twins.index(variable) - 1].name)
            continue
        new = cast(w, fit(w, pick(w), variable.shape), variable.dtype)
        mixed = f"{variable} + {new}" if variable.dtype.is_float else f"({variable} * 3) ^ {new}"
        updates.append(mixed if variable.dtype.name != "bool_" and w.chance(0.6) else new.name)
    keep_unread(w, first + w.chance(0.5) * len(w.variables))
    w.do(f"{', '.join(map(str, carried))} = {', '.join(updates)}")


def _keep_all(w: Writer, carried: list[Variable]) -> None:
    for variable in carried:
        w.let(variable)


def trip_count(w: Writer, most: int) -> str:
    """Constant, or the same for all blocks, or their own; and then perhaps zero."""
    match w.random.randrange(4):
        case 0:
            return str(most)
        case 1:
            return f"{scalar(w)} % {most + 1}"
    return w.parameter("n", most)


def for_loop(w: Writer) -> None:
    carried, counter, most = _carried(w), w.fresh("i"), w.random.randint(1, 4)
    bounds = trip_count(w, most)
    if w.chance(0.25):
        bounds = f"{w.random.choice(('0', '1', 'b'))}, {bounds}, {w.random.choice((1, 2))}"
    with w.for_loop(Counter(counter, most), bounds) as first:
        _perhaps_leave(w, "continue")
        _body(w, carried, first)
    _keep_all(w, carried)


def while_loop(w: Writer) -> None:
    carried, counter, most = _carried(w), w.fresh("i"), w.random.randint(1, 4)
    header = f"while {counter} + 1 < {trip_count(w, most)}:"
    w.do(f"{counter} = b * 0 - 1")
    with w.statement(), w.clause(header, [Counter(counter, most)]) as first:
        w.do(f"{counter} = {counter} + 1")
        _body(w, carried, first)
        if _perhaps_leave(w, w.random.choice(("break", "continue"))):
            _body(w, carried, len(w.variables))
    _keep_all(w, carried)


def _perhaps_leave(w: Writer, keyword: str) -> bool:
    if leaves := w.chance(0.3):
        with w.clause(f"if {condition(w)}:"):
            w.write(keyword)
    return leaves


def branch(w: Writer) -> None:
    carried, header = _carried(w), f"if {condition(w)}:"
    with w.statement():
        for each in (header, "else:")[: w.random.randint(1, 2)]:
            with w.clause(each) as first:
                _body(w, carried, first)
    _keep_all(w, carried)
