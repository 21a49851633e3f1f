"""What a compiled kernel may assume about each of its arguments."""

from __future__ import annotations

import dataclasses
import enum
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, get_args

from cutile.base.dtypes import DType, int32, int64, uint32

ConstantValue: TypeAlias = bool | int | float | complex | str | enum.Enum | DType | None

_T = TypeVar("_T")
_PerAxis: TypeAlias = _T | Sequence[_T]


@dataclass(frozen=True)
class ScalarConstraint:
    """A scalar that is passed at run time. A complex one is passed as its two parts.

    A launch sets `is_double` for a Python float or complex: it has this dtype, but comes with all its bits.
    """

    dtype: DType
    is_double: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        _check_dtype(self.dtype)


@dataclass(frozen=True, init=False)
class ArrayConstraint:
    """An array, passed as a pointer, all its extents and all its strides, the last two in `index_dtype`.

    Per-axis facts take one item for each axis, or one for all, and count elements; the address counts bytes.
    A constant says all there is to say about its extent or stride, so that axis's bound reads back as None and
    its divisor as 1. Any other stride with no lower bound may be zero or negative.

    Two parameters may overlap only if they share an alias group. `non_empty` promises that no extent is zero, and
    `offsets_fit_int32` that the array spans less than 2 GiB. `wide_axes` promises nothing: it lists the axes whose
    extents exceed int32, so that indexing them with narrower integers is refused.
    """

    dtype: DType
    ndim: int
    index_dtype: DType
    stride_lower_bound_incl: tuple[int | None, ...]
    alias_groups: tuple[str, ...]
    may_alias_internally: bool
    stride_constant: tuple[int | None, ...]
    shape_constant: tuple[int | None, ...]
    stride_divisible_by: tuple[int, ...]
    shape_divisible_by: tuple[int, ...]
    base_addr_divisible_by: int
    non_empty: bool
    offsets_fit_int32: bool
    wide_axes: tuple[int, ...]

    def __init__(
        self,
        dtype: DType,
        ndim: int,
        *,
        index_dtype: DType,
        stride_lower_bound_incl: _PerAxis[int | None],
        alias_groups: Sequence[str],
        may_alias_internally: bool,
        stride_constant: _PerAxis[int | None] = None,
        shape_constant: _PerAxis[int | None] = None,
        stride_divisible_by: _PerAxis[int] = 1,
        shape_divisible_by: _PerAxis[int] = 1,
        base_addr_divisible_by: int = 1,
        non_empty: bool = False,
        offsets_fit_int32: bool = False,
        wide_axes: Sequence[int] = (),
    ) -> None:
        _check_dtype(dtype)
        _check_integer("ndim", ndim, minimum=0)
        _check_integer("base_addr_divisible_by", base_addr_divisible_by, minimum=1)
        check_type("index_dtype", index_dtype, DType)
        if index_dtype not in (int32, uint32, int64):
            raise ValueError(f"`index_dtype` must be int32, uint32 or int64, got {index_dtype}")

        strides = _per_axis("stride_constant", stride_constant, ndim, optional=True)
        bounds = _per_axis("stride_lower_bound_incl", stride_lower_bound_incl, ndim, optional=True)
        extents = _per_axis("shape_constant", shape_constant, ndim, optional=True, minimum=0)
        for axis, (stride, bound) in enumerate(zip(strides, bounds, strict=True)):
            if stride is not None and bound is not None and stride < bound:
                raise ValueError(f"stride_constant[{axis}] is {stride}, which is less than the lower bound {bound}")
        if non_empty and 0 in extents:
            raise ValueError(f"shape_constant[{extents.index(0)}] is 0, which contradicts `non_empty`")

        vars(self).update(
            dtype=dtype,
            ndim=ndim,
            index_dtype=index_dtype,
            stride_lower_bound_incl=tuple(b if s is None else None for s, b in zip(strides, bounds, strict=True)),
            alias_groups=_alias_groups(alias_groups),
            may_alias_internally=bool(may_alias_internally),
            stride_constant=strides,
            shape_constant=extents,
            stride_divisible_by=_divisors("stride", stride_divisible_by, strides),
            shape_divisible_by=_divisors("shape", shape_divisible_by, extents),
            base_addr_divisible_by=base_addr_divisible_by,
            non_empty=bool(non_empty),
            offsets_fit_int32=bool(offsets_fit_int32),
            wide_axes=_sequence("wide_axes", wide_axes),
        )


@dataclass(frozen=True)
class MulticastArrayConstraint:
    """An array with a copy on each of several GPUs. It can be named in a signature, but not compiled."""

    array: ArrayConstraint

    def __post_init__(self) -> None:
        check_type("array", self.array, ArrayConstraint)


@dataclass(frozen=True, init=False)
class ListConstraint:
    """A list of arrays, passed as an int32 length after a pointer to int64 words: each item's own arguments.

    `alias_groups` concerns those words; the groups of `element` concern the arrays.
    """

    element: ArrayConstraint
    alias_groups: tuple[str, ...]
    elements_may_alias: bool

    def __init__(self, element: ArrayConstraint, *, alias_groups: Sequence[str], elements_may_alias: bool) -> None:
        check_type("element", element, ArrayConstraint)
        groups = _alias_groups(alias_groups)
        vars(self).update(element=element, alias_groups=groups, elements_may_alias=bool(elements_may_alias))


