"""A call in the form that an operator takes: four lists of what may change between runs, and the name of the rest."""

from __future__ import annotations

import functools
import itertools
import json
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from cutile.base.constraints import ArrayConstraint, ConstantConstraint, ListConstraint
from cutile.base.dtypes import float4_e2m1fn
from cutile.compiler.backend import ArrayUse
from cutile.compiler.definition import Constraints
from cutile.compiler.pipeline import array_uses
from cutile.ir.serialization import from_json, to_json
from cutile.portable import exporting, symbolic, wrappers
from cutile.portable.call import Call, Output, dtype_name_of, dtype_of, extents_of
from cutile.runtime import leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.autotuned import candidates_of, grids_of
from cutile.tune.candidates import Candidate, each_that_compiles
from cutile_adapters.calls.torch import modes
from cutile_adapters.calls.torch.names import Names

_WRITTEN, _READ, _INTEGERS, _REALS = range(4)
_VERSION = 1


class Operands(NamedTuple):
    written: list[torch.Tensor]
    read: list[torch.Tensor]
    integers: list[Any]
    reals: list[torch.Tensor]
    """An operator's float is compiled in. A host tensor's is not, so a learning rate costs no more graphs."""
    plan: str


@dataclass(frozen=True)
class Slot:
    """Where a value travels among the operands."""

    field: int
    index: int


@dataclass(frozen=True)
class _Plan:
    """A call, with a slot in the place of each value that is an operand."""

    kernel: wrappers.AnyKernel
    grids: tuple[tuple[Any, ...], ...]
    """One for each candidate."""
    skeleton: leaves.Skeleton
    values: tuple[Any, ...]
    updated: frozenset[int]
    is_dependent: bool


_plans = Names()
"""Those of graphs, which may run at any later time."""

_passing_plans: weakref.WeakValueDictionary[str, _Plan] = weakref.WeakValueDictionary()


class _PassingName(str):
    """Names a plan for as long as one eager call holds it. Each new seed under `vmap` would otherwise stay for good."""

    plan: _Plan

    def __new__(cls, plan: _Plan) -> Self:
        name = super().__new__(cls, f"{plan.kernel.__name__}-{id(plan)}")
        name.plan = _passing_plans[str(name)] = plan
        return name


def pack(call: Call, written: Collection[int], is_dependent: bool = False) -> Operands:
    """`written` has the positions of the tensors that go into the first list. `call` has been `analysed`."""
    text = None
    if torch.compiler.is_exporting():
        text, call, written = _exported(call, written)
    lists: list[list[Any]] = [[], [], [], []]
    slot_by_id: dict[int, Slot] = {}  # a tensor that is passed twice is one operand

    def add(field: int, value: Any) -> Slot:
        lists[field].append(value)
        return Slot(field, len(lists[field]) - 1)

    def slot(value: Any, field: int = _READ) -> Any:
        if isinstance(value, torch.Tensor):
            return slot_by_id.get(id(value)) or slot_by_id.setdefault(id(value), add(field, value))
        if isinstance(value, torch.SymFloat):  # PyTorch keeps a product symbolic
            return add(_REALS, torch.ones((), dtype=torch.float64, device="cpu") * cast(Any, value))
        return add(_INTEGERS, value) if isinstance(value, torch.SymInt) else specialized(value)

    def packed(value: Any) -> Any:
        if isinstance(value, Output):
            return Output(tuple(map(slot, extents_of(value))), dtype_of(value), specialized(value.fill))
        return slot(value)

    for position in sorted(written):
        slot(call.values[position], _WRITTEN)
    grids = tuple(tuple(map(packed, grid)) for grid in three_axes(call))
    plan = _Plan(call.kernel, grids, call.skeleton, tuple(map(packed, call.values)), call.updated, is_dependent)
    name = _name_of(plan) if text is None else _as_text(plan, text)
    return Operands(lists[_WRITTEN], lists[_READ], lists[_INTEGERS], lists[_REALS], name)


def unpack(operands: Operands) -> tuple[Call, bool]:
    """The call, and whether its launch is a dependent one."""
    plan = _plan_named(operands.plan)

    def filled(value: Any) -> Any:
        if type(value) is not Slot:
            return value
        item: Any = operands[value.field][value.index]
        return _real(item) if value.field == _REALS else item

    # A closure that called itself would be a cycle, and keep the tensors alive until the garbage collector ran.
    def unpacked(value: Any) -> Any:
        if type(value) is Output:
            return Output(tuple(map(filled, cast(Any, value.shape))), value.dtype, value.fill)
        return filled(value)

    grid = wrappers.grid_function(plan.kernel, [tuple(map(unpacked, each)) for each in plan.grids])
    return Call(grid, plan.kernel, plan.skeleton, list(map(unpacked, plan.values)), plan.updated), plan.is_dependent


def without_reals(operands: Operands) -> Call:
    """Unlike `unpack`, it reads no tensor's value."""
    return unpack(operands._replace(reals=[1.0] * len(operands.reals)))[0]  # type: ignore[list-item]


def result_types(operands: Operands) -> list[Output]:
    call = without_reals(operands)
    return [
        each if type(each) is Output else Output.like(each) for each in (call.values[i] for i in call.result_positions)
    ]


