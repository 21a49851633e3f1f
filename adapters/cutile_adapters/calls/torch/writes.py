"""Keeps gradients right when a kernel writes its arguments: saves their old values, and rewrites their history."""

from collections.abc import Callable, Sequence
from operator import attrgetter

import torch

from cutile_adapters.calls.torch import attaching, modes, operators
from cutile_adapters.calls.torch.attaching import Tensors
from cutile_adapters.torch import base_of, has_history, scope

_UNCOUNTED = -1
"""Stands for the version of an inference tensor, which has none."""

_version_of = attrgetter("_version")
_UPDATES_PARAMETER = "A compiled function can update a parameter by a call or an op only under torch.no_grad()"


class Watch:
    """Detached twins of some tensors, to compute with inside a `with`. A twin shares its memory and version counter."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        twins: dict[int, torch.Tensor] = {}
        self.tensors, self.twins = tensors, [twins.setdefault(id(tensor), tensor.detach()) for tensor in tensors]
        self.olds = list(tensors)
        """Each tensor, or a copy from before its memory was written."""
        self.written: set[int] = set()
        """The indices of those that a kernel wrote, whole or in part."""
        self.bases = modes.unbatched(self.twins)
        """For each twin, the tensor that counts its versions and is the base of its views."""
        self._versions = _versions(self.bases)

    def __enter__(self) -> None:
        scope.change(scope.is_in_op, (*scope.watchers, self._before_write))

    def __exit__(self, *exception: object) -> None:
        scope.change(scope.is_in_op, scope.watchers[:-1])
        if self.written:  # an outer watch saw only our twins, which it cannot trace to its own
            for watcher in scope.watchers:
                watcher(modes.unbatched([self.tensors[index] for index in self.written]))

    def unsaved(self) -> list[int]:
        """The indices of those whose memory has changed, with no copy made."""
        if (versions := _versions(self.bases)) == self._versions:
            return []
        return [i for i, now in enumerate(versions) if now != self._versions[i] and self.olds[i] is self.tensors[i]]

    def keep(self, updated: Sequence[torch.Tensor]) -> None:
        """Copies those that no kernel wrote, as in an empty grid, since a new history counts as a write too."""
        for tensor in updated:
            if any(old is tensor for old in self.olds):
                copy = tensor.clone()
                self.olds = [copy if old is tensor else old for old in self.olds]

    def undo(self, results: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """Gives back their old values to those that a kernel wrote. The results keep theirs."""
        changed = [each for each in zip(self.tensors, self.twins, self.olds, strict=True) if each[2] is not each[0]]
        kept = [each.clone() if changed and each is not None else each for each in results]
        for _, twin, old in changed:
            twin.copy_(old.detach())
        return kept

    def _before_write(self, written: Sequence[torch.Tensor]) -> None:
        """The versions of `written` have just gone up, which shows every tensor that shares memory with them."""
        if _UNCOUNTED not in self._versions and _versions(self.bases) == self._versions:
            return  # only new tensors are written, as is usual
        bases = {id(base_of(tensor)) for tensor in written}
        copies: dict[int, torch.Tensor] = {}
        for index in self.unsaved():
            tensor = self.tensors[index]
            if self.bases[index]._version - self._versions[index] <= len(written):
                self.olds[index] = (
                    copies[id(tensor)] if id(tensor) in copies else copies.setdefault(id(tensor), tensor.clone())
                )
        self.written.update(index for index, base in enumerate(self.bases) if id(base) in bases)


def with_history(tensor: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Gives an updated tensor the history of `result`, which has its memory. A parameter cannot have any."""
    if tensor.requires_grad and torch.is_grad_enabled() and not has_history(tensor):
        if modes.is_compiling():  # its later stages cannot tell a parameter, and would return it in place of `result`
            raise NotImplementedError(_UPDATES_PARAMETER)
        return result
    return tensor.copy_(result)  # which copies nothing, since the memory is the same


def forget_history(tensor: torch.Tensor, reason: str) -> None:
    """Makes a gradient that passes through an overwritten tensor an error."""
    if has_history(modes.unbatched([tensor])[0]):
        tensor.copy_(attaching.with_refusal(reason, tensor, [tensor]))


def without_writing(function: Callable[[Tensors], Tensors], tensors: Tensors, copies: Tensors, reason: str) -> Tensors:
    """`function(tensors)`, unless it writes one of `copies`, which would be lost. `torch.compile` reads this."""
    if torch.compiler.is_dynamo_compiling():
        marks = [version_mark(each) for each in copies]
        results = function(tensors)
        for each, mark in zip(copies, marks, strict=True):
            require_unwritten(each, mark, reason)
        return results
    copies = modes.unbatched(copies)
    versions = _versions(copies)

    def refuse(written: Tensors) -> None:
        if any(operators.shares_memory(each, copy) for each in written for copy in copies):
            raise NotImplementedError(reason)

    watchers = scope.watchers
    scope.change(scope.is_in_op, (*watchers, refuse) if _UNCOUNTED in versions else watchers)
    try:
        results = function(tensors)
    finally:
        scope.change(scope.is_in_op, watchers)
    if _versions(copies) != versions:
        raise NotImplementedError(reason)
    return results


def require_unwritten(tensor: torch.Tensor, mark: torch.Tensor, reason: str) -> None:
    if is_written_since(tensor, mark):
        raise NotImplementedError(reason)


def is_written_since(tensor: torch.Tensor, mark: torch.Tensor) -> bool:
    return version_mark(tensor).shape != mark.shape


def version_mark(tensor: torch.Tensor) -> torch.Tensor:
    """An empty tensor whose shape holds the version, since only tensors pass between the nodes of Dynamo's graph."""
    return torch.empty((0, 0 if tensor.is_inference() else tensor._version), device="cpu")


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    try:
        return list(map(_version_of, tensors))
    except RuntimeError:
        return [_UNCOUNTED if tensor.is_inference() else tensor._version for tensor in tensors]
