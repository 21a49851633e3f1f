"""A launch as a PyTorch operator, which is how it enters a traced graph.

The operator takes the tensors that the kernel writes, those that it only reads, the numbers that may change
between runs, and the name of a `_Plan` that has everything else.
"""

from __future__ import annotations

import enum
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cutile.base.constraints import ArrayConstraint, ConstantConstraint, ListConstraint
from cutile.base.dtypes import float4_e2m1fn
from cutile.base.errors import TileError
from cutile.compiler.pipeline import array_uses
from cutile.portable.op import no_gradient
from cutile.runtime import leaves
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.native import warm
from cutile.tune.autotuned import Autotuned, candidates_of, grids_of

_ANY_EXTENT = 16  # stands in for one that depends on data

_share_memory = torch._C._is_alias_of  # type: ignore[attr-defined]


class _Slot(enum.Enum):
    """Which of the operator's lists a leaf travels in."""

    WRITTEN = 0
    READ = 1
    INTEGER = 2
    REAL = 3


@dataclass(frozen=True)
class _Plan:
    kernel: Kernel | Autotuned
    skeleton: leaves.Skeleton
    """Of the grid of each candidate, and the arguments."""
    slots: tuple[Any, ...]
    """For each leaf, its slot, or else the leaf itself."""
    is_dependent: bool


class Names:
    """Lets a graph refer to Python objects by strings. They repeat between processes, so PyTorch's caches hit."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def of(self, label: str, content: Any) -> str:
        """Equal contents must have equal `repr`s too, since 1 == 1.0 and 0.0 == -0.0."""
        digest = hashlib.sha256(repr(content).encode()).hexdigest()[:12]
        names = (f"{label}-{digest}-{serial}" for serial in itertools.count())
        return next(name for name in names if self._objects.setdefault(name, content) == content)

    def __getitem__(self, name: str) -> Any:
        if name not in self._objects:
            raise LookupError(f"The graph's launch of {name} was traced by another process; trace it here again")
        return self._objects[name]


_plans = Names()


def launch(device: torch.device, grid: Any, kernel: Any, args: Sequence[Any]) -> None:
    """On the device's current stream. Only a launch that something is tracing pays for the operator."""
    if torch._C._len_torch_dispatch_stack():
        launch_by_operator(grids_of(kernel, grid), kernel, args)
    else:
        warm.launch(_current_stream(device), grid, kernel, args)


def _current_stream(device: torch.device) -> int | None:
    """Cheaper than `torch.cuda.current_stream`, which makes an object. Inductor's own code calls it."""
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else None


def launch_by_operator(grids: Sequence[Any], kernel: Any, args: Sequence[Any], is_dependent: bool = False) -> None:
    values, skeleton = leaves.flatten((tuple(grids), tuple(args)))
    written, constant = _analyse(kernel, skeleton, values)
    lists: dict[_Slot, list[Any]] = {slot: [] for slot in _Slot}
    slots = []
    for number, value in enumerate(values):
        if isinstance(value, torch.Tensor):
            # What shares memory with a written tensor must see the writes, as it does in an eager launch.
            slot = _Slot.WRITTEN if any(_share_memory(value, values[i]) for i in written) else _Slot.READ
        elif number not in constant and isinstance(value, torch.SymInt):
            slot = _Slot.INTEGER
        elif number not in constant and isinstance(value, torch.SymFloat):
            # An operator's float is compiled in. A host tensor's is not, so a learning rate costs no more graphs.
            slot, value = _Slot.REAL, _as_tensor(value)
        else:
            slots.append(_specialized(value))
            continue
        slots.append(slot)
        lists[slot].append(value)
    name = _plans.of(kernel.__name__, _Plan(kernel, skeleton, tuple(slots), is_dependent))
    with torch.no_grad():  # as in an eager launch, autograd does not see the kernel
        operator = torch.ops.cutile.launch_uncaptured if lists[_Slot.REAL] else torch.ops.cutile.launch
        operator(*lists.values(), name)


def _as_tensor(real: Any) -> Any:
    return torch.ones((), dtype=torch.float64, device="cpu") * real  # PyTorch keeps a product symbolic


def _stand_in(number: int, value: Any) -> Any:
    """A value that the launcher can read. Making it adds no guard to the graph."""
    if not isinstance(value, torch.Tensor):
        return _example(value)
    shape = [_example(extent) for extent in value.shape]
    if value.dtype is torch.float4_e2m1fn_x2:
        return leaves.stand_in(number, [*shape[:-1], 2 * shape[-1]], float4_e2m1fn)
    return leaves.stand_in(number, shape, value.dtype, [_example(stride) * value.itemsize for stride in value.stride()])


