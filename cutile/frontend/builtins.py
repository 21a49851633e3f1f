"""The builtins and library functions that kernels can call. Each stand-in takes the frame, and then the arguments."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import math
import operator
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from cutile.base.errors import TileTypeError, TileValueError
from cutile.frontend import members, operators, records
from cutile.frontend.frame import Frame
from cutile.frontend.histories import Histories
from cutile.frontend.ranges import Range, make_range
from cutile.frontend.sequences import items_of
from cutile.frontend.values import constant_integer, fields_of, is_record
from cutile.language.checks import advice_on_constants
from cutile.language.operands import converted, numeric, promote
from cutile.language.protocol import (
    KernelObject,
    Tile,
    concatenate,
    constant_of,
    describe,
    is_numeric,
    length,
    to_text,
)

StandIn = TypeVar("StandIn", bound=Callable[..., Any])

_STAND_INS: dict[object, Callable[..., Any]] = {}
_MATH = frozenset(function for function in vars(math).values() if inspect.isbuiltin(function))
_MATH_AT_RUN_TIME = frozenset({
    math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p, math.sqrt, math.cbrt, math.hypot,
    math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atan2, math.sinh, math.cosh, math.tanh,
    math.asinh, math.acosh, math.atanh, math.erf, math.erfc, math.lgamma, math.copysign, math.isnan, math.isinf,
    math.isfinite,
})  # fmt: skip
"""Those that mean the same as the operation of their name."""


def find(callee: Any) -> Callable[[Frame, tuple[Any, ...], dict[str, Any]], Any] | None:
    if not (inspect.isroutine(callee) or isinstance(callee, type)):  # other objects may not even be hashable
        return None
    stand_in = functools.partial(_math, callee) if callee in _MATH else _STAND_INS.get(callee)
    return functools.partial(_call, callee.__name__, stand_in) if stand_in else None


def _call(name: str, stand_in: Callable[..., Any], frame: Frame, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        _signature(stand_in).bind(frame, *args, **kwargs)
    except TypeError as mismatch:
        raise TileTypeError(f"{name}() in a kernel: {mismatch}") from None
    return stand_in(frame, *args, **kwargs)


_signature = functools.lru_cache(maxsize=128)(inspect.signature)


def refusal(callee: object) -> str:
    """The message for a call of something that has no stand-in."""
    name = getattr(callee, "__name__", type(callee).__name__)
    if isinstance(callee, type) and callee.__module__ != "builtins":
        return (
            f"Kernels cannot create instances of '{name}'; make it a frozen dataclass, or put the whole expression "
            "inside ct.static_eval(...)"
        )
    return f"Kernels cannot call {name}(); {_use_operation(name)}for constants, use ct.static_eval({name}(...))"


def _use_operation(name: str) -> str:
    return f"for tiles, use ct.{name}; " if hasattr(sys.modules["cutile"], name) else ""


def _stands_for(*callees: object) -> Callable[[StandIn], StandIn]:
    def register(stand_in: StandIn) -> StandIn:
        _STAND_INS.update(dict.fromkeys(callees, stand_in))
        return stand_in

    return register


@_stands_for(breakpoint)
def _breakpoint(frame: Frame) -> None:
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        frame.compilation.has_breakpoint = True
        frame.add_checkpoint(is_breakpoint=True)


@_stands_for(np.errstate)
def _errstate(frame: Frame, /, **actions: object) -> Any:
    if any(action not in ("ignore", "warn", None) for action in actions.values()):
        raise TileTypeError("A kernel's arithmetic raises nothing, so errstate() can only 'ignore' or 'warn'")
    return frame.call(_unchanged)


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    yield


# Operators


def _unary(function: operators.Operator, frame: Frame, x: object, /) -> Any:
    return operators.apply(frame, function, x)


def _binary(function: operators.Operator, frame: Frame, x: object, y: object, /) -> Any:
    return operators.apply(frame, function, x, y)


_UNARY = (abs, operator.abs, operator.neg, operator.pos, operator.invert, operator.not_)
_function: Any
for _function in (*operators.FUNCTIONS.values(), abs, operator.abs, divmod):
    _STAND_INS[_function] = functools.partial(_unary if _function in _UNARY else _binary, _function)
_STAND_INS[operator.contains] = operators.contains
_STAND_INS[operator.getitem] = members.get_item
_STAND_INS[operator.setitem] = members.set_item


# Conversions


@_stands_for(bool, operator.truth)
def _bool(frame: Frame, x: object = False, /) -> Any:
    return operators.as_scalar(operators.truth(frame, x))


@_stands_for(int)
def _int(frame: Frame, x: object = 0, /) -> Any:
    return _on_constants(int, "convert with ct.int32(x) or x.astype(ct.int32)", x)


@_stands_for(float)
def _float(frame: Frame, x: object = 0.0, /) -> Any:
    return _on_constants(float, "convert with ct.float32(x) or x.astype(ct.float32)", x)


@_stands_for(round)
def _round(frame: Frame, number: object, ndigits: object = None) -> Any:
    digits = () if ndigits is None else (ndigits,)
    return _on_constants(round, "for tiles, use ct.round or np.round", number, *digits)


def _math(function: Callable[..., Any], frame: Frame, /, *args: object, **kwargs: object) -> Any:
    is_run_time = any(isinstance(x, Tile) and constant_of(x) is None for x in args)
    if is_run_time and function in _MATH_AT_RUN_TIME and not any(getattr(x, "shape", ()) for x in args):
        return frame.call(getattr(sys.modules["cutile"], function.__name__), *args, **kwargs)
    advice = _use_operation(function.__name__).removesuffix("; ") or "use the operations of ct"
    return _on_constants(function, advice, *args, **kwargs)


def _on_constants(function: Callable[..., Any], advice: str, /, *args: object, **kwargs: object) -> Any:
    name = function.__name__

    def plain(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        if isinstance(value, str):
            return value
        if (number := constant_of(value)) is None:
            raise TileTypeError(
                f"{name}() takes constants, not {describe(value)}; {advice}{advice_on_constants(value)}"
            )
        return number

    try:
        return function(*map(plain, args), **{key: plain(value) for key, value in kwargs.items()})
    except TypeError as error:
        raise TileTypeError(f"{name}(): {error}") from None
    except (ValueError, ArithmeticError) as error:
        raise TileValueError(f"{name}(): {error}") from None


@_stands_for(str)
def _str(frame: Frame, x: object = "", /) -> Any:
    return to_text(x)


@_stands_for(repr)
def _repr(frame: Frame, x: object, /) -> Any:
    return to_text(x, as_repr=True)


@_stands_for(str.join)
def _join(frame: Frame, separator: object, pieces: object, /) -> Any:
    return concatenate(_items(frame, "join", pieces), concatenate([separator]))


# Sequences


@_stands_for(range)
def _range(frame: Frame, /, *bounds: object) -> Range:
    return make_range(*bounds)


@_stands_for(slice)
def _slice(frame: Frame, first: object, /, *others: object) -> slice:
    if len(others) > 2:
        raise TileTypeError("slice() takes at most 3 arguments")
    return members.make_slice(first, *others)


@_stands_for(len)
def _len(frame: Frame, x: object, /) -> Any:
    if isinstance(x, tuple):
        return len(x)
    if isinstance(x, KernelObject):
        return length(x)
    if method := members.special_method(x, "__len__"):
        return frame.call(method)
    advice = "" if is_numeric(x) or is_record(x) else "; for a constant, use ct.static_eval(len(...))"
    raise TileTypeError(f"len() does not apply to {describe(x)}{advice}")


@_stands_for(tuple)
def _tuple(frame: Frame, items: object = (), /) -> tuple[Any, ...]:
    return _items(frame, "tuple", items)


@_stands_for(enumerate)
def _enumerate(frame: Frame, iterable: object, start: object = 0) -> tuple[Any, ...]:
    return tuple(enumerate(_items(frame, "enumerate", iterable), constant_integer(start, "The start of enumerate()")))


@_stands_for(zip)
def _zip(frame: Frame, /, *iterables: object, strict: object = False) -> tuple[Any, ...]:
    columns = [_items(frame, "zip", iterable) for iterable in iterables]
    lengths = [len(column) for column in columns]
    if constant_integer(strict, "'strict'") and len(set(lengths)) > 1:
        raise TileValueError(f"zip() is strict, but its arguments have the lengths {lengths}")
    return tuple(zip(*columns, strict=False))


@_stands_for(reversed)
def _reversed(frame: Frame, items: object, /) -> tuple[Any, ...]:
    if isinstance(items, Range) and items.as_constant() is None:
        raise TileTypeError("To count down from a run-time bound, use a negative step: range(n - 1, -1, -1)")
    return _items(frame, "reversed", items)[::-1]


@_stands_for(sum)
def _sum(frame: Frame, items: object, /, start: object = 0) -> Any:
    if isinstance(items, Tile) and is_numeric(start):  # a wider start widens each addition, and not only the last
        items = converted(items, promote(items, numeric(start)))
    terms = (items.sum(0),) if isinstance(items, Tile) else _items(frame, "sum", items)
    total, histories = start, Histories(["total"], {"total": start})
    for term in terms:
        total = operators.apply(frame, operator.add, total, term)
        histories.note({"total": total})
    frame.compilation.unrolled += histories.finish()
    return total


def _extremum(function: operators.Operator, frame: Frame, first: object, /, *others: object) -> Any:
    if isinstance(first, Tile) and not others:
        return getattr(first, function.__name__)(0)
    if not (items := (first, *others) if others else _items(frame, function.__name__, first)):
        raise TileValueError(f"{function.__name__}() needs at least one item")
    return functools.reduce(functools.partial(operators.apply, frame, function), items)


_STAND_INS.update({function: functools.partial(_extremum, function) for function in (min, max)})


def _items(frame: Frame, function: str, value: object) -> tuple[Any, ...]:
    if (items := items_of(frame, value)) is None:
        raise TileTypeError(
            f"{function}() takes tuples, tiles and ranges of constants, not {describe(value)}; for other constants, "
            "put the whole call inside ct.static_iter(...) or ct.static_eval(...)"
        )
    return items


# Attributes, dicts and dataclasses


@_stands_for(getattr)
def _getattr(frame: Frame, owner: object, name: object, /) -> Any:
    if not isinstance(name, str):
        raise TileTypeError(f"The name of an attribute must be a constant string, not {describe(name)}")
    return members.get_attribute(frame, owner, name)


@_stands_for(dict.get)
def _get(frame: Frame, keywords: object, key: object, default: object = None, /) -> Any:
    if not isinstance(keywords, dict):
        raise TileTypeError(f"dict.get() takes a dict, not {describe(keywords)}")
    return keywords.get(members.checked_key(key), default)


@_stands_for(dataclasses.replace)
def _replace(frame: Frame, record: object, /, **changes: object) -> Any:
    if not is_record(record):
        raise TileTypeError(f"dataclasses.replace() takes a dataclass instance, not {describe(record)}")
    return records.make_record(frame, type(record), (), fields_of(record) | changes)
