"""Passes values out of the two arms of an `If`, or out of a loop, as the op's results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from cutile.base.dtypes import float8_e8m0fnu
from cutile.frontend.values import UNSET, Poison, contrast
from cutile.ir import Block, Builder, Fn, TileType, Value, ops
from cutile.language.protocol import (
    can_become,
    common_structure,
    constant_of,
    flatten,
    materialize,
    rebuild,
    shared_leaf,
    type_of,
)

Key = TypeVar("Key", bound=Hashable)


def add_branch(builder: Builder, condition: Value, then: Block | None = None) -> ops.If:
    """An `If` whose arms are still to be filled, and whose results `Join` will define."""
    branch = ops.If(condition, then or Block(), Block())
    builder.add(branch)
    return branch


def placeholder(builder: Builder, wanted: TileType) -> Value:
    """A value that nothing will read. Zero is a multiple of everything, so it spoils no alignment."""
    return builder.constant(1 if wanted.dtype is float8_e8m0fnu else 0, wanted.dtype, wanted.shape)


def defined_in(block: Block) -> set[Value]:
    return {*block.arguments, *(result for op in block.ops for result in op.results)}


def export(target: Any, inner: set[Value], pass_out: Callable[[Value], Value]) -> Any:
    """`target` as seen from outside the block that defines the `inner` values. Constants stay constants."""
    structure, leaves = flatten(target)
    values = [materialize(leaf) if constant_of(leaf) is None else None for leaf in leaves]
    if inner.isdisjoint(values):
        return target
    return rebuild(structure, [pass_out(v) if v in inner else leaf for leaf, v in zip(leaves, values, strict=True)])


class Join:
    """Completes an `If`, which must be the last op of the builder's block."""

    def __init__(self, builder: Builder, branch: ops.If, *, widens_constants: bool) -> None:
        self._builder = builder
        self._branch = branch
        self._widens_constants = widens_constants
        self._results: dict[tuple[Value, ...], Value] = {}  # by what the arms yield
        self._exported: dict[tuple[Block, Value], Value] = {}

    def merge(
        self, then: Mapping[Key, Any], otherwise: Mapping[Key, Any], name: Callable[[Key], str]
    ) -> dict[Key, Any]:
        """A key that only one arm has does not matter on the other."""
        merged = {key: self._either(then[key], otherwise[key], name(key)) for key in then if key in otherwise}
        for arm, state in zip(self._branch.blocks, (then, otherwise), strict=True):
            if one_sided := [key for key in state if key not in merged]:
                merged |= self._export_all(arm, {key: state[key] for key in one_sided})
        self._branch.define(*self._results.values())
        self._branch.then.yields = tuple(first for first, _ in self._results)
        self._branch.otherwise.yields = tuple(second for _, second in self._results)
        return merged

    def _either(self, first: Any, second: Any, name: str) -> Any:
        if first is second:
            return first
        if first is UNSET or second is UNSET:
            return Poison("is undefined on some of the paths that lead here; assign it before the branch or loop")
        if isinstance(first, Poison) or isinstance(second, Poison):
            return first if isinstance(first, Poison) else second
        (first_structure, firsts), (second_structure, seconds) = flatten(first), flatten(second)
        structure = common_structure(first_structure, second_structure)
        pairs = list(zip(firsts, seconds, strict=False))
        types = [self._common_type(*pair) for pair in pairs]
        if structure is None or None in types:
            return Poison(
                f"has a type that depends on the path taken: {', or '.join(contrast(first, second))}. "
                "Give it one dtype and shape on every path, or make the condition a constant"
            )
        return rebuild(structure, [self._either_leaf(*p, t, name) for p, t in zip(pairs, types, strict=True) if t])

    def _common_type(self, first: Any, second: Any) -> TileType | None:
        if type_of(first) == type_of(second):
            return type_of(first)
        for loose, typed in ((first, second), (second, first)):
            if self._widens_constants and constant_of(typed) is None and can_become(loose, type_of(typed)):
                return type_of(typed)
        return None

    def _either_leaf(self, first: Any, second: Any, common: TileType, name: str) -> Any:
        if (shared := shared_leaf((first, second))) is not None:
            return shared
        if first is True and second is False:
            return self._branch.condition
        if first is False and second is True:
            return self._builder.apply(Fn.NOT, self._branch.condition)
        yields = []
        for arm, leaf in zip(self._branch.blocks, (first, second), strict=True):
            with self._builder.inside(arm):
                yields.append(materialize(leaf, common))
        result = self._results.setdefault(tuple(yields), Value(common, name))
        self._exported.update(dict.fromkeys(zip(self._branch.blocks, yields, strict=True), result))
        return result

    def _export_all(self, arm: Block, state: Mapping[Key, Any]) -> dict[Key, Any]:
        is_then = arm is self._branch.then

        def pass_out(value: Value) -> Value:
            if (arm, value) not in self._exported:
                with self._builder.inside(self._branch.otherwise if is_then else self._branch.then):
                    unread = placeholder(self._builder, value.type)
                yields = (value, unread) if is_then else (unread, value)
                self._exported[arm, value] = self._results[yields] = Value(value.type, value.name)
            return self._exported[arm, value]

        inner = defined_in(arm)
        return {key: export(target, inner, pass_out) for key, target in state.items()}
