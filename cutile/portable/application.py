"""One call of an op, as a function from a list of arrays to a list of arrays, with its hand-written derivatives.

`torch.compile` reads this code, so it is plain Python.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

from cutile.portable import constants, containers, frameworks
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

    def __init__(self, of: op, keywords: Sequence[str], trees: Sequence[Tree], array_types: Any) -> None:
        self.op, self._keywords, self._trees, self._array_types = of, keywords, trees, array_types
        self._result = containers.ARRAY  # known once the op has run
        self._constants: dict[int, Any] = {}
        backward, forward = of.backward_rule, of.forward_rule
        self.needs_results = (backward is not None and backward.needs_result) or (
            forward is not None and forward.needs_result
        )
        self.has_rules = backward is not None or (forward is not None and not _is_transposing.get())

    @staticmethod
    def of(op: op, args: Sequence[Any], kwargs: dict[str, Any], array_types: Any) -> tuple[Application, list[Any]]:
        """Also gives the arrays among the arguments, in the order of the op's parameters."""
        args, kwargs = _with_defaults(op, args, kwargs)
        trees, arrays = containers.flatten_each((*args, *kwargs.values()), array_types)
        return Application(op, tuple(kwargs), trees, array_types), arrays

    def evaluate(self, arrays: Sequence[Any]) -> list[Any]:
        """The results, where no rule will run."""
        return self._results_of(*self._arguments_with(arrays))

    def forward(self, arrays: Sequence[Any]) -> list[Any]:
        """The results, where a rule may run later."""
        args, kwargs = self._arguments_with(arrays)
        results = self._results_of(args, kwargs)
        if self._result.kind is not None:
            self._refuse_hidden_results()
        if not frameworks.dynamo_is_tracing():  # which reads a rule at once
            self._refuse_new_arrays((*args, *kwargs.values()), arrays)
            self._constants = self._constants or constants.copies_of(self._trees)
        return results

    def _results_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        self._result, results = containers.flatten(self.op.function(*args, **kwargs), self._array_types)
        return results

    def _refuse_new_arrays(self, values: Sequence[Any], arrays: Sequence[Any]) -> None:
        for position, tree in enumerate(self._trees):
            if tree.children and containers.has_new_array(tree, values[position], arrays, self._array_types):
                raise TypeError(
                    f"Op '{self.op.__name__}' puts an array into '{self._name(position)}', but it has a rule and so "
                    "gets a copy of that container. Return the array, or update the old one by ct.InputOutput"
                )

    def _refuse_hidden_results(self) -> None:
        given = list(constants.mutable_parts(self._trees))
        for value in constants.mutable_parts([self._result]):
            is_new = not any(value is each for each in given)
            if is_new and containers.flatten(dict(getattr(value, "__dict__", {})), self._array_types)[1]:
                raise TypeError(
                    f"Op '{self.op.__name__}' returns arrays in a {type(value).__name__}, where its rule cannot reach "
                    "them; return them in a tuple, a dict or a dataclass"
                )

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
        is_for_each = type(returned) is tuple or (type(returned) is list and self._trees[0].kind is None)
        gradients = returned if is_for_each else (returned,)
        if len(gradients) > len(self._trees):
            raise self._fault("backward", f"{len(gradients)} gradients for {len(self._trees)} arguments")
        found: list[Any] = []
        for position, tree in enumerate(self._trees):
            given, name = gradients[position] if position < len(gradients) else MISSING, self._name(position)
            for label, part in ((name, given),) if tree.kind is None else self._match("backward", tree, given, name):
                i = len(found)
                found.append(self._checked("backward", "gradient", label, part, arrays[i].shape) if needed[i] else None)
        return found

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
        trees = [constants.restored(tree, self._constants) for tree in self._trees] if self._constants else self._trees
        values, count = containers.rebuild_each(trees, arrays), len(self._keywords)
        return (values[:-count], dict(zip(self._keywords, values[-count:], strict=True))) if count else (values, {})

    def _name(self, position: int) -> str:
        names, count = self.op.positional_names, len(self._trees) - len(self._keywords)
        if position >= count:
            return self._keywords[position - count]
        return names[position] if position < len(names) else f"args[{position - len(names)}]"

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
