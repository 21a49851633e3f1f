"""Runs a call with no regard for autograd: directly, or by an operator if something is tracing it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from cutile.portable import wrappers
from cutile.portable.call import Call, Output, allocate_and_launch, extents_of
from cutile_adapters.calls.torch import aliases, modes, operators, plans
from cutile_adapters.calls.torch.plans import Operands
from cutile_adapters.torch import announce_writes

_PLAIN = torch.Tensor, torch.nn.Parameter


def run(call: Call, like: torch.Tensor) -> Sequence[torch.Tensor]:
    """On the current stream. Only a call that something observes pays for an operator."""
    if type(like) not in _PLAIN or like.is_meta or modes.is_observed():
        return by_operator(call, like)
    return directly(call, like.device)


def directly(call: Call, device: torch.device) -> Sequence[torch.Tensor]:
    return allocate_and_launch(operators.current_stream(device), call, operators.allocator(device), torch.Tensor.zero_)


def by_operator(call: Call, like: torch.Tensor, is_dependent: bool = False) -> Sequence[torch.Tensor]:
    call, written = plans.analysed(call)
    announce_writes(modes.unbatched([call.values[position] for position in written]))
    is_pure = not (written or call.updated) and call.result_positions
    if is_pure or (modes.is_transforming() and (written or call.result_positions)):
        return _functionally(call, written)
    return in_place(call, written, like, is_dependent)


def _functionally(call: Call, written: set[int]) -> Sequence[torch.Tensor]:
    """The operator updates copies, and those are copied back. Unlike a mutation, that can be transformed."""
    updated = call.updated | written
    updating = call._replace(values=aliases.merged(call.values, updated), updated=updated)
    operands = plans.pack(updating, updating.updated)
    results = dict(zip(updating.result_positions, operators.operator_for("call", operands)(*operands), strict=True))
    results |= {position: call.values[position].copy_(results[position]) for position in updating.updated}
    return [results[position] for position in call.result_positions]


def in_place(call: Call, written: set[int], like: torch.Tensor, is_dependent: bool) -> Sequence[torch.Tensor]:
    allocate = operators.allocator(like.device)
    values = [allocate(value) if type(value) is Output else value for value in call.values]
    targets = [value for i, value in enumerate(values) if i in written or value is not call.values[i]]

    def is_affected(value: Any) -> bool:
        """What shares memory with a written tensor must see the writes, as it does in an eager launch."""
        return isinstance(value, torch.Tensor) and any(operators.shares_memory(value, each) for each in targets)

    affected = [position for position, value in enumerate(values) if is_affected(value)]
    operands = plans.pack(call._replace(values=values), affected, is_dependent)
    if modes.is_tracing() and not modes.is_recording():
        operands = operands._replace(written=aliases.for_a_graph(operands.written))
    with contextlib.nullcontext() if modes.is_recording() else torch.no_grad():
        operators.operator_for("launch", operands)(*operands)
    return [values[position] for position in call.result_positions]


def _add_batch_axis(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Sequence[torch.Tensor], list[int]]:
    """The rule of the `call` operators for `torch.vmap`."""
    operands, extent = Operands(*arguments), info.batch_size
    written = [
        each.expand(extent, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(operands.written, in_dims[0], strict=True)
    ]
    read = [
        each if axis is None else each.movedim(axis, 0) for each, axis in zip(operands.read, in_dims[1], strict=True)
    ]
    mapped = {id(each) for each, axis in zip(read, in_dims[1], strict=True) if axis is not None} | set(map(id, written))
    call, _ = plans.unpack(operands._replace(written=written, read=read))
    is_mapped = [type(value) is Output or id(value) in mapped for value in call.values]

    kernel, skeleton = wrappers.flattened(call.kernel, call.skeleton)
    has_lists = skeleton is not None and any(skeleton[2])
    if found := not has_lists and wrappers.batched(kernel, plans.three_axes(call), is_mapped, extent):
        values = [
            Output((extent, *extents_of(each)), each.dtype, each.fill) if type(each) is Output else each
            for each in call.values
        ]
        results = _on_copies(Call(wrappers.grid_function(*found), found[0], skeleton, values, call.updated))
    elif extent == 0:
        allocate = operators.allocator(operators.device_of([*written, *read]))
        results = [allocate(Output((0, *extents_of(each)), each.dtype)) for each in plans.result_types(operands)]
    else:
        examples = [_on_copies(_example(call, mapped, index)) for index in range(extent)]
        results = [torch.stack(parts) for parts in zip(*examples, strict=True)]
    return results, [0] * len(results)


def _example(call: Call, mapped: set[int], index: int) -> Call:
    rows = {id(value): value[index] for value in call.values if id(value) in mapped}
    return call._replace(values=[rows.get(id(value), value) for value in call.values])


def _on_copies(call: Call) -> Sequence[torch.Tensor]:
    operands = plans.pack(call, call.updated)
    return operators.operator_for("call" if call.result_positions else "launch", operands)(*operands) or []


def _add_batch_axis_to_launch(*arguments: Any) -> tuple[None, None]:
    """Under a transform, only a kernel that writes nothing is launched. It is there to print or to assert."""
    _add_batch_axis(*arguments)
    return None, None


for _suffix in operators.VARIANTS:
    torch.library.register_vmap(f"cutile::call{_suffix}", _add_batch_axis, lib=operators.library)
for _suffix in operators.RECORDED:
    torch.library.register_vmap(
        f"cutile::launch{_suffix}_transformed", _add_batch_axis_to_launch, lib=operators.library
    )