def _example(value: Any) -> Any:
    if isinstance(value, torch.SymFloat):
        return 1.0 if value.node.hint is None else float(value.node.hint)
    if isinstance(value, torch.SymInt):
        return _ANY_EXTENT if value.node.hint is None else int(value.node.hint)
    return _specialized(value)


def _specialized(value: Any) -> Any:
    """The value of a symbol, which from here on guards the graph."""
    plain_types: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return plain_types[type(value)](value) if type(value) in plain_types else value


def _analyse(kernel: Kernel | Autotuned, skeleton: leaves.Skeleton, values: Sequence[Any]) -> tuple[set[int], set[int]]:
    """The numbers of the values that are written, and of those that are compiled in."""
    grids, args = leaves.rebuild(skeleton, itertools.starmap(_stand_in, enumerate(values)))
    for grid in grids:
        warm.read_grid(grid)
    written, constant = set[int](), set[int]()
    candidates, errors = candidates_of(kernel), []
    for candidate in candidates:
        parts, constraints = candidate.leaves(args)
        try:
            uses = iter(array_uses(candidate.kernel.build_ir(constraints)))
        except TileError as error:
            errors.append(error)
            continue
        for part, numbers in _numbered(parts, len(leaves.flatten(grids)[0]), len(values)):
            if isinstance(part.constraint, ConstantConstraint):
                constant.update(numbers)
            elif isinstance(part.constraint, ArrayConstraint | ListConstraint):
                if not (numbers and all(isinstance(values[number], torch.Tensor) for number in numbers)):
                    raise TypeError(
                        f"Argument '{part.name}' of kernel '{kernel.__name__}' must be a tensor to be traced"
                    )
                written.update(numbers if next(uses).write else ())
                for number in numbers:
                    _specialize_static_axes(values[number], part.constraint)
    if len(errors) == len(candidates):
        raise errors[0]
    return written, constant


def _numbered(parts: Sequence[leaves.Leaf], start: int, stop: int) -> Iterator[tuple[leaves.Leaf, range]]:
    """Each leaf's positions among the flat values. A list has several, and a default has none."""
    for part in parts:
        count = len(part.arrays) or 1
        yield part, range(start, min(start + count, stop))
        start += count


def _specialize_static_axes(tensor: torch.Tensor, constraint: ArrayConstraint | ListConstraint) -> None:
    """An extent or a stride that is compiled in may decide what the kernel writes."""
    array = constraint.element if isinstance(constraint, ListConstraint) else constraint
    pairs = zip((*tensor.shape, *tensor.stride()), (*array.shape_constant, *array.stride_constant), strict=True)
    for value, constant in pairs:
        if constant is not None:
            _specialized(value)


def _run(
    written: list[torch.Tensor], read: list[torch.Tensor], integers: list[int], reals: list[torch.Tensor], name: str
) -> None:
    plan: _Plan = _plans[name]
    sources = iter(written), iter(read), iter(integers), map(float, reals)
    values = [next(sources[slot.value]) if type(slot) is _Slot else slot for slot in plan.slots]
    grids, args = leaves.rebuild(plan.skeleton, values)
    stream = next((_current_stream(tensor.device) for tensor in (*written, *read) if tensor.is_cuda), None)
    kernel, grid = plan.kernel, grids[0]
    if isinstance(kernel, Autotuned):
        winner = kernel._winner(stream, lambda: grids, args)
        kernel, grid, args = winner.kernel, grids[candidates_of(kernel).index(winner)], winner.arguments(args)
    warm.launch(stream, grid, kernel, args, programmatic_dependent_launch=plan.is_dependent)


def _refuse_gradient(gradient: torch.Tensor, kernel_name: str) -> torch.Tensor:
    raise no_gradient(kernel_name)


_library = torch.library.Library("cutile", "DEF")
# A CUDA graph would freeze the reals, so a launch that has any stays outside it.
for _name, _tags in {"launch": (), "launch_uncaptured": (torch.Tag.cudagraph_unsafe,)}.items():
    _parameters = "Tensor(a!)[] written, Tensor[] read, SymInt[] integers, Tensor[] reals, str plan"
    _library.define(f"{_name}({_parameters}) -> ()", tags=_tags)
    _library.impl(_name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cutile::{_name}", lambda *arguments: None, lib=_library)
    torch.fx.node.has_side_effect(getattr(torch.ops.cutile, _name).default)  # one that writes nothing may print

# `torch.compile` traces every backward in advance, so a missing one must fail only when it is run.
_library.define("refuse_gradient(Tensor gradient, str kernel_name) -> Tensor")
_library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake("cutile::refuse_gradient", lambda gradient, name: gradient.new_empty(()), lib=_library)