def _real(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _name_of(plan: _Plan) -> str:
    is_recorded = modes.is_tracing() or modes.is_compiling()
    return _plans.of(plan.kernel.__name__, plan, owner=plan.kernel) if is_recorded else _PassingName(plan)


def _plan_named(name: str) -> _Plan:
    if passing := _passing_plans.get(name):
        return passing
    if name.startswith("{"):
        return _from_text(name)
    plan: _Plan = _plans[name]
    return plan


# In an exported graph, a plan's name is JSON that holds all of it, with the kernel.


def _exported(call: Call, written: Collection[int]) -> tuple[str, Call, list[int]]:
    """The kernel's text, and the same call of the kernel that is loaded from it, which takes no constants."""
    kernel, skeleton = wrappers.flattened(call.kernel, call.skeleton)
    assert skeleton is not None
    exported = exporting.export(kernel, leaves.rebuild(skeleton, itertools.starmap(stand_in, enumerate(call.values))))
    by_argument = leaves.rebuild(skeleton, range(len(call.values)))
    kept = leaves.flatten([by_argument[i] for i in exported.arguments])[0]
    loaded, grids = exporting.load(exported.text), three_axes(call)
    same = Call(
        wrappers.grid_function(loaded, [grids[i] for i in exported.candidates]),
        loaded,
        (tuple, (), tuple(skeleton[2][i] for i in exported.arguments)),
        [call.values[position] for position in kept],
        frozenset(map(kept.index, call.updated)),
    )
    return exported.text, same, list(map(kept.index, written))


def _as_text(plan: _Plan, kernel_text: str) -> str:
    assert plan.skeleton is not None
    list_lengths = tuple(part and len(part[2]) for part in plan.skeleton[2])
    fields = to_json((plan.grids, list_lengths, plan.values, tuple(sorted(plan.updated)), plan.is_dependent))
    return json.dumps({"cutile_call": _VERSION, "name": plan.kernel.__name__, "call": fields, "kernel": kernel_text})


@functools.cache
def _from_text(text: str) -> _Plan:
    facts = json.loads(text)
    if facts["cutile_call"] != _VERSION:
        raise ValueError("This program was exported by a later version of cutile; upgrade it")
    grids, list_lengths, values, updated, is_dependent = from_json(facts["call"], (Output, Slot))
    skeleton = tuple, (), tuple(length and (list, (), (None,) * length) for length in list_lengths)
    return _Plan(exporting.load(facts["kernel"]), grids, skeleton, values, frozenset(updated), is_dependent)


def three_axes(call: Call) -> list[tuple[Any, Any, Any]]:
    """Each candidate's grid, which may be symbolic."""
    return list(map(symbolic.read_grid, grids_of(call.kernel, call.grid)))


def specialized(value: Any) -> Any:
    """A plain number for NumPy's, or for a symbol, which from here on guards the graph."""
    if isinstance(value, np.generic):
        return value.item()
    plain_types: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return plain_types[type(value)](value) if type(value) in plain_types else value


def analysed(call: Call) -> tuple[Call, set[int]]:
    """The call with what is compiled in made plain, and the positions of the given tensors that the kernel writes."""
    args = leaves.rebuild(call.skeleton, itertools.starmap(stand_in, enumerate(call.values)))
    values, written = list(call.values), set[int]()

    def study(candidate: Candidate) -> tuple[list[leaves.Leaf], Iterator[ArrayUse]]:
        parts, constraints = candidate.leaves(args)
        return parts, iter(_array_uses(candidate.kernel, candidate.kernel.revision(), constraints))

    for _, (parts, uses) in each_that_compiles(study, candidates_of(call.kernel)):
        for part, positions in _positioned(parts, len(values)):
            if isinstance(part.constraint, ConstantConstraint):
                values[positions.start : positions.stop] = [specialized(values[i]) for i in positions]
            elif isinstance(part.constraint, ArrayConstraint | ListConstraint):
                if not (positions and all(isinstance(values[i], torch.Tensor | Output) for i in positions)):
                    name = call.kernel.__name__
                    raise TypeError(f"Argument '{part.name}' of kernel '{name}' must be a tensor to be traced")
                use = next(uses)
                written.update(positions if use.write else ())
                for position in positions:
                    if use.is_updated and type(output := values[position]) is Output and output.fill is None:
                        values[position] = Output(output.shape, output.dtype, 0)
                    _specialize_static_axes(values[position], part)
    return call._replace(values=values), {i for i in written if type(values[i]) is not Output}


@wrappers.remembered
def _array_uses(kernel: Kernel, revision: int, constraints: Constraints) -> tuple[ArrayUse, ...]:
    return array_uses(kernel.build_ir(constraints))


def stand_in(number: int, value: Any) -> Any:
    """A value that the launcher can read. Making it adds no guard to the graph."""
    if isinstance(value, Output):
        return leaves.stand_in(
            number, list(map(symbolic.example, extents_of(value))), getattr(torch, dtype_name_of(value))
        )
    if not isinstance(value, torch.Tensor):
        return symbolic.example(value)
    shape = list(map(symbolic.example, value.shape))
    if value.dtype is torch.float4_e2m1fn_x2:
        return leaves.stand_in(number, [*shape[:-1], 2 * shape[-1]], float4_e2m1fn)
    strides_bytes = [symbolic.example(stride) * value.itemsize for stride in value.stride()]
    return leaves.stand_in(number, shape, value.dtype, strides_bytes)


def _positioned(parts: Sequence[leaves.Leaf], stop: int) -> Iterator[tuple[leaves.Leaf, range]]:
    """Each leaf's positions among the flat values. A list has several, and a default has none."""
    start = 0
    for part in parts:
        count = len(part.arrays) or 1
        yield part, range(min(start, stop), min(start + count, stop))
        start += count


def _specialize_static_axes(array: Any, part: leaves.Leaf) -> None:
    """An extent or a stride that is compiled in may decide what the kernel writes."""
    known: Any = part.constraint.element if isinstance(part.constraint, ListConstraint) else part.constraint
    numbers = extents_of(array) if isinstance(array, Output) else (*array.shape, *array.stride())
    for value, constant in zip(numbers, (*known.shape_constant, *known.stride_constant), strict=False):
        if constant is not None:
            specialized(value)
