"""What can be said of a function from its text alone: its signature, its variables and the functions in it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any, TypeAlias

from cutile.base.location import Location

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Node: TypeAlias = ast.expr | ast.stmt

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True, eq=False)
class Definition:
    """A `def` or a `lambda`. A lambda's body is one `return`."""

    node: FunctionNode
    filename: str
    name: str
    body: list[ast.stmt]
    signature: Signature  # without the defaults, which belong to each closure
    variables: tuple[str, ...]  # parameters first
    captured: tuple[str, ...]  # the variables that nested functions mention
    nested: dict[FunctionNode, Definition] = field(default_factory=dict)

    def locate(self, node: Node, caller: Location | None) -> Location:
        end_line, end_column = node.end_lineno or node.lineno, node.end_col_offset or 0
        return Location(self.filename, self.name, node.lineno, node.col_offset, end_line, end_column, caller)

    def name_defaults(self, defaults: Sequence[Any]) -> dict[str, Any]:
        """Pairs positional defaults with their parameters, which are the last ones."""
        positional = [parameter.arg for parameter in (*self.node.args.posonlyargs, *self.node.args.args)]
        return dict(zip(reversed(positional), reversed(defaults), strict=False))

    def inner(self, node: FunctionNode) -> Definition:
        if node not in self.nested:
            self.nested[node] = read_definition(node, self.filename)
        return self.nested[node]


def read_definition(node: FunctionNode, filename: str) -> Definition:
    body: list[ast.stmt]
    if isinstance(node, ast.Lambda):
        name, body = "<lambda>", [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        name, body = node.name, node.body
    signature = _signature(node.args)
    variables = tuple(dict.fromkeys([*signature.parameters, *assigned_names(body)]))
    mentioned = {n for inner in own_nodes(body) if isinstance(inner, _FUNCTIONS) for n in mentioned_names(inner)}
    return Definition(node, filename, name, body, signature, variables, tuple(v for v in variables if v in mentioned))


def _signature(node: ast.arguments) -> Signature:
    by_kind = {
        Parameter.POSITIONAL_ONLY: node.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: node.args,
        Parameter.VAR_POSITIONAL: [node.vararg] if node.vararg else [],
        Parameter.KEYWORD_ONLY: node.kwonlyargs,
        Parameter.VAR_KEYWORD: [node.kwarg] if node.kwarg else [],
    }
    return Signature([Parameter(parameter.arg, kind) for kind, group in by_kind.items() for parameter in group])


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots` in source order, without the insides of nested functions."""
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _FUNCTIONS):
            pending += reversed(list(ast.iter_child_nodes(node)))


def assigned_names(roots: Iterable[ast.AST]) -> list[str]:
    """The function's variables that these statements or targets may bind, in source order."""
    names: dict[str, None] = {}
    private: set[ast.AST] = set()  # a comprehension's targets have a scope of their own
    for node in own_nodes(roots):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in private:
            names[node.id] = None
    return list(names)


def live_names(statements: Iterable[ast.stmt], bound: set[str]) -> set[str]:
    """Those that the statements may read before they bind them. What every path binds is added to `bound`."""

    def reads(*roots: ast.AST) -> set[str]:
        names = (node for root in roots for node in ast.walk(root) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Load)} - bound

    live: set[str] = set()
    for statement in statements:
        match statement:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                live |= reads(statement)
                bound.update(assigned_names([statement]))
            case ast.If(test, body, orelse):
                in_body, in_else = set(bound), set(bound)
                live |= reads(test) | live_names(body, in_body) | live_names(orelse, in_else)
                bound |= in_body & in_else
            case ast.For(target, items, body):
                live |= reads(items) | live_names(body, {*bound, *assigned_names([target])})
            case ast.While(test, body):
                live |= reads(test) | live_names(body, set(bound))
            case ast.With(managers, body):
                live |= reads(*managers) | live_names(body, bound)
            case _:
                live |= set(mentioned_names(statement)) - bound
    return live


def mentioned_names(root: ast.AST) -> list[str]:
    return list(dict.fromkeys(node.id for node in ast.walk(root) if isinstance(node, ast.Name)))
