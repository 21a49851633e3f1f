"""Python's operators. Numbers and tiles go to the language; this module knows the other kinds of value."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from cutile.base.dtypes import bool_
from cutile.base.errors import TileTypeError, TileValueError
from cutile.frontend.choices import choose
from cutile.frontend.frame import Frame
from cutile.frontend.members import special_method
from cutile.frontend.ranges import Range
from cutile.frontend.values import is_record
from cutile.ir import Value
from cutile.language.array import Array
from cutile.language.protocol import (
    NUMERIC_OPERATORS,
    Text,
    Tile,
    concatenate,
    condition,
    constant_of,
    describe,
    is_numeric,
)

Operator = Callable[..., Any]

_MAX_REPEATED_ITEMS = 1000

_SYNTAX: dict[type[ast.AST], tuple[Operator, str]] = {
    ast.Add: (operator.add, "+"),
    ast.Sub: (operator.sub, "-"),
    ast.Mult: (operator.mul, "*"),
    ast.Div: (operator.truediv, "/"),
    ast.FloorDiv: (operator.floordiv, "//"),
    ast.Mod: (operator.mod, "%"),
    ast.Pow: (operator.pow, "**"),
    ast.MatMult: (operator.matmul, "@"),
    ast.BitAnd: (operator.and_, "&"),
    ast.BitOr: (operator.or_, "|"),
    ast.BitXor: (operator.xor, "^"),
    ast.LShift: (operator.lshift, "<<"),
    ast.RShift: (operator.rshift, ">>"),
    ast.USub: (operator.neg, "-"),
    ast.UAdd: (operator.pos, "+"),
    ast.Invert: (operator.invert, "~"),
    ast.Not: (operator.not_, "not"),
    ast.Eq: (operator.eq, "=="),
    ast.NotEq: (operator.ne, "!="),
    ast.Lt: (operator.lt, "<"),
    ast.LtE: (operator.le, "<="),
    ast.Gt: (operator.gt, ">"),
    ast.GtE: (operator.ge, ">="),
    ast.Is: (operator.is_, "is"),
    ast.IsNot: (operator.is_not, "is not"),
}
FUNCTIONS = {node_class: function for node_class, (function, _) in _SYNTAX.items()}
_SYMBOLS = dict(_SYNTAX.values())

_MIRRORED: dict[Operator, Operator] = {
    operator.eq: operator.eq,
    operator.ne: operator.ne,
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}


def apply(frame: Frame, function: Operator, *operands: Any) -> Any:
    """Applies one of `FUNCTIONS` or `NUMERIC_OPERATORS`."""
    if function is operator.is_ or function is operator.is_not:
        if all(operand is not None for operand in operands):
            raise TileTypeError(f"One side of '{_SYMBOLS[function]}' must be None; compare values with '==' or '!='")
        return function(*operands)
    if all(map(is_numeric, operands)):
        return NUMERIC_OPERATORS[function](*operands)
    if function is operator.not_:
        return negated(as_scalar(truth(frame, operands[0])))
    if any(map(is_record, operands)):
        result = _apply_to_records(frame, function, *operands)
    else:
        result = _apply_to_constants(frame, function, *operands) if len(operands) == 2 else NotImplemented
    if result is NotImplemented:
        symbol = _SYMBOLS.get(function, f"{function.__name__}()")
        advice = "; use 'is None'" if function in _MIRRORED and any(operand is None for operand in operands) else ""
        if not advice and any(isinstance(operand, Array) for operand in operands):
            advice = "; an array is neither a tile nor a pointer, so read it with `ct.load` or `ct.gather`"
        raise TileTypeError(f"'{symbol}' does not apply to {' and '.join(map(describe, operands))}{advice}")
    return result


def apply_in_place(frame: Frame, function: Operator, left: Any, right: Any) -> Any:
    """For `+=` and its kin. A dataclass may have a method of its own for them."""
    method = special_method(left, f"__i{function.__name__.rstrip('_')}__")
    result = frame.call(method, right) if method else NotImplemented
    return apply(frame, function, left, right) if result is NotImplemented else result


def _apply_to_constants(frame: Frame, function: Operator, left: Any, right: Any) -> Any:
    if function is operator.add and isinstance(left, str | Text) and isinstance(right, str | Text):
        return concatenate((left, right))
    if isinstance(left, tuple) and isinstance(right, tuple):
        if function in (operator.eq, operator.ne):
            return _compare_items(frame, function, left, right)
        return left + right if function is operator.add else NotImplemented
    if function is operator.mul and (isinstance(left, tuple) or isinstance(right, tuple)):
        return _repeated(left, right) if isinstance(left, tuple) else _repeated(right, left)
    if function in _MIRRORED and _is_symbol(left) and _is_symbol(right):
        try:
            return function(left, right)
        except TypeError:
            pass
    return NotImplemented


def _repeated(items: tuple[Any, ...], count: object) -> Any:
    if not isinstance(count, int):
        return NotImplemented
    if len(items) * count > _MAX_REPEATED_ITEMS:
        raise TileValueError(
            f"Repeating a tuple may give at most {_MAX_REPEATED_ITEMS} items, not {len(items) * count}"
        )
    return items * max(count, 0)


def _is_symbol(value: object) -> bool:
    """Strings, enum members, dtypes and the host's functions and classes."""
    return isinstance(value, str | enum.Enum) or callable(value)


