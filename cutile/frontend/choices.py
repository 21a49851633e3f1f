"""Branches inside an expression. Expressions neither jump nor assign, so these need no paths."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cutile.frontend.frame import Frame
from cutile.frontend.joins import Join, add_branch
from cutile.ir import Value, ops


def choose(frame: Frame, test: bool | Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(test, bool):
        return then() if test else otherwise()
    builder = frame.builder
    branch = add_branch(builder, test)
    with builder.inside(branch.then):
        first = then()
    with builder.inside(branch.otherwise):
        second = otherwise()
    return join_arms(frame, branch, first, second)


def join_arms(frame: Frame, branch: ops.If, then: object, otherwise: object) -> Any:
    join = Join(frame.builder, branch, widens_constants=frame.compilation.is_probing)
    return join.merge({"": then}, {"": otherwise}, str)[""]
