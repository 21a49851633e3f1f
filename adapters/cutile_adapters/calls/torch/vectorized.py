"""Derivatives under PyTorch's older `vmap`, which `jacobian(vectorize=True)` and `is_grads_batched` still use.

It has no rules for other people's operators, so a rule is applied to each example in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_LEVELS = 64

_is_batched = torch._C._functorch.is_legacy_batchedtensor


def is_batched(derivatives: Sequence[Any]) -> bool:
    return True in [each is not None and _is_batched(each) for each in derivatives]


def by_example(rule: Callable[..., Sequence[Any]], derivatives: Sequence[Any]) -> tuple[Any, ...]:
    """`rule(*derivatives)`, where None is zero."""
    level = _level_of(next(each for each in derivatives if is_batched([each])))
    batches = {i: _unbatched(each, level, 1) for i, each in enumerate(derivatives) if is_batched([each])}
    size = max(map(len, batches.values()))
    batches = {i: batch.expand(size, *batch.shape[1:]) for i, batch in batches.items()}
    examples = [rule(*[batches[i][n] if i in batches else x for i, x in enumerate(derivatives)]) for n in range(size)]
    return tuple(
        None if parts[0] is None else torch._add_batch_dim(torch.stack(parts), 0, level)
        for parts in zip(*examples, strict=True)
    )


def _unbatched(tensor: torch.Tensor, level: int, size: int) -> torch.Tensor:
    """With the batch as its first axis. `size` counts only if the tensor has no batch of this level."""
    return torch._remove_batch_dim(tensor, level, size, 0)


def _level_of(tensor: torch.Tensor) -> int:
    """PyTorch counts the levels for each thread, and a GPU's backward runs on another."""
    return next(level for level in range(_LEVELS) if len(_unbatched(tensor, level, 0)))
