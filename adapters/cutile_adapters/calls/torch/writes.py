"""Keeps gradients right when a kernel writes its arguments: saves their old values, and rewrites their history."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from cutile_adapters.calls.torch import attaching
from cutile_adapters.torch import base_of, has_history, scope


class Watch:
    """Detached twins of some tensors, to compute with. A twin shares its tensor's memory and version counter."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        twins = {id(tensor): tensor.detach() for tensor in tensors}
        self.tensors, self.twins = tensors, [twins[id(tensor)] for tensor in tensors]
        self.olds = list(tensors)
        """Each tensor, or a copy from before its memory was written."""
        self.written: set[int] = set()
        """The indices of those that a kernel wrote, whole or in part."""
        self._versions = [_version(twin) for twin in self.twins]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        outer = scope.watchers
        scope.watchers = (*outer, self._before_write)
        try:
            yield
        finally:
            scope.watchers = outer

    def unsaved(self) -> list[int]:
        """The indices of those whose memory has changed, with no copy made."""
        return [
            i
            for i, twin in enumerate(self.twins)
            if _version(twin) != self._versions[i] and self.olds[i] is self.tensors[i]
        ]

    def _before_write(self, written: Sequence[torch.Tensor]) -> None:
        """The versions of `written` have just gone up, which shows every tensor that shares memory with them."""
        bases = {id(base_of(tensor)) for tensor in written}
        copies: dict[int, torch.Tensor] = {}
        for index in self.unsaved():
            tensor = self.tensors[index]
            if _version(self.twins[index]) - self._versions[index] <= len(written):
                self.olds[index] = (
                    copies[id(tensor)] if id(tensor) in copies else copies.setdefault(id(tensor), tensor.clone())
                )
        self.written.update(index for index, twin in enumerate(self.twins) if id(twin) in bases)


def with_history(tensor: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Gives an updated tensor the history of `result`, which has its memory. A parameter cannot have any."""
    if tensor.requires_grad and torch.is_grad_enabled() and not has_history(tensor):
        return result
    return tensor.copy_(result)  # which copies nothing, since the memory is the same


def forget_history(tensor: torch.Tensor, reason: str) -> None:
    """Makes a gradient that passes through an overwritten tensor an error."""
    if has_history(tensor):
        tensor.copy_(attaching.with_refusal(reason, tensor, [tensor]))


def version_mark(tensor: torch.Tensor) -> torch.Tensor:
    """An empty tensor whose shape holds the version, since only tensors pass between the nodes of Dynamo's graph."""
    return torch.empty((0, _version(tensor)), device="cpu")


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
