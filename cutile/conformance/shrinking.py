"""Makes a failing case small by editing its source, which takes far fewer compilations than shrinking its choices."""

from __future__ import annotations

import ast
import copy
import dataclasses
import itertools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from cutile.conformance.case import Case
from cutile.conformance.properties.caching import Launches
from cutile.conformance.target import Target
from cutile.conformance.views import View, allocate, dense_view, views_among

_OPTIONAL_KEYWORDS = ("latency", "allow_tma", "check_bounds", "mask", "padding_value", "reverse")


def kind_of(failure: Exception) -> str:
    """What two failures have in common if they are likely to be one fault."""
    headline = str(failure).partition("\n")[0]
    return f"{type(failure).__name__}: {re.sub(r'0x[0-9a-f]+|[0-9]+', 'N', headline)[:60]}"


def shrink(case: Any, failure: Exception, target: Target, seconds: float) -> tuple[Case | Launches, Exception]:
    """A smaller case that is still defined and fails in the same way, and its own failure."""
    deadline, tried = time.monotonic() + seconds, {repr(case)}
    passes: list[Callable[[Any], Iterator[Any]]] = [Launches.shorter]
    if isinstance(case, Case):
        passes = [
            _without_effects,
            _without_statements,
            _with_simpler_launch,
            _with_simpler_expressions,
            _without_copies,
        ]

    def failure_of(candidate: Case | Launches) -> Exception | None:
        if repr(candidate) in tried or (isinstance(candidate, Case) and not _is_defined(candidate)):
            return None
        tried.add(repr(candidate))
        try:
            candidate.check(target)
        except Exception as other:
            return other if kind_of(other) == kind_of(failure) else None
        return None

    previous = None
    while case != previous:
        previous = case
        for edits in passes:
            position = 0  # edits before it have failed, and are not worth trying again in this pass
            candidates = edits(case)
            while candidate := next(candidates, None):
                if time.monotonic() > deadline:
                    return case, failure
                if other := failure_of(candidate):
                    case, failure = candidate, other
                    candidates = itertools.islice(edits(case), position, None)
                else:
                    position += 1
    return case, failure


def _is_defined(case: Case) -> bool:
    """An edit can make a kernel meaningless in any number of ways, or make its blocks race."""
    try:
        case.judge(allocate(case.arguments), case.modelled(), case.modelled(backwards=True))
    except Exception:
        return False
    return True


def _bodies(tree: ast.AST) -> list[list[ast.stmt]]:
    holders = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.For | ast.While | ast.If))
    return [body for node in holders for body in (node.body, getattr(node, "orelse", [])) if body]


def _edited(case: Case, tree: ast.Module) -> Case:
    """The case with this source, less the assignments and the parameters that nothing reads."""
    tree = copy.deepcopy(tree)
    while True:
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        dead = [(body, each) for body in _bodies(tree) for each in body if _is_dead(each, read) and len(body) > 1]
        if not dead:
            break
        dead[0][0].remove(dead[0][1])
    function = tree.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args.args = [parameter for parameter in function.args.args if parameter.arg in read]
    arguments = {name: value for name, value in case.arguments.items() if name in read}
    return dataclasses.replace(case, source=ast.unparse(tree) + "\n", arguments=arguments)


def _is_dead(statement: ast.stmt, read: set[str]) -> bool:
    if not isinstance(statement, ast.Assign) or "atomic" in ast.unparse(statement):
        return False
    return not any(isinstance(node, ast.Name) and node.id in read for node in ast.walk(statement.targets[0]))


def _without_effects(case: Case) -> Iterator[Case]:
    """Drops a half, a quarter, ... of the statements that are run for their effects, with all that feeds them."""
    count = sum(isinstance(node, ast.Expr) for node in ast.walk(ast.parse(case.source)))
    for size in (count >> halvings for halvings in range(1, count.bit_length())):
        for start in range(0, count, size):
            tree = ast.parse(case.source)
            dropped = [node for node in ast.walk(tree) if isinstance(node, ast.Expr)][start : start + size]
            for body in _bodies(tree):
                body[:] = [statement for statement in body if statement not in dropped] or [ast.Pass()]
            yield _edited(case, tree)


def _without_statements(case: Case) -> Iterator[Case]:
    """Drops one statement, or puts one of its bodies in its place."""
    tree = ast.parse(case.source)
    for body in _bodies(tree):
        whole = body[:]
        for position, statement in reversed(list(enumerate(whole))):
            parts = (getattr(statement, part) for part in ("body", "orelse") if hasattr(statement, part))
            replacements: list[list[ast.stmt]] = [[], *parts]
            for replacement in replacements:
                body[:] = whole[:position] + replacement + whole[position + 1 :] or [ast.Pass()]
                yield _edited(case, tree)
        body[:] = whole


def _with_simpler_expressions(case: Case) -> Iterator[Case]:
    """Assigns a part of an expression instead of the whole, or drops a keyword."""
    tree = ast.parse(case.source)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Assign):
            whole = node.value
            for part in list(ast.walk(whole))[1:]:
                if isinstance(part, ast.Call | ast.BinOp) or (
                    isinstance(part, ast.Name) and part.id not in ("ct", "abs")
                ):
                    node.value = part
                    yield _edited(case, tree)
            node.value = whole
        elif isinstance(node, ast.Call):
            keywords = node.keywords
            for dropped in (keyword for keyword in keywords if keyword.arg in _OPTIONAL_KEYWORDS):
                node.keywords = [keyword for keyword in keywords if keyword is not dropped]
                yield _edited(case, tree)
            node.keywords = keywords


def _without_copies(case: Case) -> Iterator[Case]:
    """Reads `x` in place of `y` after `y = x`, which simpler expressions leave behind."""
    for assignment in ast.walk(ast.parse(case.source)):
        match assignment:
            case ast.Assign(targets=[ast.Name(id=copied)], value=ast.Name(id=original)):
                tree = ast.parse(case.source)
                for node in ast.walk(tree):
                    if isinstance(node, ast.Name) and node.id == copied and isinstance(node.ctx, ast.Load):
                        node.id = original
                yield _edited(case, tree)


def _with_simpler_launch(case: Case) -> Iterator[Case]:
    yield dataclasses.replace(case, grid=(1,))
    for dropped in case.hints:
        yield dataclasses.replace(case, hints={name: value for name, value in case.hints.items() if name != dropped})
    memories = [view.memory for view in views_among(case.arguments.values())]
    for name, view in case.arguments.items():
        if isinstance(view, View) and memories.count(memory := view.memory) == 1:
            dense = dense_view(memory.dtype, view.layout.shape, memory.fill, memory.seed, writable=view.writable)
            yield dataclasses.replace(case, arguments={**case.arguments, name: dense})