def _apply_to_records(frame: Frame, function: Operator, *operands: Any) -> Any:
    """Python's protocol: the left operand's method, then the right one's reflection. A subclass goes first."""
    name = function.__name__.rstrip("_")
    attempts = [(name, operands)]
    if len(operands) == 2:
        left, right = operands
        reflection = _MIRRORED[function].__name__ if function in _MIRRORED else f"r{name}"
        is_subclass = type(right) is not type(left) and isinstance(right, type(left))
        if function in _MIRRORED or type(right) is not type(left):
            attempts.insert(0 if is_subclass else 1, (reflection, (right, left)))
    for method_name, arguments in attempts:
        if (result := _call_operator_method(frame, method_name, *arguments)) is not NotImplemented:
            return result
    if function in (operator.eq, operator.ne) and all(is_record(o) and _has_eq(o) for o in operands):
        return function is operator.ne
    return NotImplemented


def _has_eq(record: object) -> bool:
    """Without `__eq__`, Python would compare identities, which kernels do not keep."""
    return type(record).__eq__ is not object.__eq__


def _call_operator_method(frame: Frame, name: str, receiver: Any, *others: Any) -> Any:
    if not is_record(receiver):
        return NotImplemented
    if method := special_method(receiver, f"__{name}__"):
        return frame.call(method, *others)
    if name == "ne":
        equal = _call_operator_method(frame, "eq", receiver, *others)
        return equal if equal is NotImplemented else apply(frame, operator.not_, equal)
    function, dunder = getattr(operator, name, None), f"__{name}__"
    has_generated = function in _MIRRORED and getattr(type(receiver), dunder) is not getattr(object, dunder)
    if function and has_generated and type(others[0]) is type(receiver):
        owner = next(base for base in type(receiver).__mro__ if dunder in vars(base))  # a base knows only its fields
        compared = [field.name for field in dataclasses.fields(owner) if field.compare]
        left, right = (tuple(getattr(record, field) for field in compared) for record in (receiver, others[0]))
        return _compare_items(frame, function, left, right)
    return NotImplemented


def _compare_items(frame: Frame, function: Operator, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """As Python compares sequences, but with no branches: from the last pair to the first."""
    if function is operator.ne:
        return negated(_compare_items(frame, operator.eq, left, right))
    if function is operator.eq:
        pairs = zip(left, right, strict=True)
        return len(left) == len(right) and _fold(operator.and_, (_holds(frame, function, *pair) for pair in pairs))
    result = function(len(left), len(right))
    for pair in reversed(list(zip(left, right, strict=False))):
        is_equal = _holds(frame, operator.eq, *pair)
        decides = _fold(operator.and_, (negated(is_equal), _holds(frame, function, *pair)))
        result = _fold(operator.or_, (decides, _fold(operator.and_, (is_equal, result))))
    return result


def _holds(frame: Frame, function: Operator, left: Any, right: Any) -> bool | Tile:
    """Compares two items of aggregates, which must give a scalar."""
    if function is operator.eq and (left is None or right is None):
        return left is right
    if isinstance(left, tuple) and isinstance(right, tuple):
        return as_scalar(truth(frame, _compare_items(frame, function, left, right)))
    return as_scalar(truth(frame, apply(frame, function, left, right)))


def _fold(function: Operator, terms: Iterable[bool | Tile]) -> Any:
    """`and_` or `or_` of bool scalars. It is a constant whenever the constants among them decide it."""
    neutral = function is operator.and_
    unknown = []
    for term in terms:
        if isinstance(term, Tile):
            unknown.append(term)
        elif term is not neutral:
            return term
    return functools.reduce(NUMERIC_OPERATORS[function], unknown) if unknown else neutral


def contains(frame: Frame, container: Any, item: Any) -> Any:
    if isinstance(container, tuple):
        return _fold(operator.or_, (_holds(frame, operator.eq, item, member) for member in container))
    if isinstance(container, dict | str) and isinstance(item, str):
        return item in container
    if method := special_method(container, "__contains__"):
        return as_scalar(truth(frame, frame.call(method, item)))
    raise TileTypeError(
        "'in' looks for a scalar in a tuple or a string in a dict or a string, "
        f"not for {describe(item)} in {describe(container)}"
    )


def negated(value: bool | Tile) -> Any:
    return NUMERIC_OPERATORS[operator.not_](value)


def truth(frame: Frame, value: object) -> bool | Value:
    if method := special_method(value, "__bool__") or special_method(value, "__len__"):
        value = frame.call(method)
    if isinstance(value, Range):
        if (numbers := value.as_constant()) is None:
            raise TileTypeError("A range with run-time bounds cannot be a condition; compare its bounds")
        return bool(numbers)
    return condition(value)


def test(frame: Frame, node: ast.expr) -> bool | Value:
    """The truth of an expression."""
    result: bool | Value = frame.visit(node, lambda *_: truth(frame, evaluate_for_truth(frame, node)))
    return result


def evaluate_for_truth(frame: Frame, node: ast.expr) -> Any:
    """A value that is true where the expression is. The operands of `and` and `or` then need no common type."""
    if not isinstance(node, ast.BoolOp):
        return frame.evaluate(node)
    result = as_scalar(test(frame, node.values[0]))
    for operand in node.values[1:]:

        def next_operand(operand: ast.expr = operand) -> Any:
            return as_scalar(test(frame, operand))

        arms = (next_operand, lambda: False) if isinstance(node.op, ast.And) else (lambda: True, next_operand)
        result = choose(frame, truth(frame, result), *arms)
    return result


def as_scalar(known_or_not: bool | Value) -> bool | Tile:
    return Tile(known_or_not) if isinstance(known_or_not, Value) else known_or_not


def truth_of_elements(frame: Frame, value: object) -> bool | Tile:
    """Like `truth`, but a tile of any shape gives a bool tile."""
    if isinstance(value, Tile) and constant_of(value) is None:
        return value.astype(bool_)
    return as_scalar(truth(frame, value))
