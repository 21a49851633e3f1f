"""One call of an op, as a function from a list of arrays to a list of arrays, with its hand-written derivatives.

`torch.compile` reads this code, so it is plain Python.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

from cutile.portable import containers
from cutile.portable.containers import MISSING, Tree
from cutile.portable.op import Rule, op

_is_transposing = contextvars.ContextVar("is_transposing", default=False)


@contextlib.contextmanager
def transposing_forward_rule() -> Iterator[None]:
    """Here an op with no backward is differentiated by its kernels. A rule that applies its own op would never end."""
    token = _is_transposing.set(True)
    try:
        yield
    finally:
        _is_transposing.reset(token)


class Application:
    """It holds none of the arrays, which each framework keeps in its own way."""

    def __init__(
        self, of: op, names: Sequence[str], trees: Sequence[Tree], positional_count: int, array_types: Any
    ) -> None:
        self.op, self._names, self._trees, self._positional_count = of, names, trees, positional_count
        self._array_types = array_types
        self._result = containers.ARRAY  # known once `forward` has run
        rules = [rule for rule in (of.backward_rule, of.forward_rule) if rule is not None]
        self.needs_results = True in [rule.needs_result for rule in rules]
        self.has_rules = of.backward_rule is not None or (of.forward_rule is not None and not _is_transposing.get())

    @staticmethod
    def of(op: op, args: Sequence[Any], kwargs: dict[str, Any], array_types: Any) -> tuple[Application, list[Any]]:
        """Also gives the arrays among the arguments, in the order of the op's parameters."""
        args, kwargs = _with_defaults(op, args, kwargs)
        names = [*op.positional_names[: len(args)]]
        names += [f"args[{i}]" for i in range(len(args) - len(names))]
        trees, arrays = [], []
        for value in (*args, *kwargs.values()):
            tree, found = containers.flatten(value, array_types)
            trees.append(tree)
            arrays += found
        return Application(op, [*names, *kwargs], trees, len(args), array_types), arrays

    def forward(self, arrays: Sequence[Any]) -> list[Any]:
        args, kwargs = self._arguments_with(arrays)
        result = self.op.function(*args, **kwargs)
        self._result, results = containers.flatten(result, self._array_types)
        return results

    def result(self, results: Sequence[Any]) -> Any:
        """What the op returns, made of these arrays."""
        return containers.rebuild(self._result, results)

    def backward(
        self, arrays: Sequence[Any], results: Sequence[Any], cotangents: Sequence[Any], needed: Sequence[bool]
    ) -> list[Any]:
        """For each array, its gradient, or None if that is zero or is not needed."""
        assert self.op.backward_rule is not None
        gradient = containers.rebuild(self._result, cotangents, keep_others=False)
        returned = self._run(self.op.backward_rule, gradient, arrays, results)
        gradients = returned if type(returned) is tuple else (returned,)
        if len(gradients) > len(self._trees):
            raise self._fault("backward", f"{len(gradients)} gradients for {len(self._trees)} arguments")
        parts = []
        for position, (name, tree) in enumerate(zip(self._names, self._trees, strict=True)):
            parts += self._match("backward", tree, gradients[position] if position < len(gradients) else MISSING, name)
        return [
            self._checked("backward", "gradient", name, part, array.shape) if is_needed else None
            for (name, part), array, is_needed in zip(parts, arrays, needed, strict=True)
        ]

    def jvp(
        self, arrays: Sequence[Any], results: Sequence[Any], tangents: Sequence[Any], shapes: Sequence[Any]
    ) -> list[Any]:
        """For each result, its tangent, or None if that is zero. `shapes` has None for a result that needs none."""
        assert self.op.forward_rule is not None
        given = tuple(containers.rebuild_each(self._trees, tangents, keep_others=False))
        returned = self._run(self.op.forward_rule, given, arrays, results)
        parts = self._match("jvp", self._result, returned, "result")
        return [
            None if shape is None else self._checked("jvp", "tangent", name, part, shape)
            for (name, part), shape in zip(parts, shapes, strict=True)
        ]

    def _run(self, rule: Rule, derivative: Any, arrays: Sequence[Any], results: Sequence[Any]) -> Any:
        args, kwargs = self._arguments_with(arrays)
        if rule.needs_result:
            kwargs["result"] = self.result(results)
        return rule.function(derivative, *args, **kwargs)

    def _arguments_with(self, arrays: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        values, count = containers.rebuild_each(self._trees, arrays), self._positional_count
        return values[:count], dict(zip(self._names[count:], values[count:], strict=True))

    def _match(self, rule: str, tree: Tree, derivative: Any, name: str) -> list[tuple[str, Any]]:
        try:
            return containers.match(tree, derivative, name)
        except containers.MismatchError as error:
            raise self._fault(rule, str(error)) from None

    def _checked(self, rule: str, noun: str, name: str, derivative: Any, shape: Sequence[int]) -> Any:
        if derivative is MISSING:
            raise self._fault(rule, f"no {noun} for '{name}', which needs one. Return it, or None for zero")
        if derivative is not None and (found := getattr(derivative, "shape", None)) != shape:
            raise self._fault(rule, f"a {noun} of shape {found} for '{name}', whose shape is {shape}")
        return derivative

    def _fault(self, rule: str, returned: str) -> TypeError:
        return TypeError(f"The {rule} of op '{self.op.__name__}' returned {returned}")


def _with_defaults(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """As `inspect.Signature.bind` does, but quicker. Arguments that do not fit are left for the function to refuse."""
    if len(args) >= len(op.positional_names) and not op.keyword_names:
        return args, kwargs
    args, kwargs = list(args), dict(kwargs)
    for name in op.positional_names[len(args) :]:
        if name not in kwargs and name not in op.defaults:
            break
        args.append(kwargs.pop(name) if name in kwargs else op.defaults[name])
    given = {**op.defaults, **kwargs} if op.keyword_names else kwargs
    return args, {**{name: given[name] for name in op.keyword_names if name in given}, **kwargs}
