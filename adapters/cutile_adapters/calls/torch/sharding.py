"""Runs a function on the local shards of DTensors. `torch.compile` reads this code, so it is plain Python."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _increment_version

from cutile.portable.axes import Axes, Names, check_results
from cutile_adapters.calls.torch.writes import is_written_since, version_mark, without_writing

Tensors = Sequence[Any]

_PLAIN = torch.Tensor, torch.nn.Parameter
_LOSES_HISTORY = torch.__version__ < "2.13"
"""Whether DTensor's own backward, from shards and between placements, is hidden from autograd."""
_IS_COPY = (
    "A kernel can update a DTensor in place only if it is sharded as the op's independent axes are; "
    "declare those, and redistribute it first"
)


def has_shards(tensors: Tensors) -> bool:
    for tensor in tensors:  # noqa: SIM110 (a generator would cost every call more)
        if type(tensor) not in _PLAIN and hasattr(tensor, "placements"):
            return True
    return False


def on_shards(name: str, function: Callable[[Tensors], Tensors], axes: Axes | None, tensors: Tensors) -> list[Any]:
    """Arguments are gathered only along axes that are not independent, which without `axes` is all of them."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def placements(term: Names, otherwise: Any) -> list[Any]:
        return [Replicate() if n is None else Shard(term.index(n)) if n in term else otherwise for n in names]

    def distributed(result: torch.Tensor, where: list[Any], **layout: Any) -> Any:
        """`from_local` would itself redistribute a gradient that is placed otherwise, and lose its history."""
        if _LOSES_HISTORY and result.requires_grad and not torch.compiler.is_dynamo_compiling():
            result.register_hook(_refuse_second_derivative)
        return DTensor.from_local(result, mesh, where, run_check=False, **layout).redistribute(mesh, where)

    mesh = [each for each in tensors if isinstance(each, DTensor)][0].device_mesh  # noqa: RUF015
    whole = [Replicate()] * mesh.ndim
    given = [
        each if isinstance(each, DTensor) else DTensor.from_local(each, mesh, whole, run_check=False)
        for each in tensors
    ]
    terms = axes.arguments if axes is not None else [(None,) * each.ndim for each in given]
    names = [_name_along(axis, terms, given) for axis in range(mesh.ndim)]
    # Each device has its own share of the gradient of what all of them hold whole.
    shards = [
        each.redistribute(mesh, placements(term, Replicate())).to_local(grad_placements=placements(term, Partial()))
        for each, term in zip(given, terms, strict=True)
    ]
    # A write to a gathered copy would be lost, and one to a replica would differ between devices.
    is_copy = [list(each.placements) != placements(term, Partial()) for each, term in zip(given, terms, strict=True)]
    marks = [version_mark(shard) for shard in shards]
    results = without_writing(function, shards, [x for x, flag in zip(shards, is_copy, strict=True) if flag], _IS_COPY)
    if not torch.compiler.is_dynamo_compiling():  # autograd knows a saved DTensor by its own version, not its shard's
        triples = zip(given, shards, marks, strict=True)
        _increment_version([each for each, shard, mark in triples if is_written_since(shard, mark)])
    if axes is None:
        return [distributed(each, whole) for each in results]
    check_results(name, axes, [each.shape for each in shards], [each.shape for each in results])

    extents = {
        n: extent for each, term in zip(given, terms, strict=True) for n, extent in zip(term, each.shape, strict=True)
    }
    found = []
    for result, term in zip(results, axes.results, strict=True):
        shape = torch.Size([e if n is None else extents[n] for n, e in zip(term, result.shape, strict=True)])
        layout: Any = {"shape": shape, "stride": torch.empty(shape, device="meta").stride()}  # shards may be uneven
        found.append(distributed(result.contiguous(), placements(term, None), **layout))
    return found


def _refuse_second_derivative(gradient: torch.Tensor) -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError("A second derivative through a kernel on DTensors needs PyTorch 2.13 or later")


def _name_along(mesh_axis: int, terms: Sequence[Names], tensors: Tensors) -> str | None:
    """The independent axis that stays sharded over an axis of the mesh: the first that is."""
    for term, tensor in zip(terms, tensors, strict=True):
        placement = tensor.placements[mesh_axis]
        if placement.is_shard() and term[placement.dim] is not None:
            return term[placement.dim]  # type: ignore[no-any-return]
    return None
