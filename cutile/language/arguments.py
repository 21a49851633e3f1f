"""Builds a kernel's arguments, and the binary parameters behind them, from a signature's constraints."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import DType, bool_, int32, int64, pointer_to, uint32
from cutile.base.errors import TypeCheckingError
from cutile.ir import Parameter, TileType, Value, ops
from cutile.language import checks
from cutile.language.access import Strided
from cutile.language.annotations import (
    Annotation,
    ArrayAnnotation,
    ListAnnotation,
    TupleAnnotation,
    parameter_annotations,
)
from cutile.language.array import Array
from cutile.language.context import builder, current_trace
from cutile.language.multicast import unsupported
from cutile.language.operands import constant_of, from_host, to_value
from cutile.language.structure import STATIC, instantiate
from cutile.language.tile import Integers, KernelObject, Tile, strict_constant


def build_arguments(
    pyfunc: Callable[..., Any], constraints: Sequence[ParameterConstraint]
) -> tuple[list[Any], tuple[Parameter, ...]]:
    """The object for each of the function's parameters, and the kernel's binary parameters in order."""
    names = inspect.signature(pyfunc).parameters
    return declare_arguments(zip(names, constraints, parameter_annotations(pyfunc), strict=True))


def declare_arguments(
    described: Iterable[tuple[str, ParameterConstraint, Annotation]],
) -> tuple[list[Any], tuple[Parameter, ...]]:
    """`build_arguments` for parameters that belong to no function."""
    arguments = _Arguments()
    objects = [arguments.build(*item) for item in described]
    return objects, arguments.finish()


class _Arguments:
    def __init__(self) -> None:
        self._parameters: list[Parameter] = []
        self._alias_groups: dict[Value, set[str]] = {}  # for each pointer
        self._advice = current_trace().how_to_make_constant

    def build(self, name: str, constraint: ParameterConstraint, annotation: Annotation) -> Any:
        match constraint:
            case ConstantConstraint():
                return from_host(constraint.value)
            case ScalarConstraint():
                return self._scalar(name, constraint.dtype)
            case ArrayConstraint():
                return self._array(name, constraint, annotation)
            case ListConstraint():
                return self._list(name, constraint, annotation)
            case TupleConstraint():
                items = enumerate(constraint.items)
                return tuple(self.build(f"{name}[{i}]", item, _item_annotation(annotation, i)) for i, item in items)
            case DataclassConstraint():
                fields = zip(dataclasses.fields(constraint.cls), constraint.fields, strict=True)
                contents = {f.name: self.build(f"{name}.{f.name}", item, None) for f, item in fields}
                return instantiate(constraint.cls, contents)
        raise unsupported(f"The multicast array `{name}`")

    def _declare(self, argument: str, dtype: DType, label: str = "", **facts: Any) -> Value:
        value = Value(TileType(dtype), argument + label)
        self._parameters.append(Parameter(value, argument, **facts))
        return value

    def _scalar(self, name: str, dtype: DType) -> Tile:
        value = self._declare(name, dtype)
        kind = "bool" if dtype is bool_ else "float" if dtype.is_float else "int"
        self._advice[value] = f"annotate `{name}` with `ct.Constant[{kind}]`"
        return Tile(value)

    def _array(self, name: str, constraint: ArrayConstraint, annotation: Annotation) -> Array:
        words = _words_of(constraint, annotation if isinstance(annotation, ArrayAnnotation) else ArrayAnnotation())
        address, *numbers = words
        overlaps = constraint.may_alias_internally
        pointer = self._declare(name, address.dtype, divisible_by=address.divisible_by, may_overlap_itself=overlaps)
        self._alias_groups[pointer] = set(constraint.alias_groups)
        values = [
            self._declare(name, w.dtype, w.label, divisible_by=w.divisible_by, minimum=w.minimum, constant=w.constant)
            for w in numbers
        ]
        array = _assemble(constraint, words, [pointer, *values])
        for axis, extent in enumerate(array.shape):
            if constant_of(extent) is None:
                self._advice[to_value(extent)] = (
                    f"pass the extent as a `ct.Constant[int]`, or annotate `{name}` with "
                    f"`Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=({axis},))]`"
                )
        return array

    def _list(self, name: str, constraint: ListConstraint, annotation: Annotation) -> ArrayList:
        element = constraint.element
        overlaps = constraint.elements_may_alias or element.may_alias_internally
        # The table stands for every array that it lists.
        table = self._declare(name, pointer_to(int64), divisible_by=int64.size_bytes, may_overlap_itself=overlaps)
        self._alias_groups[table] = {*constraint.alias_groups, *element.alias_groups}
        length = self._declare(name, int32, ".length", minimum=0)
        words = _words_of(element, annotation.element if isinstance(annotation, ListAnnotation) else ArrayAnnotation())
        return ArrayList(Tile(table), Tile(length), element, words)

    def finish(self) -> tuple[Parameter, ...]:
        """Pointers that share an alias group, directly or through others, go into one alias set."""
        sets: dict[Value, int] = {}
        for number, (pointer, groups) in enumerate(self._alias_groups.items()):
            joined = {alias_set for earlier, alias_set in sets.items() if groups & self._alias_groups[earlier]}
            sets.update({earlier: number for earlier, alias_set in sets.items() if alias_set in joined})
            sets[pointer] = number
        return tuple(
            dataclasses.replace(p, alias_set=sets[p.value]) if p.value in sets else p for p in self._parameters
        )


def _item_annotation(annotation: Annotation, position: int) -> Annotation:
    if not isinstance(annotation, TupleAnnotation):
        return None
    return annotation.items[0 if annotation.repeats else position]


@dataclass(frozen=True)
class _Word:
    """What a constraint says about one of the scalars that make up an array argument."""

    label: str  # as a kernel would spell it, after the array's name
    dtype: DType
    divisible_by: int
    minimum: int | None = None
    constant: int | None = None
    is_static: bool = False  # whether the kernel may use `constant` where the language demands one


def _words_of(array: ArrayConstraint, annotation: ArrayAnnotation) -> tuple[_Word, ...]:
    """The pointer, the extents and then the strides."""
    axes, dtype, least_extent = range(array.ndim), array.index_dtype, int(array.non_empty)

    def is_listed(axis: int, listed: tuple[int, ...]) -> bool:
        return axis in listed or axis - array.ndim in listed

    extents = [
        _Word(
            f".shape[{i}]", dtype, array.shape_divisible_by[i], least_extent, array.shape_constant[i],
            is_listed(i, annotation.static_shape_dims),
        )
        for i in axes
    ]  # fmt: skip
    strides = [
        _Word(
            f".strides[{i}]", dtype, array.stride_divisible_by[i], array.stride_lower_bound_incl[i],
            array.stride_constant[i], is_listed(i, annotation.static_stride_dims),
        )
        for i in axes
    ]  # fmt: skip
    return (_Word("", pointer_to(array.dtype), array.base_addr_divisible_by), *extents, *strides)


def _assemble(constraint: ArrayConstraint, words: tuple[_Word, ...], values: list[Value]) -> Array:
    """The array whose words have these values, except where the constraint gives constants."""
    scalars = []
    for word, value in zip(words, values, strict=True):
        dtype = int64 if word.dtype is uint32 else word.dtype  # index arithmetic is signed
        if word.constant is None:
            scalars.append(Tile(builder().cast(value, dtype)))
        elif word.is_static:
            scalars.append(strict_constant(word.constant, dtype))
        else:
            # Back ends see the constant, but the kernel does not: it must compile for any other array too.
            scalars.append(Tile(builder().constant(word.constant, dtype)))
    pointer, *numbers = scalars
    shape, strides = tuple(numbers[: constraint.ndim]), tuple(numbers[constraint.ndim :])
    return Array(Strided(pointer, shape, strides, constraint.offsets_fit_int32, constraint.wide_axes))


@dataclass(frozen=True, eq=False, repr=False)
class ArrayList(KernelObject):
    """A list argument."""

    _table: Tile
    _length: Tile
    _element: ArrayConstraint = field(metadata=STATIC)
    _words: tuple[_Word, ...] = field(metadata=STATIC)

    def __getitem__(self, index: Integers, /) -> Array:
        position = checks.integer_operand(checks.scalar(index, "A list's index"), "A list's index")
        if (known := constant_of(position)) is not None and known < 0:
            raise TypeCheckingError(f"A list's index cannot be negative; write `len(xs) - {-known}`")
        build = builder()
        op = ops.ListItem(to_value(self._table), to_value(position, int32))
        loaded = build.add(op, *(TileType(word.dtype) for word in self._words))
        values = [
            build.value(ops.Assume(value, word.divisible_by, word.minimum), word.dtype)
            for word, value in zip(self._words, loaded, strict=True)
        ]
        return _assemble(self._element, self._words, values)

    def __repr__(self) -> str:
        return f"<list of array[{self._element.dtype}, rank {self._element.ndim}]>"
