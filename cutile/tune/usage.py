"""How a kernel uses each array: which values the tuner may make up, and how closely the results must agree."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import ml_dtypes

from cutile.base.dtypes import DType, float16, tfloat32
from cutile.ir import ControlFlow, Effect, Kernel, LoopLike, Value, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.dependencies import Dependencies, Node
from cutile.ir.functions import COMPARISONS
from cutile.tune.answers import numpy_dtype

_COMBINING = ops.Combine | ops.Atomic | ops.Mma | ops.ScaledMma


@dataclass
class Usage:
    """Over all the configurations that were added. Arrays go by the names of their leaves."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    steering: set[str] = field(default_factory=set)
    """Their values decide an address or a loop's length; or they are integers, and are compared with something."""
    ranges: set[str] = field(default_factory=set)
    """Their values bound a loop or a slice."""
    unguarded: set[str] = field(default_factory=set)
    """A wrong value could take an access outside its array."""
    constrained: set[str] = field(default_factory=set)
    """A wrong value could fail an assertion or an assumption, or keep a loop from ending."""
    indexed_extents: dict[str, int] = field(default_factory=dict)
    """The longest axis whose index depends on the array."""
    epsilons: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Of the coarsest rounding that may differ between configurations, on the way to each written array."""
    combines_terms: bool = False
    """Whether a result can depend on many elements, among which a few that are missing may not show."""

    def add(self, program: Kernel, words: Sequence[int]) -> None:
        """`words` are the values of its binary parameters."""
        flow = _DataFlow(program)
        for access in flow.accesses:
            self.read |= flow.touched(access) if Effect.READ in access.effect else set()
        self.written |= flow.writes.keys()
        for name, writes in flow.writes.items():
            self.epsilons[name] = max(self.epsilons[name], _epsilon(writes[0].array.dtype), *flow.roundings(writes))

        every_op = list(program.body.walk())
        self.combines_terms |= any(isinstance(op, _COMBINING | LoopLike) for op in every_op)
        self.ranges |= flow.sources(value for op in every_op for value in _range_bounds(op))
        self.unguarded |= flow.sources(value for op in every_op for value in _unguarded(op))
        self.constrained |= flow.sources(value for op in every_op for value in _constrained(op))
        self.steering |= self.ranges | self.unguarded | self.constrained
        self.steering |= flow.sources(value for op in every_op for value in _tested(op)) - flow.floats

        extents = {parameter.value: word for parameter, word in zip(program.parameters, words, strict=True)}
        indices_by_extent: dict[int, list[Value]] = defaultdict(list)
        for access in flow.accesses:
            for index, extent in zip(_indices(access), access.array.shape, strict=True):
                indices_by_extent[int(extents.get(extent) or ops.constant_of(extent) or 0)].append(index)
        for length, indices in indices_by_extent.items():
            for name in flow.sources(indices):
                self.steering.add(name)
                self.indexed_extents[name] = max(self.indexed_extents.get(name, 0), length)

    @property
    def only_compared(self) -> set[str]:
        """Those that steer, but decide no address: masks and labels."""
        return self.steering - self.ranges - self.unguarded - self.constrained - self.indexed_extents.keys()

    def tolerance(self, name: str) -> float:
        """About half the digits: tile sizes change the order of sums, and where they round."""
        return math.sqrt(self.epsilons[name]) / 2


class _DataFlow:
    """Backward slices, which also pass through the arrays that the kernel writes and reads back."""

    def __init__(self, program: Kernel) -> None:
        self._aliasing, self._dependencies = Aliasing(program), Dependencies(program.body)
        self.accesses = [op for op in program.body.walk() if isinstance(op, ops.Access)]
        self.writes = {parameter.argument: accesses for parameter, accesses in self._aliasing.writes.items()}
        self.floats = {name for each in self.accesses if _epsilon(each.array.dtype) for name in self.touched(each)}

    def touched(self, access: ops.Access) -> set[str]:
        return {parameter.argument for parameter in self._aliasing.origins(access)}

    def sources(self, roots: Iterable[Node]) -> set[str]:
        """The arrays whose values reach the roots."""
        return self._loaded(self._slice(roots))

    def roundings(self, writes: Sequence[ops.Access]) -> Iterator[float]:
        """The epsilons of what is rounded after terms were combined. Before that, all configurations round alike."""
        coarsest = _epsilon(writes[0].array.dtype)
        for op in self._slice(writes):
            if isinstance(op, ops.Mma | ops.ScaledMma) and op.a.dtype.is_float and op.a.dtype.bitwidth <= 8:
                yield _epsilon(float16)  # Hopper's tensor cores sum these with few more digits than that
            if isinstance(op, ops.Elementwise | ops.Cast | ops.Combine | ops.Mma | ops.ScaledMma):
                epsilon = max(_epsilon(result.dtype) for result in op.results)
                if epsilon > coarsest and _combines_terms(self._slice([op])):
                    yield (coarsest := epsilon)

    def _slice(self, roots: Iterable[Node]) -> set[Node]:
        needed = self._dependencies.needed_by(roots)
        while stores := {op for name in self._loaded(needed) for op in self.writes.get(name, ())} - needed:
            needed |= self._dependencies.needed_by(stores)
        return needed

    def _loaded(self, nodes: set[Node]) -> set[str]:
        loads = (access for access in self.accesses if access in nodes and Effect.READ in access.effect)
        return {name for load in loads for name in self.touched(load)}


def _combines_terms(nodes: set[Node]) -> bool:
    carried = (value for op in nodes if isinstance(op, LoopLike) for value in op.carried if value in nodes)
    return any(_epsilon(value.dtype) for value in carried) or any(isinstance(op, _COMBINING) for op in nodes)


def _epsilon(dtype: DType) -> float:
    """Zero for an exact dtype."""
    known = numpy_dtype(float16 if dtype is tfloat32 else dtype)
    if known is None:
        return 0.5 if dtype.is_float else 0.0
    return 0.0 if known.kind in "biu" else float(ml_dtypes.finfo(known).eps)


def _indices(access: ops.Access) -> tuple[Value, ...]:
    assert isinstance(access, ops.TileAccess | ops.IndexedAccess)
    return access.index if isinstance(access, ops.TileAccess) else access.indices


def _masks(op: Node) -> tuple[Value, ...]:
    return (op.mask,) if isinstance(op, ops.IndexedAccess) and op.mask else ()


def _range_bounds(op: Node) -> tuple[Value, ...]:
    if isinstance(op, ops.Access):
        return op.array.shape
    return (op.start, op.stop) if isinstance(op, ops.For) else ()


def _unguarded(op: Node) -> Iterable[Value]:
    if isinstance(op, ops.Access):
        unchecked = () if op.check_bounds else (*_indices(op), *_masks(op))
        return *op.array.values, *unchecked
    return op.index if isinstance(op, ops.Extract) else ()


def _constrained(op: Node) -> Iterable[Value]:
    if isinstance(op, ops.For):
        return (op.step,)
    if isinstance(op, ops.Loop):
        return op.steering
    if isinstance(op, ops.Assume) and op.divisible_by > 1:  # a minimum is a slice's, which `_unguarded` covers
        return (op.source,)
    return (op.condition,) if isinstance(op, ops.Assert) else ()


def _tested(op: Node) -> Iterable[Value]:
    if isinstance(op, ControlFlow):
        return op.steering
    if isinstance(op, ops.Take):
        return (op.indices,)
    return op.inputs if isinstance(op, ops.Elementwise) and op.fn in COMPARISONS else _masks(op)
