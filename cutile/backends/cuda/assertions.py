"""Which ops an assertion may guard. They must not run before it, or the GPU reports a bad address in its place."""

from __future__ import annotations

from collections.abc import Iterable

from cutile.ir import Kernel, Op, Value, ops


def may_leave_arguments(some: Iterable[Op], kernel: Kernel) -> bool:
    """Whether any of these ops may reach memory outside the arguments, as an unchecked access or a slice can."""
    parameters = {parameter.value for parameter in kernel.parameters}

    def is_given(value: Value) -> bool:
        source = value.producer.source if isinstance(value.producer, ops.Cast) else value
        return source in parameters or ops.constant_of(source) is not None

    def may_leave(op: Op) -> bool:
        if isinstance(op, ops.Access):
            return not (op.check_bounds and all(map(is_given, op.array.values)))
        return isinstance(op, ops.ListItem)

    return any(map(may_leave, some))
