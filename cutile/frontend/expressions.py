"""The rules for expressions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from cutile.base.dtypes import bool_
from cutile.base.errors import TileSyntaxError, TileTypeError
from cutile.frontend import calls, members, operators, static
from cutile.frontend.choices import choose, join_arms
from cutile.frontend.frame import Frame, rule
from cutile.frontend.joins import add_branch
from cutile.frontend.scopes import Closure, Scope, freeze, read
from cutile.frontend.sequences import items_of
from cutile.frontend.statements import assign
from cutile.frontend.syntax import assigned_names
from cutile.frontend.values import UNSET, Poison
from cutile.language.operands import check_range, converted, dtype_of, promote, shape_of
from cutile.language.protocol import Tile, concatenate, describe, format_field, is_numeric, to_text


@rule(ast.Constant)
def _constant(frame: Frame, node: ast.Constant) -> Any:
    if isinstance(node.value, bytes):
        raise TileTypeError("Kernels have no bytes values")
    return node.value


@rule(ast.Name)
def _name(frame: Frame, node: ast.Name) -> Any:
    return read(frame.scope, node.id)


@rule(ast.Attribute)
def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    return members.get_attribute(frame, frame.evaluate(node.value), node.attr)


@rule(ast.Subscript)
def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    return members.get_item(frame, frame.evaluate(node.value), frame.evaluate(node.slice))


@rule(ast.Slice)
def _slice(frame: Frame, node: ast.Slice) -> slice:
    return members.make_slice(*[part and frame.evaluate(part) for part in (node.lower, node.upper, node.step)])


@rule(ast.JoinedStr)
def _f_string(frame: Frame, node: ast.JoinedStr) -> Any:
    return concatenate([frame.evaluate(part) for part in node.values])


@rule(ast.FormattedValue)
def _field(frame: Frame, node: ast.FormattedValue) -> Any:
    value = frame.evaluate(node.value)
    if node.conversion != -1:
        value = to_text(value, as_repr=node.conversion == ord("r"))
    return format_field(value, frame.evaluate(node.format_spec) if node.format_spec else "")


# Operators


@rule(ast.UnaryOp)
def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    is_negation = isinstance(node.op, ast.Not)
    operand = operators.evaluate_for_truth(frame, node.operand) if is_negation else frame.evaluate(node.operand)
    return operators.apply(frame, operators.FUNCTIONS[type(node.op)], operand)


@rule(ast.BinOp)
def _binary(frame: Frame, node: ast.BinOp) -> Any:
    left, right = frame.evaluate(node.left), frame.evaluate(node.right)
    return operators.apply(frame, operators.FUNCTIONS[type(node.op)], left, right)


@rule(ast.Compare)
def _compare(frame: Frame, node: ast.Compare) -> Any:
    def chain(left: object, index: int) -> Any:
        right = frame.evaluate(node.comparators[index])
        result = _comparison(frame, node.ops[index], left, right)
        if len(node.ops) == 1:
            return result
        holds = operators.truth(frame, result)
        if index + 1 == len(node.ops):
            return operators.as_scalar(holds)
        return choose(frame, holds, lambda: chain(right, index + 1), lambda: False)

    return chain(frame.evaluate(node.left), 0)


def _comparison(frame: Frame, op: ast.cmpop, left: object, right: object) -> Any:
    if isinstance(op, ast.In | ast.NotIn):
        found = operators.contains(frame, right, left)
        return found if isinstance(op, ast.In) else operators.negated(found)
    return operators.apply(frame, operators.FUNCTIONS[type(op)], left, right)


@rule(ast.BoolOp)
def _short_circuit(frame: Frame, node: ast.BoolOp) -> Any:
    result = frame.evaluate(node.values[0])
    for operand in node.values[1:]:
        if isinstance(result, Poison):
            break
        result = _kept_or_next(frame, result, operand, kept_if=isinstance(node.op, ast.Or))
    return result


def _kept_or_next(frame: Frame, left: Any, right: ast.expr, kept_if: bool) -> Any:
    """`left or right`, or `left and right`. Scalars of different dtypes are promoted."""
    test = operators.truth(frame, left)
    if isinstance(test, bool):
        return left if test is kept_if else frame.evaluate(right)
    builder = frame.builder
    branch = add_branch(builder, test)
    with builder.inside(branch.otherwise if kept_if else branch.then):
        values = [left, frame.evaluate(right)]
    if isinstance(left, Tile) and is_numeric(values[1]) and not shape_of(values[1]):
        # A false scalar is zero in any dtype, so `n and flag` can be a bool.
        dtype = bool_ if not kept_if and dtype_of(values[1]) is bool_ else promote(*values)
        check_range(values[1], dtype)
        values[0] = kept_if if dtype is bool_ else left
        for i, arm in enumerate(branch.blocks if kept_if else branch.blocks[::-1]):
            with builder.inside(arm):
                values[i] = values[i] if dtype_of(values[i]) is dtype else converted(values[i], dtype)
    return join_arms(frame, branch, *(values if kept_if else values[::-1]))


@rule(ast.IfExp)
def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    test = operators.test(frame, node.test)
    return choose(frame, test, lambda: frame.visit(node.body), lambda: frame.visit(node.orelse))


# Tuples


@rule(ast.Tuple, ast.List)
def _tuple(frame: Frame, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
    """A list only ever occurs as an argument, as in `np.stack([x, y])`, where a tuple does as well."""
    return _spread(frame, node.elts)


def _spread(frame: Frame, nodes: list[ast.expr]) -> tuple[Any, ...]:
    items: list[Any] = []
    for node in nodes:
        items += frame.evaluate(node) if isinstance(node, ast.Starred) else [frame.evaluate(node)]
    return tuple(items)


@rule(ast.Starred)
def _starred(frame: Frame, node: ast.Starred) -> tuple[Any, ...]:
    if (items := items_of(frame, value := frame.evaluate(node.value))) is None:
        raise TileTypeError(f"'*' spreads a tuple, a tile or a range of constants, not {describe(value)}")
    return items


@rule(ast.GeneratorExp, ast.ListComp)
def _comprehension(frame: Frame, node: ast.GeneratorExp | ast.ListComp) -> Any:
    """It only ever occurs as an argument, and is a tuple from the start."""
    outer = frame.scope
    first_items = _comprehension_items(frame, node.generators[0].iter)  # Python evaluates these in the outer scope
    targets = assigned_names(clause.target for clause in node.generators)
    scope = frame.scope = Scope(dict.fromkeys(targets, UNSET), outer)

    def elements(clauses: list[ast.comprehension], items: tuple[Any, ...]) -> Iterator[Any]:
        clause, *inner = clauses
        for item in items:
            assign(frame, clause.target, item)
            if not all(_constant_filter(frame, test) for test in clause.ifs):
                continue
            if inner:
                yield from elements(inner, _comprehension_items(frame, inner[0].iter))
            else:
                yield frame.evaluate(node.elt)

    try:
        result = tuple(elements(node.generators, first_items))
    finally:
        frame.scope = outer
    return freeze(result, scope, scope.variables) if frame.definition.nested else result


def _comprehension_items(frame: Frame, node: ast.expr) -> tuple[Any, ...]:
    if (items := items_of(frame, static.iterable(frame, node))) is None:
        message = "A comprehension runs over a tuple, a tile, a range of constants or ct.static_iter(...)"
        raise TileSyntaxError(message, frame.locate(node))
    return items


def _constant_filter(frame: Frame, node: ast.expr) -> bool:
    if not isinstance(keep := operators.test(frame, node), bool):
        raise TileTypeError("A comprehension's filter must be a constant, as a tuple's length is", frame.locate(node))
    return keep


# Functions


@rule(ast.Lambda)
def _closure(frame: Frame, node: ast.Lambda | ast.FunctionDef) -> Closure:
    definition = frame.definition.inner(node)
    defaults = definition.name_defaults([frame.evaluate(default) for default in node.args.defaults])
    for parameter, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
        if default:
            defaults[parameter.arg] = frame.evaluate(default)
    return Closure(definition, defaults, frame.scope)


@rule(ast.FunctionDef)
def _def(frame: Frame, node: ast.FunctionDef) -> None:
    frame.scope.variables[node.name] = _closure(frame, node)


@rule(ast.Call)
def _call(frame: Frame, node: ast.Call) -> Any:
    callee = frame.evaluate(node.func)
    if static.is_keyword(callee) and static.keyword(frame.scope, node):
        return static.evaluate_keyword(frame, callee, node)
    return calls.call(frame, callee, _spread(frame, node.args), _keywords(frame, node.keywords))


def _keywords(frame: Frame, nodes: list[ast.keyword]) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for node in nodes:
        value = frame.evaluate(node.value)
        more = {node.arg: value} if node.arg else value
        if not isinstance(more, dict):
            raise TileTypeError(f"'**' spreads keyword arguments, not {describe(more)}", frame.locate(node.value))
        if repeated := keywords.keys() & more.keys():
            raise TileTypeError(f"Keyword argument '{min(repeated)}' is given twice")
        keywords |= more
    return keywords
