"""Refuses syntax that kernels cannot use, and says what to write in its place.

The whole function is checked before any of it is compiled, so a branch that a constant removes is checked too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from cutile.base.errors import TileSyntaxError, TileTypeError
from cutile.base.location import Location
from cutile.frontend.stack import with_headroom
from cutile.frontend.syntax import Definition, Node
from cutile.language.static import static_exception, static_iter

KeywordOf = Callable[[ast.expr], object]
"""Gives the compile-time form, such as `static_eval`, that an expression calls, or None."""

_USE_TUPLE = "Lists and sets are not supported in kernels; use a tuple"
_NO_ASYNC = "Asynchronous code is not supported in kernels"
_NO_TRY = "'try' is not supported in kernels, which have no exceptions"
_NO_IMPORT = "'import' is not supported in kernels; import at the top of the module"
_NO_REBINDING = "'global' and 'nonlocal' are not supported in kernels; return the new value"
_NO_WALRUS = "':=' is not supported in kernels; assign in a statement of its own"
_USE_TUPLE_COMPREHENSION = "In kernels a comprehension can only be a call's argument, as in tuple(... for x in ...)"
_NO_YIELD = (
    "'yield' is supported only as a statement of a contextlib.contextmanager function, "
    "once and outside any loop or branch"
)

_REFUSALS: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.List, ast.Set), _USE_TUPLE),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _USE_TUPLE_COMPREHENSION),
    **dict.fromkeys((ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.Await), _NO_ASYNC),
    **dict.fromkeys((ast.Try, ast.TryStar), _NO_TRY),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _NO_IMPORT),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _NO_REBINDING),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _NO_YIELD),
    ast.Dict: "Dict displays are not supported in kernels; use a frozen dataclass or keyword arguments",
    ast.NamedExpr: _NO_WALRUS,
    ast.Delete: "'del' is not supported in kernels; remove it, since unused values cost nothing",
    ast.Match: "'match' is not supported in kernels; use 'if' and 'elif'",
    ast.ClassDef: "A class cannot be defined in a kernel; define a frozen dataclass outside it",
    ast.Raise: "Kernels can only 'raise ct.static_exception(...)', at compile time; to check at run time, use 'assert'",
}


def check_subset(definition: Definition, caller: Location | None, keyword_of: KeywordOf, *, is_manager: bool) -> None:
    _Checker(definition, caller, keyword_of).check_function(is_manager)


def yield_in(statement: ast.stmt) -> ast.Yield | None:
    """The `yield` of `yield x` or `y = yield x`."""
    value = statement.value if isinstance(statement, ast.Expr | ast.Assign) else None
    return value if isinstance(value, ast.Yield) else None


class _Checker:
    def __init__(self, definition: Definition, caller: Location | None, keyword_of: KeywordOf) -> None:
        self._definition = definition
        self._caller = caller
        self._keyword_of = keyword_of
        self._manager_yield: ast.Yield | None = None

    def check_function(self, is_manager: bool) -> None:
        node = self._definition.node
        if isinstance(node, ast.AsyncFunctionDef):
            raise self._refusal(node, _NO_ASYNC)
        if is_manager:
            self._manager_yield = _first_unconditional_yield(self._definition.body)
        self._check_block(self._definition.body, in_static_loop=False)
        if is_manager and self._manager_yield is None:
            raise TileTypeError("This context manager never yields", self._definition.locate(node, self._caller))

    def _check_block(self, statements: list[ast.stmt], in_static_loop: bool) -> None:
        for statement in statements:
            with_headroom(self._check_statement, statement, in_static_loop)  # each `elif` is one level deeper
            if isinstance(statement, ast.Return | ast.Break | ast.Continue):
                return

    def _check_statement(self, node: ast.stmt, in_static_loop: bool) -> None:
        match node:
            case ast.Return() | ast.Break() | ast.Continue() if in_static_loop:
                word = type(node).__name__.lower()
                raise self._refusal(node, f"'{word}' is not supported in a static_iter loop; use 'if' to skip code")
            case ast.Return() if self._manager_yield:
                raise self._refusal(node, "'return' is not supported in a context manager")
            case ast.For() | ast.While() if node.orelse:
                raise self._refusal(node, "A loop with 'else' is not supported; set a flag before 'break' and test it")
            case ast.For():
                is_static = self._check_iterable(node.iter)
                self._check_expressions([node.target])
                self._check_block(node.body, is_static)
            case ast.While():
                self._check_expressions([node.test])
                self._check_block(node.body, in_static_loop=False)
            case ast.If():
                self._check_expressions([node.test])
                self._check_block(node.body, in_static_loop)
                self._check_block(node.orelse, in_static_loop)
            case ast.With():
                self._check_expressions(part for item in node.items for part in ast.iter_child_nodes(item))
                self._check_block(node.body, in_static_loop)
            case ast.FunctionDef():
                self._check_nested(node)
            case ast.AnnAssign():  # annotations are never evaluated
                self._check_expressions([node.target, node.value])
            case ast.Raise(exc=ast.Call() as call, cause=None) if self._keyword_of(call) is static_exception:
                self._check_static_arguments(call)
            case _ if type(node) in _REFUSALS:
                raise self._refusal(node, _REFUSALS[type(node)])
            case _:
                self._check_expressions(ast.iter_child_nodes(node))

    def _check_nested(self, node: ast.FunctionDef | ast.Lambda) -> None:
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            raise self._refusal(node.decorator_list[0], "Decorators on a nested 'def' are not supported in kernels")
        self._check_expressions([*node.args.defaults, *node.args.kw_defaults])
        check_subset(self._definition.inner(node), self._caller, self._keyword_of, is_manager=False)

    def _check_iterable(self, node: ast.expr) -> bool:
        """Returns whether it is a `static_iter`."""
        if isinstance(node, ast.Call) and self._keyword_of(node) is static_iter:
            self._check_static_arguments(node)
            return True
        self._check_expressions([node])
        return False

    def _check_expressions(self, nodes: Iterable[ast.AST | None]) -> None:
        pending = list(nodes)[::-1]  # no recursion: a long sum is a deep tree
        while pending:
            node = pending.pop()
            if isinstance(node, ast.keyword):
                pending.append(node.value)
            elif isinstance(node, ast.expr):
                pending += reversed(self._check_expression(node))

    def _check_expression(self, node: ast.expr) -> list[ast.AST]:
        """Returns the parts that remain to be checked."""
        match node:
            case ast.Name():
                pass
            case ast.Call() if keyword := self._keyword_of(node):
                if keyword is static_iter:
                    raise self._refusal(node, "static_iter() is only allowed as the iterable of a 'for'")
                if keyword is static_exception:
                    raise self._refusal(node, "static_exception() is only allowed after 'raise'")
                self._check_static_arguments(node)
            case ast.Call():
                arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
                return [node.func, *(item for argument in arguments for item in self._parts_of_argument(argument))]
            case ast.Lambda():
                self._check_nested(node)
            case ast.Attribute(ctx=ast.Store()):
                raise self._refusal(node, "Values are immutable; to change a field, use dataclasses.replace()")
            case ast.Starred(ctx=ast.Store()):
                raise self._refusal(node, "Starred assignment is not supported in kernels; slice the tuple")
            case ast.FormattedValue() if node.conversion == ord("a"):
                raise self._refusal(node, "f-strings in kernels do not support '!a'; use '!r'")
            case ast.FormattedValue(format_spec=ast.JoinedStr(values=parts)) if not all(
                isinstance(part, ast.Constant) for part in parts
            ):
                raise self._refusal(node, "The format spec of an f-string in a kernel must be literal text")
            case _ if type(node) in _REFUSALS and node is not self._manager_yield and not _is_target(node):
                raise self._refusal(node, _REFUSALS[type(node)])
            case _:
                return list(ast.iter_child_nodes(node))
        return []

    def _parts_of_argument(self, node: ast.expr) -> list[ast.AST]:
        """There a list or a comprehension stands for a tuple. Returns the parts that remain to be checked."""
        if isinstance(node, ast.List | ast.Tuple):
            return [item for part in node.elts for item in self._parts_of_argument(part)]
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            for clause in node.generators:
                self._check_iterable(clause.iter)
                self._check_expressions([clause.target, *clause.ifs])
            return self._parts_of_argument(node.elt)
        return [node]

    def _check_static_arguments(self, call: ast.Call) -> None:
        """Real Python evaluates them, so anything goes but binding a variable."""
        for node in ast.walk(call):
            if isinstance(node, ast.NamedExpr):
                raise self._refusal(node, _NO_WALRUS)

    def _refusal(self, node: Node, message: str) -> TileSyntaxError:
        return TileSyntaxError(message, self._definition.locate(node, self._caller))


def _is_target(node: ast.expr) -> bool:
    return isinstance(node, ast.List) and isinstance(node.ctx, ast.Store)


def _first_unconditional_yield(statements: list[ast.stmt]) -> ast.Yield | None:
    for statement in statements:
        found = _first_unconditional_yield(statement.body) if isinstance(statement, ast.With) else yield_in(statement)
        if found:
            return found
    return None