@dataclass(frozen=True, init=False)
class TupleConstraint:
    """A tuple, passed as its items in order."""

    items: tuple[ParameterConstraint, ...]

    def __init__(self, items: Sequence[object]) -> None:
        vars(self).update(items=as_constraints("items", items))


@dataclass(frozen=True, init=False)
class DataclassConstraint:
    """An instance of a dataclass, passed as its fields in order."""

    cls: type
    fields: tuple[ParameterConstraint, ...]

    def __init__(self, cls: type, fields: Sequence[object]) -> None:
        names, constraints = _field_names(cls), as_constraints("fields", fields)
        if len(constraints) != len(names):
            raise TypeError(f"Dataclass '{cls.__name__}' has {len(names)} fields, but {len(constraints)} were given")
        vars(self).update(cls=cls, fields=constraints)

    @staticmethod
    def create(cls: type, /, **fields: object) -> DataclassConstraint:
        """Takes the fields by name."""
        names = _field_names(cls)
        if set(fields) != set(names):
            raise TypeError(f"Dataclass '{cls.__name__}' has the fields {names}, but {list(fields)} were given")
        return DataclassConstraint(cls, [fields[name] for name in names])


@dataclass(frozen=True, eq=False)
class ConstantConstraint:
    """A value that is compiled in and not passed. Two are equal if their types and bits are."""

    value: ConstantValue

    def __post_init__(self) -> None:
        if not isinstance(self.value, get_args(ConstantValue)):
            raise TypeError(f"A constant must be a number, string, enum member, dtype or None, got {self.value!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantConstraint) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[type, object]:
        if isinstance(self.value, float) and not isinstance(self.value, enum.Enum):
            return float, struct.pack("d", self.value)
        return type(self.value), repr(self.value) if isinstance(self.value, complex) else self.value


ParameterConstraint: TypeAlias = (
    ScalarConstraint
    | ArrayConstraint
    | MulticastArrayConstraint
    | ListConstraint
    | TupleConstraint
    | DataclassConstraint
    | ConstantConstraint
)


def as_constraints(name: str, items: Sequence[object]) -> tuple[ParameterConstraint, ...]:
    """Bare constants, tuples and dataclass instances stand for the matching constraints."""
    return tuple(map(_as_constraint, _sequence(name, items)))


def walk(constraints: Iterable[ParameterConstraint]) -> Iterator[ParameterConstraint]:
    """Every constraint at any depth, each before those inside it."""
    for constraint in constraints:
        yield constraint
        match constraint:
            case TupleConstraint(items=inner) | DataclassConstraint(fields=inner):
                yield from walk(inner)
            case ListConstraint(element=array) | MulticastArrayConstraint(array=array):
                yield array


def check_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"`{name}` must be of type {expected.__name__}, got {value!r}")


def _as_constraint(item: Any) -> ParameterConstraint:
    if isinstance(item, ParameterConstraint):
        return item
    if isinstance(item, get_args(ConstantValue)):
        return ConstantConstraint(item)
    if isinstance(item, tuple):
        return TupleConstraint(item)
    if dataclasses.is_dataclass(type(item)):
        return DataclassConstraint(type(item), [getattr(item, name) for name in _field_names(type(item))])
    raise TypeError(f"Can't interpret {item!r} as a parameter constraint")


def _field_names(cls: type) -> list[str]:
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise TypeError(f"`cls` must be a dataclass, got {cls!r}")
    return [field.name for field in dataclasses.fields(cls)]


def _check_dtype(dtype: DType) -> None:
    if not isinstance(dtype, DType) or dtype.pointee:
        raise TypeError(f"`dtype` must be a numeric dtype such as ct.float32, got {dtype!r}")


def _check_integer(name: str, value: object, minimum: int | None) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be an int, got {value!r}")
    if minimum is not None and value < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, got {value}")


def _sequence(name: str, items: Sequence[_T]) -> tuple[_T, ...]:
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise TypeError(f"`{name}` must be a list or a tuple, got {items!r}")
    return tuple(items)


def _alias_groups(groups: Sequence[str]) -> tuple[str, ...]:
    groups = _sequence("alias_groups", groups)
    for position, group in enumerate(groups):
        check_type(f"alias_groups[{position}]", group, str)
    return groups


def _per_axis(name: str, given: Any, ndim: int, optional: bool = False, minimum: int | None = None) -> tuple[Any, ...]:
    facts = (given,) * ndim if given is None or isinstance(given, int) else _sequence(name, given)
    if len(facts) != ndim:
        raise ValueError(f"`{name}` has {len(facts)} items, but the array has {ndim} axes")
    for axis, fact in enumerate(facts):
        if fact is not None or not optional:
            _check_integer(f"{name}[{axis}]", fact, minimum)
    return facts


def _divisors(subject: str, given: _PerAxis[int], constants: tuple[int | None, ...]) -> tuple[int, ...]:
    pairs = list(zip(constants, _per_axis(f"{subject}_divisible_by", given, len(constants), minimum=1), strict=True))
    for axis, (constant, divisor) in enumerate(pairs):
        if constant is not None and constant % divisor:
            raise ValueError(f"{subject}_constant[{axis}] is {constant}, which is not divisible by {divisor}")
    return tuple(divisor if constant is None else 1 for constant, divisor in pairs)
