"""The rules for `for` and `while`.

A loop over a tuple or a `static_iter` is unrolled. One over a range becomes a `For`, unless its compiled body turns
out to leave early. That one, and every `while`, becomes a `Loop` of the form `while True: if test: ... else: break`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cutile.base.errors import TileError, TileTypeError
from cutile.frontend import operators, static
from cutile.frontend.carrying import Carried
from cutile.frontend.frame import Frame, rule
from cutile.frontend.histories import Histories
from cutile.frontend.joins import add_branch, defined_in, export, placeholder
from cutile.frontend.paths import TAKEN, Exit, Path, Slot, State, exit_flags
from cutile.frontend.ranges import Count, Range
from cutile.frontend.scopes import Variables
from cutile.frontend.sequences import items_of
from cutile.frontend.statements import assign
from cutile.frontend.syntax import assigned_names, live_names
from cutile.frontend.values import Poison, contrast
from cutile.ir import Block, Fn, Value, ops
from cutile.ir.rewriting import substitute
from cutile.language.context import current_trace
from cutile.language.protocol import Tile, constant_of, describe, flatten, materialize, shared_leaf

_SET_IN_LOOP = Poison("is undefined here unless the loop that sets it has run; give it a value before the loop")
_GOES_ROUND = (Exit.ONWARD, Exit.CONTINUE)
_AGAIN = Slot(Exit.CONTINUE, TAKEN)


@rule(ast.For)
def _for(frame: Frame, node: ast.For) -> None:
    items = static.iterable(frame, node.iter)
    if isinstance(items, Range):
        _RunTimeLoop(frame, node, Count(frame.builder, items)).compile()
    elif (known := items_of(frame, items)) is not None:
        _unroll(frame, node, known)
    else:
        raise TileTypeError(
            f"'for' takes a range, a tuple, a tile or ct.static_iter(...), not {describe(items)}; "
            "loop over range() and index",
            frame.locate(node.iter),
        )


@rule(ast.While)
def _while(frame: Frame, node: ast.While) -> None:
    _RunTimeLoop(frame, node, None).compile()


def _unroll(frame: Frame, node: ast.For, items: Iterable[object]) -> None:
    def resume(root: Path, jump: Exit) -> None:
        for end in root.ends(jump):
            end.exit = Exit.ONWARD
        frame.reunite(root)

    # A temporary is no accumulator, even if its next value follows from its last by way of another variable.
    live = {*_live_in(node), *frame.definition.captured}
    histories = Histories([name for name in _assigned_in(node) if name in live], frame.path.variables)
    loop = frame.path
    for item in items:
        frame.limit_nesting(loop)
        iteration = frame.path
        assign(frame, node.target, item)
        frame.execute(node.body)
        at_end = frame.scope.variables  # a path that has returned keeps few of them
        resume(iteration, Exit.CONTINUE)
        if frame.path.exit is not Exit.ONWARD:
            histories.note(at_end)
            break
        histories.note(frame.path.variables)
    resume(loop, Exit.BREAK)
    frame.compilation.unrolled += histories.finish()


@functools.lru_cache(maxsize=1024)
def _assigned_in(loop: ast.For | ast.While) -> list[str]:
    return assigned_names([loop])


@functools.lru_cache(maxsize=1024)
def _live_in(loop: ast.For) -> set[str]:
    return live_names(loop.body, set(assigned_names([loop.target])))


@dataclass
class _Body:
    """One attempt at compiling a loop's body, with its tree of paths still open."""

    root: Path
    at_start: Variables
    counter: Value | None
    arguments: dict[str, list[Value]]

    def final_values(self, variable: Carried) -> list[object]:
        return [end.variables[variable.name] for end in self.root.ends(*_GOES_ROUND)]


@dataclass(eq=False)
class _Lane:
    """One value that the loop op carries."""

    initial: Value
    argument: Value
    next: Value
    result: Value


