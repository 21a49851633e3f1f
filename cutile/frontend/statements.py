"""The rules for assignments, branches and jumps."""

from __future__ import annotations

import ast
from typing import Any

from cutile.base.dtypes import bool_
from cutile.base.errors import TileStaticAssertionError, TileTypeError, TileValueError
from cutile.frontend import operators
from cutile.frontend.frame import Frame, rule
from cutile.frontend.joins import add_branch
from cutile.frontend.members import get_item, set_item
from cutile.frontend.paths import RESULT, Exit
from cutile.frontend.values import Poison, give_name
from cutile.ir import TileType
from cutile.language import printing
from cutile.language.protocol import Text, Tile, describe, materialize, to_text


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        give_name(value, target.id)
        frame.scope.variables[target.id] = value
    elif isinstance(value, Poison):
        raise value.error("The assigned value")
    elif isinstance(target, ast.Subscript):
        set_item(frame, frame.evaluate(target.value), frame.evaluate(target.slice), value)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        _unpack(frame, target, value)


def _unpack(frame: Frame, pattern: ast.Tuple | ast.List, value: object) -> None:
    if not (isinstance(value, tuple) or (isinstance(value, Tile) and value.shape)):
        raise TileTypeError(
            f"Only a tuple or a tile's first axis can be unpacked, not {describe(value)}", frame.locate(pattern)
        )
    if len(value) != len(pattern.elts):
        amount = "Too many" if len(value) > len(pattern.elts) else "Too few"
        counts = f"expected {len(pattern.elts)}, got {len(value)}"
        raise TileValueError(f"{amount} values to unpack ({counts})", frame.locate(pattern))
    for i, target in enumerate(pattern.elts):
        assign(frame, target, value[i])


@rule(ast.Assign)
def _assign(frame: Frame, node: ast.Assign) -> None:
    value = frame.visit(node.value)
    for target in node.targets:
        assign(frame, target, value)


@rule(ast.AnnAssign)
def _annotated_assign(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value:
        assign(frame, node.target, frame.visit(node.value))


@rule(ast.AugAssign)
def _augmented_assign(frame: Frame, node: ast.AugAssign) -> None:
    def updated(old: object) -> Any:
        return operators.apply_in_place(frame, operators.FUNCTIONS[type(node.op)], old, frame.evaluate(node.value))

    if isinstance(node.target, ast.Subscript):
        container, key = frame.evaluate(node.target.value), frame.evaluate(node.target.slice)
        set_item(frame, container, key, updated(get_item(frame, container, key)))
    else:
        assign(frame, node.target, updated(frame.evaluate(node.target)))


@rule(ast.Expr)
def _expression(frame: Frame, node: ast.Expr) -> None:
    frame.visit(node.value)


@rule(ast.Pass)
def _pass(frame: Frame, node: ast.Pass) -> None:
    pass


@rule(ast.If)
def _if(frame: Frame, node: ast.If) -> None:
    test = operators.test(frame, node.test)
    if isinstance(test, bool):
        frame.execute(node.body if test else node.orelse)
        return
    root = frame.path
    for arm, statements in zip(root.fork(frame.builder, test), (node.body, node.orelse), strict=True):
        frame.enter(arm)
        frame.execute(statements)
    frame.reunite(root)


@rule(ast.Break, ast.Continue)
def _jump(frame: Frame, node: ast.Break | ast.Continue) -> None:
    frame.path.exit = Exit.BREAK if isinstance(node, ast.Break) else Exit.CONTINUE


@rule(ast.Return)
def _return(frame: Frame, node: ast.Return) -> None:
    result = frame.visit(node.value) if node.value else None
    if frame.caller is None and result is not None:
        raise TileTypeError("A kernel cannot return a value; store it into an array argument")
    path = frame.path
    # Only closures can still see the variables, so the others need not be merged.
    path.variables = {name: path.variables[name] for name in frame.definition.captured} | {RESULT: result}
    path.exit = Exit.RETURN


@rule(ast.Assert)
def _assert(frame: Frame, node: ast.Assert) -> None:
    """A constant is checked now, unless run-time control flow decides whether the statement is reached."""
    value = operators.evaluate_for_truth(frame, node.test)
    holds = operators.truth_of_elements(frame, value)
    if holds is True:
        return
    source = ast.unparse(node.test)
    message = to_text(frame.evaluate(node.msg)) if node.msg else source
    constant_message = message if isinstance(message, str) else source
    if not isinstance(holds, Tile) and frame.builder.block is frame.compilation.body:
        raise TileStaticAssertionError(f"Assertion failed: {constant_message}")
    if isinstance(message, Text):
        _print_unless(frame, holds, message)
    printing.assert_(holds, constant_message)


def _print_unless(frame: Frame, holds: bool | Tile, text: Text) -> None:
    all_hold = holds.min() if isinstance(holds, Tile) and holds.shape else holds
    branch = add_branch(frame.builder, materialize(all_hold, TileType(bool_)))
    with frame.builder.inside(branch.otherwise):
        printing.print(text)
