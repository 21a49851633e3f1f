"""Builds a kernel's arguments, and the binary parameters behind them, from a signature's constraints."""

from __future__ import annotations

import dataclasses
import inspect
import math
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
from cutile.base.dtypes import DType, bool_, float64, int32, int64, pointer_to, real_dtype, uint32
from cutile.base.errors import TileTypeError
from cutile.ir import Parameter, TileType, Value, ops
from cutile.language import checks
from cutile.language.access import Strided
from cutile.language.annotations import (
    Annotation,
    ArrayAnnotation,
    ListAnnotation,
    item_annotation,
    parameter_annotations,
)
from cutile.language.array import Array
from cutile.language.context import builder, current_trace
from cutile.language.lowering.front_ops import MakeComplex
from cutile.language.multicast import unsupported
from cutile.language.operands import constant_of, from_host, to_value
from cutile.language.structure import STATIC, Promises, instantiate
from cutile.language.tile import Integers, KernelObject, Tile, strict_constant
from cutile.language.undecided import Undecided, UndecidedConstraint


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
                return self._scalar(name, constraint)
            case UndecidedConstraint():
                scalar = to_value(self._scalar(name, constraint.scalar))
                return Undecided(name, scalar, self._array(name, constraint, None), constraint.accessed)
            case ArrayConstraint():
                return self._array(name, constraint, annotation)
            case ListConstraint():
                return self._list(name, constraint, annotation)
            case TupleConstraint():
                items = enumerate(constraint.items)
                return tuple(self.build(f"{name}[{i}]", item, item_annotation(annotation, i)) for i, item in items)
            case DataclassConstraint():
                fields = zip(dataclasses.fields(constraint.cls), constraint.fields, strict=True)
                contents = {f.name: self.build(f"{name}.{f.name}", item, None) for f, item in fields}
                return instantiate(constraint.cls, contents)
        raise unsupported(f"The multicast array `{name}`")

    def _declare(self, argument: str, dtype: DType, label: str = "", **facts: Any) -> Value:
        value = Value(TileType(dtype), argument + label)
        self._parameters.append(Parameter(value, argument, **facts))
        return value

    def _scalar(self, name: str, constraint: ScalarConstraint) -> Tile:
        dtype = constraint.dtype
        if dtype.is_complex:
            parts = (self._real(name, real_dtype(dtype), constraint.is_double, label) for label in (".real", ".imag"))
            value = builder().value(MakeComplex(*parts), dtype)
        else:
            value = self._real(name, dtype, constraint.is_double)
        kind = "bool" if dtype is bool_ else "complex" if dtype.is_complex else "float" if dtype.is_float else "int"
        self._advice[value] = f"annotate `{name}` with `ct.Constant[{kind}]`"
        return Tile(value)

    def _real(self, name: str, dtype: DType, is_double: bool, label: str = "") -> Value:
        if not is_double:
            return self._declare(name, dtype, label)
        double = self._declare(name, float64, label, is_double=True)
        value = builder().cast(double, dtype)
        current_trace().doubles.rounded_from[value] = double
        return value

    def _array(self, name: str, constraint: ArrayConstraint, annotation: Annotation) -> Array:
        form = _form_of(constraint, annotation if isinstance(annotation, ArrayAnnotation) else ArrayAnnotation())
        address, *numbers = form.words
        overlaps = constraint.may_alias_internally
        pointer = self._declare(name, address.dtype, divisible_by=address.divisible_by, may_overlap_itself=overlaps)
        self._alias_groups[pointer] = set(constraint.alias_groups)
        values = [
            self._declare(name, w.dtype, w.label, divisible_by=w.divisible_by, minimum=w.minimum, constant=w.constant)
            for w in numbers
        ]
        array = _assemble(form, [pointer, *values])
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
        form = _form_of(element, annotation.element if isinstance(annotation, ListAnnotation) else ArrayAnnotation())
        return ArrayList(Tile(table), Tile(length), form)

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


@dataclass(frozen=True)
class _Word:
    """What a constraint says about one of the scalars that make up an array argument."""

    label: str  # as a kernel would spell it, after the array's name
    dtype: DType
    divisible_by: int
    minimum: int | None = None
    constant: int | None = None
    is_static: bool = False  # whether the kernel may use `constant` where the language demands one

    def shared_with(self, other: _Word) -> _Word:
        if self == other:
            return self
        divisor = math.gcd(*(word.divisible_by if word.constant is None else word.constant for word in (self, other)))
        first, second = (word.minimum if word.constant is None else word.constant for word in (self, other))
        minimum = None if first is None or second is None else min(first, second)
        return _Word(self.label, self.dtype, max(divisor, 1), minimum)


@dataclass(frozen=True)
class _Form(Promises):
    """What a constraint says about an array argument, or about each array of a list."""

    words: tuple[_Word, ...]  # the pointer, the extents and then the strides
    offsets_fit_int32: bool
    wide_axes: tuple[int, ...]

    def shared_with(self, other: _Form) -> _Form | None:
        if [word.dtype for word in self.words] != [word.dtype for word in other.words]:
            return None
        return _Form(
            tuple(map(_Word.shared_with, self.words, other.words)),
            self.offsets_fit_int32 and other.offsets_fit_int32,
            tuple(sorted({*self.wide_axes, *other.wide_axes})),
        )


def _form_of(array: ArrayConstraint, annotation: ArrayAnnotation) -> _Form:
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
    pointer = _Word("", pointer_to(array.dtype), array.base_addr_divisible_by)
    return _Form((pointer, *extents, *strides), array.offsets_fit_int32, array.wide_axes)


def _assemble(form: _Form, values: list[Value]) -> Array:
    """The array whose words have these values, except where the constraint gives constants."""
    scalars = []
    for word, value in zip(form.words, values, strict=True):
        dtype = int64 if word.dtype is uint32 else word.dtype  # index arithmetic is signed
        if word.constant is None:
            scalars.append(Tile(builder().cast(value, dtype)))
        elif word.is_static:
            scalars.append(strict_constant(word.constant, dtype))
        else:
            # Back ends see the constant, but the kernel does not: it must compile for any other array too.
            scalars.append(Tile(builder().constant(word.constant, dtype)))
    pointer, *numbers = scalars
    rank = len(numbers) // 2
    return Array(Strided(pointer, tuple(numbers[:rank]), tuple(numbers[rank:]), form.offsets_fit_int32, form.wide_axes))


@dataclass(frozen=True, eq=False, repr=False)
class ArrayList(KernelObject):
    """A list argument."""

    _table: Tile
    length: Tile
    _form: _Form = field(metadata=STATIC)

    def __getitem__(self, index: Integers, /) -> Array:
        position = checks.integer_operand(checks.scalar(index, "A list's index"), "A list's index")
        if (known := constant_of(position)) is not None and known < 0:
            raise TileTypeError(f"A list's index cannot be negative; write `len(xs) - {-known}`")
        build = builder()
        op = ops.ListItem(to_value(self._table), to_value(position, int32))
        loaded = build.add(op, *(TileType(word.dtype) for word in self._form.words))
        values = [
            build.value(ops.Assume(value, word.divisible_by, word.minimum), word.dtype)
            for word, value in zip(self._form.words, loaded, strict=True)
        ]
        return _assemble(self._form, values)

    def __repr__(self) -> str:
        pointer, *numbers = self._form.words
        return f"<list of array[{pointer.dtype.pointee}, rank {len(numbers) // 2}]>"