class _RunTimeLoop:
    def __init__(self, frame: Frame, node: ast.For | ast.While, count: Count | None) -> None:
        self._frame = frame
        self._builder = frame.builder
        self._node = node
        self._count = count
        self._entry = frame.path
        self._assigned = _assigned_in(node)
        before = self._entry.variables
        defined = [Carried(name, before[name]) for name in self._assigned if not isinstance(before[name], Poison)]
        self._carried = [variable for variable in defined if not self._is_retyped_as_counter(variable)]

    def _is_retyped_as_counter(self, variable: Carried) -> bool:
        """A name that held something else before may serve as the loop variable: it is then simply not carried."""
        match self._node:
            case ast.For(target=ast.Name(id=name)) if name == variable.name and self._count:
                counter = Tile(Value(self._count.type))
                return not (variable.fits(counter) or variable.widen(counter))
        return False

    def compile(self) -> None:
        body = self._settle_types()
        leaves_early = bool(body.root.ends(Exit.BREAK, Exit.RETURN))
        if self._count and body.root.ends(Exit.RETURN):
            self._frame.return_in_for = self._builder.location
        if self._count and body.counter and leaves_early:
            body.root = self._guarded(body, body.counter, self._count.stop)
        self._finish(body, is_counted=bool(self._count) and not leaves_early)

    # Compiling the body

    def _settle_types(self) -> _Body:
        """Compiles the body until every variable ends an iteration with the type that it entered with."""
        while True:
            try:
                body = self._compile_body()
            except TileTypeError:
                if self._widen_loose_starts(self._carried):
                    continue
                raise
            misfits = [v for v in self._carried if not all(map(v.fits, body.final_values(v)))]
            if not misfits:
                return body
            weakened = sum(variable.weaken(value) for variable in misfits for value in body.final_values(variable))
            if not weakened and not self._widen_loose_starts(misfits):
                raise _type_change(body, misfits[0])

    def _widen_loose_starts(self, suspects: list[Carried]) -> bool:
        """Tries the first iteration with `s = 0.0` still a plain number, to see which tile `s` turns into."""
        loose = [variable for variable in suspects if variable.has_loose_start]
        if not loose:
            return False
        compilation = self._frame.compilation
        was_probing, compilation.is_probing = compilation.is_probing, True
        try:
            probe = self._compile_body(loose)
        except TileError:
            return False
        finally:
            compilation.is_probing = was_probing
        return sum(variable.widen(value) for variable in loose for value in probe.final_values(variable)) > 0

    def _compile_body(self, loose: Collection[Carried] = ()) -> _Body:
        frame, node = self._frame, self._node
        arguments = {variable.name: variable.new_values() for variable in self._carried}
        at_start = self._entry.variables | dict.fromkeys(self._assigned, _SET_IN_LOOP)
        for variable in self._carried:
            own = arguments[variable.name]
            at_start[variable.name] = variable.with_loose_start(own) if variable in loose else variable.holding(own)

        root, counter = Path(Block(), dict(at_start)), None
        frame.enter(root)
        if isinstance(node, ast.For) and self._count:
            counter = Value(self._count.type)
            current_trace().how_to_make_constant[counter] = (
                f"to make `{ast.unparse(node.target)}` a constant, unroll its loop with `ct.static_iter(range(...))`"
            )
            assign(frame, node.target, Tile(self._count.item(counter)))
        elif isinstance(node, ast.While):
            self._break_unless(operators.test(frame, node.test))
        frame.execute(node.body)
        return _Body(root, at_start, counter, arguments)

    def _break_unless(self, test: bool | Value) -> None:
        if isinstance(test, Value):
            going_on, done = self._frame.path.fork(self._builder, test)
            done.exit = Exit.BREAK
            self._frame.enter(going_on)
        elif not test:
            self._frame.path.exit = Exit.BREAK

    def _guarded(self, body: _Body, counter: Value, stop: Value) -> Path:
        """Puts `if counter < stop: ... else: break` around the body of a `for`."""
        with self._builder.inside(Block()) as block:
            branch = add_branch(self._builder, self._builder.apply(Fn.LT, counter, stop), body.root.block)
        done = Path(branch.otherwise, body.at_start, exit=Exit.BREAK)
        return Path(block, body.at_start, branch=branch, arms=(body.root, done))

    # Making the op

    def _finish(self, body: _Body, is_counted: bool) -> None:
        frame, block = self._frame, body.root.block
        breaks, returns = body.root.ends(Exit.BREAK), body.root.ends(Exit.RETURN)
        exits = [Exit.ONWARD] if breaks or not returns else []
        if returns:
            exits.append(Exit.RETURN)
        steady = [v.name for v in self._carried if _leaves_in_its_lanes(v, [end.variables[v.name] for end in breaks])]
        state = frame.merge(body.root, lambda end: self._state_of(end, steady, exits))
        frame.enter(self._entry)

        again = state.pop(_AGAIN)
        after: State = {Slot(Exit.ONWARD, name): value for name, value in body.at_start.items()}
        lanes: list[_Lane] = []
        unchanged: dict[Value, Value] = {}
        for variable in self._carried:
            final = state.pop(Slot(Exit.CONTINUE, variable.name), body.at_start[variable.name])
            own = self._lanes_of(variable, body, final)
            lanes += [lane for lane in own if lane.next is not lane.argument]
            unchanged |= {lane.argument: lane.initial for lane in own if lane.next is lane.argument}
            results = [unchanged.get(lane.argument, lane.result) for lane in own]
            after[Slot(Exit.ONWARD, variable.name)] = variable.holding(results)
        if not is_counted:
            after |= self._pass_out(state, body, lanes)

        self._add_op(body, lanes, again, is_counted)
        if unchanged:
            substitute(block, unchanged)
        frame.split(self._entry, after, exits)

    def _state_of(self, end: Path, steady: list[str], exits: list[Exit]) -> State:
        variables = end.variables
        if end.exit in _GOES_ROUND:
            return {_AGAIN: True} | {Slot(Exit.CONTINUE, v.name): variables[v.name] for v in self._carried}
        if end.exit is Exit.RETURN:
            return {_AGAIN: False} | end.state(exits)
        state = {Slot(Exit.CONTINUE if n in steady else Exit.ONWARD, n): variables[n] for n in self._assigned}
        return {_AGAIN: False} | state | exit_flags(Exit.ONWARD, exits)

    def _lanes_of(self, variable: Carried, body: _Body, final: object) -> list[_Lane]:
        initial = [materialize(leaf, wanted) for leaf, wanted in zip(variable.leaves, variable.types, strict=True)]
        with self._builder.inside(body.root.block):
            following = [materialize(leaf) for leaf in flatten(final)[1]]
        columns = (initial, body.arguments[variable.name], following, variable.new_values())
        return [_Lane(*values) for values in zip(*columns, strict=True)]

    def _pass_out(self, state: State, body: _Body, lanes: list[_Lane]) -> State:
        """Adds lanes for what only the last iteration hands over: a returned value, or one set before `break`."""
        results = {lane.next: lane.result for lane in lanes}

        def pass_out(value: Value) -> Value:
            if value not in results:
                results[value] = Value(value.type, value.name)
                lanes.append(_Lane(placeholder(self._builder, value.type), Value(value.type), value, results[value]))
            return results[value]

        inner = defined_in(body.root.block).union(*body.arguments.values(), [body.counter] if body.counter else [])
        return {slot: export(target, inner, pass_out) for slot, target in state.items()}

    def _add_op(self, body: _Body, lanes: list[_Lane], again: bool | Tile, is_counted: bool) -> None:
        builder, block, count = self._builder, body.root.block, self._count
        op: ops.For | ops.Loop
        with builder.inside(block):
            if count and body.counter and not is_counted:
                lanes = [_Lane(count.start, body.counter, count.advance(body.counter), Value(count.type)), *lanes]
            block.arguments = tuple(lane.argument for lane in lanes)
            block.yields = tuple(lane.next for lane in lanes)
            initial = tuple(lane.initial for lane in lanes)
            if count and body.counter and is_counted:
                block.arguments = (body.counter, *block.arguments)
                op = ops.For(count.start, count.stop, count.step, initial, block)
            else:
                block.yields = (materialize(again), *block.yields)
                op = ops.Loop(initial, block)
        builder.add(op)
        op.define(*(lane.result for lane in lanes))


def _leaves_in_its_lanes(variable: Carried, at_breaks: list[object]) -> bool:
    """Whether breaks hand a variable over as iterations do. A constant that they agree on must stay one instead."""
    if not all(map(variable.fits, at_breaks)):
        return False
    columns = zip(*(flatten(value)[1] for value in at_breaks), strict=True)
    return all(constant_of(shared_leaf(leaves)) is None for leaves in columns)


def _type_change(body: _Body, variable: Carried) -> TileError:
    final = next(value for value in body.final_values(variable) if not variable.fits(value))
    if isinstance(final, Poison):
        return final.error(f"Loop variable '{variable.name}'")
    old, new = contrast(body.at_start[variable.name], final)
    return TileTypeError(
        f"Variable '{variable.name}' changes its type in this loop: it enters as {old} and ends an iteration as {new}. "
        "Start it with the type that it ends with, convert it back, or unroll the loop with ct.static_iter(...)"
    )
