"""The state of the interpreter: one `Compilation`, and a `Frame` for each call that is being inlined."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeVar

from cutile.base.errors import (
    TileError,
    TileInternalError,
    TileRecursionError,
    TileSyntaxError,
    TileUnsupportedFeatureError,
)
from cutile.base.location import UNKNOWN_LOCATION, Location
from cutile.frontend import checkpoints, paths, stack
from cutile.frontend.paths import Exit, Path, State
from cutile.frontend.scopes import Closure, Scope
from cutile.frontend.sizes import Sizes
from cutile.frontend.syntax import Definition, Node
from cutile.frontend.values import Poison
from cutile.ir import Block, Builder, Iteration
from cutile.language.protocol import Tile

MAX_STEPS = 100_000
"""Statements, expressions and unrolled items in one kernel, once all is inlined. Names and literals are free."""

_ITEMS_PER_STEP = 100
"""Building a tuple counts too, so that many long ones cannot take all memory."""

_MAX_OPEN_BRANCHES = 8
"""Each `if c: return` nests what follows one level deeper. Beyond this many, flags take over."""

_LEAVES = (ast.Name, ast.Constant)
"""Half of all nodes. They emit no ops, so they need a location only when they fail."""

Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[type[ast.AST], Callable[[Frame, Any], Any]] = {}


def rule(*node_classes: type[ast.AST]) -> Callable[[Rule], Rule]:
    """Registers the meaning of a kind of statement or expression."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(node_classes, function))
        return function

    return register


def _newer_syntax(frame: Frame, node: ast.AST) -> None:
    """What later versions of Python add, such as the `type` statement."""
    raise TileSyntaxError(f"This syntax ({type(node).__name__}) is not supported in kernels")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


@dataclass
class Compilation:
    builder: Builder
    body: Block  # the kernel's
    call: Callable[[Frame, Any, tuple[Any, ...], dict[str, Any]], Any]  # nearly every rule may end up in a call
    frames: list[Frame] = field(default_factory=list)
    closures: dict[tuple[FunctionType, bool], Closure] = field(default_factory=dict)
    used_managers: set[object] = field(default_factory=set)
    sizes: Sizes = field(default_factory=Sizes)
    unrolled: list[tuple[Iteration, ...]] = field(default_factory=list)  # as in `ir.Kernel`
    steps: int = 0
    nodes_open: int = 0  # how deep `visit` has recursed
    is_probing: bool = False  # whether a loop is being compiled only to learn its accumulators' types
    has_breakpoint: bool = False
    marks_statements: bool = False  # with checkpoints, so that a debugger can step through them

    @property
    def call_site(self) -> Location | None:
        return self.builder.location if self.frames else None

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TileUnsupportedFeatureError(
                f"The kernel is too large: inlined and unrolled, it has over {MAX_STEPS:,} statements and "
                "expressions. Loop with range(), and compute constants with ct.static_eval(...)"
            )


class Frame:
    def __init__(
        self, compilation: Compilation, definition: Definition, scope: Scope, on_yield: Callable[[Any], None] | None
    ) -> None:
        self.compilation = compilation
        self.builder = compilation.builder
        self.definition = definition
        self.scope = scope
        self.caller = compilation.call_site
        self.path = Path(self.builder.block, scope.variables)  # it has an exit if no path goes on
        self.on_yield = on_yield  # in a context manager: compiles the body of the `with`
        self.return_in_for: Location | None = None

    def locate(self, node: Node) -> Location:
        return self.definition.locate(node, self.caller)

    def visit(self, node: Node, meaning: Callable[[Frame, Any], Any] | None = None) -> Any:
        """Applies a node's rule. The ops that it emits and the errors that it raises get the node's location."""
        builder, compilation = self.builder, self.compilation
        meaning = meaning or _RULES.get(type(node), _newer_syntax)
        outer = builder.location
        builder.location = here = self.locate(node)
        compilation.nodes_open += 1
        try:
            compilation.spend(1)
            if compilation.nodes_open % stack.CHECK_INTERVAL:
                result = meaning(self, node)
            else:
                result = stack.with_headroom(meaning, self, node)
            if result is not None and type(result) is not Tile:
                compilation.spend(compilation.sizes.check(result) // _ITEMS_PER_STEP)
            return result
        except TileError as error:
            if error.loc is UNKNOWN_LOCATION:
                error.loc = here
            raise
        except RecursionError:
            raise TileRecursionError("This code or value is nested too deeply; split it up", here) from None
        except Exception as fault:
            raise TileInternalError(f"The compiler failed with {fault!r}", here) from fault
        finally:
            builder.location = outer
            compilation.nodes_open -= 1

    def evaluate(self, node: ast.expr) -> Any:
        """The value of an expression that is about to be used. `visit` lets poison pass, to be stored or dropped."""
        if isinstance(node, _LEAVES):
            try:
                return _RULES[type(node)](self, node)
            except TileError as error:
                error.loc = self.locate(node)
                raise
        value = self.visit(node)
        if isinstance(value, Poison):
            raise value.error("The result of this expression", self.locate(node))
        return value

    def call(self, callee: object, /, *args: object, **kwargs: object) -> Any:
        """An implicit call, such as that of a property or an operator's method."""
        result = self.compilation.call(self, callee, args, kwargs)
        if isinstance(result, Poison):
            raise result.error("The result of this call")
        return result

    def execute(self, statements: list[ast.stmt]) -> None:
        """Compiles statements for as long as a path goes on."""
        root = self.path
        for statement in statements:
            if self.path.exit is not Exit.ONWARD:
                return
            self.limit_nesting(root)
            if self.compilation.marks_statements and not _is_docstring(statement):
                self.visit(statement, lambda frame, node: frame.add_checkpoint())
            self.visit(statement)

    def add_checkpoint(self, *, is_breakpoint: bool = False) -> None:
        calls = [(frame.definition, frame.scope) for frame in self.compilation.frames]
        checkpoints.add_checkpoint(self.builder, calls, is_breakpoint=is_breakpoint)

    def enter(self, path: Path) -> None:
        self.path = path
        self.builder.block = path.block
        self.scope.variables = path.variables

    def merge(self, root: Path, state_of: Callable[[Path], State]) -> State:
        """Merges the tree, and goes to the end of the root's block."""
        state = paths.merge(self.builder, root, state_of, widens_constants=self.compilation.is_probing)
        self.enter(root)
        return state

    def split(self, root: Path, state: State, exits: list[Exit]) -> None:
        """Splits a merged tree, and enters the path that goes on, if there is one."""
        paths.split(self.builder, root, state, exits)
        self.enter(root.ends()[0])

    def reunite(self, root: Path) -> None:
        """Makes one path of those in the tree that go on, and enters it."""
        onward = root.ends(Exit.ONWARD)
        if len(onward) > 1:
            self._regrow(root)
        else:
            self.enter((onward or root.ends())[0])

    def limit_nesting(self, root: Path) -> None:
        if self.path.depth - root.depth > _MAX_OPEN_BRANCHES:
            self._regrow(root)

    def _regrow(self, root: Path) -> None:
        exits = root.exits()
        self.split(root, self.merge(root, lambda end: end.state(exits)), exits)
