"""Single-exit IR from `break`, `continue` and `return`.

A run-time `if` forks the current path in two, so the paths through a piece of code form a tree whose inner nodes
are unfinished `If` ops. A jump only marks its path as ended. While a single path goes on, the following statements
simply go into its block, which is how `if c: return` puts the rest of a function into the `else` arm.

When two paths go on, the tree is *merged*: its ops get results, and among them flags that say which exit was taken.
It is then *split* again by those flags, into one path for each exit.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from cutile.frontend.joins import Join, add_branch
from cutile.frontend.scopes import Variables
from cutile.ir import Block, Builder, Value, ops
from cutile.language.protocol import condition


class Exit(enum.Enum):
    ONWARD = enum.auto()  # to the next statement
    CONTINUE = enum.auto()
    BREAK = enum.auto()
    RETURN = enum.auto()


# A path keeps two things among its variables, under names that no variable can have.
RESULT = "return"
TAKEN = "if"


class Slot(NamedTuple):
    """A variable as it is at one kind of exit. Its value means nothing when another is taken."""

    exit: Exit | None
    name: str


State: TypeAlias = dict[Slot, Any]


@dataclass(eq=False)
class Path:
    block: Block
    variables: Variables
    depth: int = 0
    exit: Exit = Exit.ONWARD
    branch: ops.If | None = None
    arms: tuple[Path, ...] = ()

    def fork(self, builder: Builder, test: Value) -> tuple[Path, ...]:
        with builder.inside(self.block):
            self.branch = add_branch(builder, test)
        self.arms = tuple(Path(block, dict(self.variables), self.depth + 1) for block in self.branch.blocks)
        return self.arms

    def ends(self, *exits: Exit) -> list[Path]:
        """The leaves of the tree: all, or those with one of these exits."""
        if self.arms:
            return [end for arm in self.arms for end in arm.ends(*exits)]
        return [self] if not exits or self.exit in exits else []

    def exits(self) -> list[Exit]:
        taken = {end.exit for end in self.ends()}
        return [exit for exit in Exit if exit in taken]

    def state(self, exits: list[Exit]) -> State:
        """The variables, with flags that tell this path's exit from the other `exits`."""
        return {Slot(self.exit, name): value for name, value in self.variables.items()} | exit_flags(self.exit, exits)


def exit_flags(taken: Exit, exits: list[Exit]) -> State:
    """The last exit needs no flag: it is the one that remains."""
    return {Slot(exit, TAKEN): exit is taken for exit in exits[:-1]}


def merge(builder: Builder, root: Path, state_of: Callable[[Path], State], *, widens_constants: bool) -> State:
    """Finishes the ops of a tree. Gives the state of whichever leaf is reached, as seen from the root's block."""
    if root.branch is None:
        return state_of(root)
    then, otherwise = (merge(builder, arm, state_of, widens_constants=widens_constants) for arm in root.arms)
    branch, root.branch, root.arms = root.branch, None, ()
    outer_location, builder.location = builder.location, branch.location
    with builder.inside(root.block):
        merged = Join(builder, branch, widens_constants=widens_constants).merge(then, otherwise, _value_name)
    builder.location = outer_location
    return merged


def _value_name(slot: Slot) -> str:
    return {RESULT: "result", TAKEN: "flag"}.get(slot.name, slot.name)


def split(builder: Builder, root: Path, state: State, exits: list[Exit]) -> None:
    """Grows one leaf for each exit from a merged root."""
    path = root
    for exit in exits:
        leaf = path
        if exit is not exits[-1]:
            taken = condition(state[Slot(exit, TAKEN)])
            assert isinstance(taken, Value)
            leaf, path = path.fork(builder, taken)
        leaf.exit = exit
        leaf.variables = {slot.name: value for slot, value in state.items() if slot.exit is exit and slot.name != TAKEN}
