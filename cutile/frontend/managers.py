"""The rule for `with`. The manager's generator is inlined, and its `yield` stands for the body of the `with`."""

from __future__ import annotations

import ast
from typing import Any

from cutile.base.errors import TileTypeError
from cutile.frontend.calls import ContextManager, inline
from cutile.frontend.frame import Frame, rule
from cutile.frontend.paths import Exit, Path, Slot, State
from cutile.frontend.statements import assign
from cutile.language.protocol import describe


@rule(ast.With)
def _with(frame: Frame, node: ast.With) -> None:
    _manage(frame, node.items, node.body)


@rule(ast.Yield)
def _yield(frame: Frame, node: ast.Yield) -> None:
    assert frame.on_yield
    frame.on_yield(frame.evaluate(node.value) if node.value else None)


def _manage(frame: Frame, items: list[ast.withitem], body: list[ast.stmt]) -> None:
    """The body's paths are merged for the code after `yield`, which thus runs on every exit, and then split again."""
    if not items:
        frame.execute(body)
        return
    item, compilation = items[0], frame.compilation
    manager = frame.visit(item.context_expr, _unused_manager)
    root = frame.path
    state: State = {}
    exits: list[Exit] = []

    def state_of(end: Path) -> State:
        return end.state(exits) | {Slot(None, name): end.variables[name] for name in frame.definition.captured}

    def compile_body(yielded: Any) -> None:
        compilation.frames.append(frame)
        try:
            if item.optional_vars:
                assign(frame, item.optional_vars, yielded)
            _manage(frame, items[1:], body)
        finally:
            compilation.frames.pop()
        exits.extend(root.exits())
        state.update(frame.merge(root, state_of))
        # The manager may yet call one of this function's closures.
        frame.scope.variables = {slot.name: value for slot, value in state.items() if slot.exit is None}

    frame.visit(item.context_expr, lambda *_: inline(compilation, manager.generator, manager.arguments, compile_body))
    frame.split(root, state, exits)


def _unused_manager(frame: Frame, node: ast.expr) -> ContextManager:
    manager = frame.evaluate(node)
    if not isinstance(manager, ContextManager):
        raise TileTypeError(f"'with' takes the result of a contextlib.contextmanager function, not {describe(manager)}")
    if manager.identity in frame.compilation.used_managers:
        raise TileTypeError("This context manager has been used already; call its function again for each 'with'")
    frame.compilation.used_managers.add(manager.identity)
    return manager
