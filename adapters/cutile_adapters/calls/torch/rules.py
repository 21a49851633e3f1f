"""An op's hand-written rules, as autograd takes them. `torch.compile` reads `pull`, so it is plain Python."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import profiler

from cutile.portable.application import Application, transposing_forward_rule
from cutile_adapters.calls.torch import aliases, writes
from cutile_adapters.calls.torch.attaching import Saved, Tensors, TensorType, type_of
from cutile_adapters.torch import scope


class OpRules:
    """A rule that the op lacks is the transpose of the other. A backward runs under the forward's autocast."""

    needs_arrays = True

    def __init__(self, application: Application, device: torch.device) -> None:
        self._application, self.needs_results, self._device = application, application.needs_results, device
        self._autocast = autocast_dtype(device)

    def push(self, saved: Saved, tangents: Tensors) -> Tensors:
        """A tangent changes in place along with its tensor, so the rule gets copies, and its results are copied."""
        types = saved.result_types
        if self._application.op.forward_rule is None:
            is_active = [each is not None for each in tangents]
            zeros = [each.filled(None) for each in types]
            return _copies(_transposed(lambda given: self.pull(saved, given, is_active), zeros, tangents))
        filled = [type_of(array).filled(each) for array, each in zip(saved.arrays, _copies(tangents), strict=True)]
        shapes = [each.shape if each.is_differentiable() else None for each in types]
        with inside_op(f"{self._application.op.__name__}_jvp"):
            return _copies(self._application.jvp(saved.arrays, saved.results, filled, shapes))

    def pull(self, saved: Saved, cotangents: Tensors, needed: Sequence[bool]) -> Tensors:
        if self._application.op.backward_rule is None:
            zeros = [
                type_of(array).filled(None) if flag else None for array, flag in zip(saved.arrays, needed, strict=True)
            ]
            with transposing_forward_rule():
                return _transposed(lambda given: self.push(saved, given), zeros, cotangents)
        filled = list(map(TensorType.filled, saved.result_types, cotangents))
        # The rule may update a gradient in place, but autograd hands the same tensor to other nodes.
        if torch.compiler.is_dynamo_compiling():
            return self._backward(saved, _copies(filled), needed)  # Inductor drops those that are needless
        filled = _writable(filled, saved)
        watch = writes.Watch([x for x, given in zip(filled, cotangents, strict=True) if x is given and x is not None])
        with inside_op(f"{self._application.op.__name__}_backward"), watch:
            gradients = self._backward(saved, filled, needed)
        return aliases.separated(watch.undo(gradients))

    def _backward(self, saved: Saved, cotangents: Tensors, needed: Sequence[bool]) -> Tensors:
        if self._autocast is None:
            return self._application.backward(saved.arrays, saved.results, cotangents, needed)
        with torch.autocast(self._device.type, self._autocast):
            return self._application.backward(saved.arrays, saved.results, cotangents, needed)


def _writable(cotangents: Tensors, saved: Saved) -> list[Any]:
    """With a copy of each that is expanded, that the rule also gets in another role, or that a new graph may save."""
    if torch.is_grad_enabled():
        return _copies(cotangents)
    dense = [each.contiguous() if each is not None and 0 in each.stride() else each for each in cotangents]
    return aliases.separated(dense, (*saved.arrays, *saved.results))


def _copies(derivatives: Tensors) -> list[Any]:
    return [None if each is None else each.clone() for each in derivatives]


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    kind = device.type
    return torch.get_autocast_dtype(kind) if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) else None


class inside_op:
    """A context in which autograd sees a plain launch too. Every op enters it, and a generator would cost more."""

    __slots__ = "_is_outermost", "_profiled"

    def __init__(self, name: str) -> None:
        self._profiled = torch.profiler.record_function(name) if profiler._is_profiler_enabled else None

    def __enter__(self) -> None:
        if self._profiled:
            self._profiled.__enter__()
        self._is_outermost = not scope.is_in_op
        if self._is_outermost:
            scope.change(True, scope.watchers)

    def __exit__(self, *exception: Any) -> None:
        if self._is_outermost:
            scope.change(False, scope.watchers)
        if self._profiled:
            self._profiled.__exit__(*exception)


def _transposed(linear: Callable[[Tensors], Tensors], zeros: Tensors, cotangents: Tensors) -> list[Any]:
    """Applies the transpose of a linear function. `zeros` has its inputs' types, and None for one that is absent."""
    given = {i: each for i, each in enumerate(cotangents) if each is not None}

    def on_present(present: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        found = linear([present.get(i) for i in range(len(zeros))])
        return {i: type_of(each).filled(found[i]).to(each.dtype) for i, each in given.items()}

    _, pull_back, *_ = torch.func.vjp(on_present, {i: each for i, each in enumerate(zeros) if each is not None})
    (found,) = pull_back(given)
    return [found.get(i) for i in range(len(zeros))]
