"""Calls and launches that autograd can differentiate, in both modes, by kernels that are derived from their own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from cutile.autodiff import calls
from cutile.base.errors import NotDifferentiableError
from cutile.portable import wrappers
from cutile.portable.call import Call, Output, require_kernel
from cutile.runtime import leaves
from cutile.runtime.native import warm
from cutile_adapters.calls.torch import aliases, modes, operators, plans, running, sharding, tuning, writes
from cutile_adapters.calls.torch.attaching import Refusal, Saved, Tensors, attach
from cutile_adapters.calls.torch.plans import Operands
from cutile_adapters.torch import OVERWRITTEN, announce_writes, scope


def call(call: Call, like: torch.Tensor) -> Tensors:
    modes.refuse_jit_trace()
    tensors = _tensors_of(call)
    if sharding.has_shards(tensors):
        return sharding.on_shards(
            call.kernel.__name__, lambda shards: _call(_with_tensors(call, shards), shards[0], shards), None, tensors
        )
    return _call(call, like, tensors)


def _call(call: Call, like: torch.Tensor, tensors: Tensors) -> Tensors:
    if not modes.is_tracked(tensors):
        return running.run(call, like)
    return _tracked(call, tensors, lambda detached: running.run(detached, like))


def _tensors_of(call: Call) -> list[torch.Tensor]:
    return [value for value in call.values if isinstance(value, torch.Tensor)]


def _with_tensors(call: Call, tensors: Tensors) -> Call:
    remaining = iter(tensors)
    values = [next(remaining) if isinstance(each, torch.Tensor) else each for each in call.values]
    return Call(call.grid, call.kernel, call.skeleton, values, call.updated)


def _tracked(call: Call, tensors: Tensors, run: Callable[[Call], Tensors]) -> Tensors:
    """Whatever the kernel writes counts as updated, declared so or not."""
    if modes.is_recording():  # the operators that are recorded differentiate themselves
        return run(call)
    if call.updated and not all(isinstance(call.values[position], torch.Tensor) for position in call.updated):
        raise TypeError(f"Kernel '{call.kernel.__name__}' is being differentiated, so InputOutput takes only a tensor")
    watch = writes.Watch(tensors)
    detached = _with_tensors(call, watch.twins)
    with watch:
        returned = run(detached)
    if not (watch.written or call.updated):
        return attach(_DerivedRules(call), returned, watch.olds)
    results = dict(zip(call.result_positions, returned, strict=True))
    positions = [position for position, value in enumerate(call.values) if isinstance(value, torch.Tensor)]
    watch.keep([call.values[position] for position in call.updated])
    written = {id(watch.twins[index]) for index in watch.written} - {id(detached.values[i]) for i in call.updated}
    # Of a tensor that is passed twice, the kernel may have written either.
    updated = call.updated | {i for i in positions if id(detached.values[i]) in written}
    whole = call._replace(updated=frozenset(updated))
    computed = [results.get(position, detached.values[position]) for position in whole.result_positions]
    attached = attach(_DerivedRules(whole), computed, watch.olds)
    results = dict(zip(whole.result_positions, attached, strict=True))
    results |= {position: writes.with_history(call.values[position], results[position]) for position in updated}
    return [results[position] for position in call.result_positions]


class _DerivedRules:
    """The derivatives of a call are further calls, so they can be differentiated in their turn."""

    needs_arrays, needs_results = True, False

    def __init__(self, call: Call) -> None:
        grid, kernel, skeleton, given, updated = call
        values, first = list(given), dict[int, int]()
        self._positions: list[int] = []
        self._firsts: list[int] = []  # for each tensor, the index at which that object first appears
        for position, value in enumerate(given):
            if isinstance(value, torch.Tensor):
                self._firsts.append(first.setdefault(id(value), len(self._positions)))
                self._positions.append(position)
                values[position] = None
            elif isinstance(value, np.ndarray):  # it has no version, by which autograd would notice a change
                values[position] = value.copy()
            elif type(value) is Output and type(value.shape) is list:
                values[position] = Output(tuple(value.shape), value.dtype, value.fill)
        if type(grid) is list or callable(grid):  # either may give another grid by the time of the backward
            grid = wrappers.grid_function(kernel, plans.three_axes(call))
        self._overlaps = call.overlaps(torch.Tensor, aliases.overlap) if updated else ()
        self._call, self._revision = Call(grid, kernel, skeleton, values, updated), wrappers.revision_of(kernel)

    def push(self, saved: Saved, tangents: Tensors) -> Tensors:
        with operators.profiled(f"{self._call.kernel.__name__}_jvp"):
            return calls.jvp(self._with(saved), self._by_position(_dense(tangents), None), _launcher(saved))

    def pull(self, saved: Saved, cotangents: Tensors, needed: Sequence[bool]) -> Tensors:
        if any(flag and each.dtype is torch.float4_e2m1fn_x2 for each, flag in zip(saved.arrays, needed, strict=True)):
            raise TypeError("A tensor of float4_e2m1fn_x2 cannot have a gradient; detach it, or keep a wider copy")
        call, wanted = self._with(saved), self._by_position(needed, False)
        try:
            with operators.profiled(f"{self._call.kernel.__name__}_backward"):
                if tuning.must_wait(call, cotangents):
                    found = tuning.vjp(call, _dense(cotangents), wanted)
                else:
                    found = calls.vjp(call, _dense(cotangents), wanted, _launcher(saved))
        except NotDifferentiableError as error:
            if not modes.is_tracing():
                raise
            return Refusal(str(error), saved.arrays).pull(saved, cotangents, needed)
        return [found[position] for position in self._positions]

    def _with(self, saved: Saved) -> calls.KernelCall:
        grid, kernel, skeleton, values, updated = self._call
        wrappers.require_revision(kernel, self._revision)
        arrays = dict(zip(self._positions, (saved.arrays[index] for index in self._firsts), strict=True))
        values = [arrays.get(position, value) for position, value in enumerate(values)]
        gpu = next((each.device.index for each in saved.arrays if each.is_cuda), None)
        return calls.KernelCall(grid, kernel, skeleton, values, updated, gpu, self._overlaps)

    def _by_position(self, items: Tensors, otherwise: Any) -> list[Any]:
        by_position = dict(zip(self._positions, items, strict=True))
        return [by_position.get(position, otherwise) for position in range(len(self._call.values))]


def _dense(derivatives: Tensors) -> Tensors:
    """Autograd expands the gradient of a sum, which would compile a variant of its own, and a slower one."""
    return [None if each is None else each.contiguous().resolve_neg() for each in derivatives]


def _launcher(saved: Saved) -> Callable[..., list[Any]]:
    def launch(grid: Any, kernel: Any, values: Sequence[Any], updated: Any) -> list[Any]:
        flat = Call.flat(grid, kernel, values, updated)
        tensors = _tensors_of(flat)
        return list(_call(flat, (tensors or saved.arrays)[0], tensors))

    return launch


def intercept(stream: object, grid: Any, kernel: Any, args: Sequence[Any], is_dependent: bool) -> bool:
    """Sees to a plain launch that is being traced or differentiated. False leaves it to the launcher."""
    modes.refuse_jit_trace()
    require_kernel(kernel, args)
    values, skeleton = leaves.flatten_arguments(args, (Output,))
    if Output in map(type, values):
        return False
    call = Call(grid, kernel, skeleton, values)
    tensors = _tensors_of(call)
    is_traced = modes.is_tracing() or modes.is_transforming() or (scope.is_in_op and tensors[0].is_meta)

    def run(call: Call) -> Tensors:
        if is_traced:
            return running.by_operator(call, tensors[0], is_dependent)
        warm.launch_directly(stream, grid, kernel, leaves.rebuild(skeleton, call.values), is_dependent)
        return []

    if modes.is_tracked(tensors) if scope.is_in_op else modes.is_transforming() or modes.has_tangent(tensors):
        _tracked(call, tensors, run)
    elif is_traced:
        _hidden_from_autograd(call, tensors[0], is_dependent)
    else:
        return False
    return True


def _hidden_from_autograd(call: Call, like: torch.Tensor, is_dependent: bool) -> None:
    call, written = plans.analysed(call)
    announce_writes([call.values[position] for position in written])
    running.in_place(call, written, like, is_dependent)
    for position in () if modes.is_recording() else written:
        writes.forget_history(call.values[position], OVERWRITTEN)


def _replayed_call(*arguments: Any) -> Tensors:
    """A graph that was traced or exported is differentiated like the code that it came from."""
    operands = Operands(*arguments)
    return call(operators.with_copies(operands), (operands.written or operands.read)[0])


def _replayed_launch(*arguments: Any) -> None:
    operands = Operands(*arguments)
    call(plans.unpack(operands)[0], (operands.written or operands.read)[0])


def _operator_with_autograd(name: str, replay: Callable[..., Any], *arguments: Any) -> Any:
    operands = Operands(*arguments)
    tensors = [*operands.written, *operands.read]
    if modes.needs_gradient(tensors) or modes.has_tangent(tensors):
        return replay(*operands)
    if name == "launch" and modes.is_functionalizing():  # as when an exported program is decomposed
        operands = operands._replace(written=aliases.for_a_graph(operands.written))
    with torch._C._AutoDispatchBelowAutograd():
        return operators.operator_for(name, operands)(*operands)


for _name, _replay in ("launch", _replayed_launch), ("call", _replayed_call):
    for _suffix in operators.VARIANTS:
        operators.library.impl(_name + _suffix, functools.partial(_operator_with_autograd, _name, _replay), "Autograd")
    for _suffix in operators.RECORDED:
        operators.library.impl(_name + _suffix, _replay, "FuncTorchDynamicLayerFrontMode")
