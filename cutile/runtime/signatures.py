"""The cold half of specialisation: constraints from the facts in a key, and names for what they describe."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from cutile.base.constraints import (
    ArrayConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import DType, int32, int64, recognize_dtype

_VECTOR_BYTES = 16


def array_constraint(
    dtype: DType, facts: Mapping[str, int], extents: dict[int, int], strides: dict[int, int], alias_group: int | None
) -> ArrayConstraint:
    """`facts` is the struct of native/facts.pxi. `extents` and `strides` hold the static values, by axis."""
    axes = range(facts["ndim"])
    vector = 8 * _VECTOR_BYTES // dtype.bitwidth

    def where(fact: str, value: int) -> dict[int, int]:
        return {axis: value for axis in axes if facts[fact] >> axis & 1}

    extents = where("extent_is_1", 1) | extents
    strides = where("stride_is_0", 0) | where("stride_is_1", 1) | strides
    sixteens, whole_vectors = where("extent_divisible_by_16", 16), where("extent_fills_vectors", vector)
    return ArrayConstraint(
        dtype,
        len(axes),
        index_dtype=int32 if facts["indices_fit_int32"] else int64,
        alias_groups=() if alias_group is None else (f"group{alias_group}",),
        may_alias_internally=not facts["overlap_free"],
        shape_constant=[extents.get(axis) for axis in axes],
        shape_divisible_by=[max(sixteens.get(axis, 1), whole_vectors.get(axis, 1)) for axis in axes],
        stride_constant=[strides.get(axis) for axis in axes],
        stride_divisible_by=[where("stride_fills_vectors", vector).get(axis, 1) for axis in axes],
        stride_lower_bound_incl=[where("stride_is_positive", 1).get(axis) for axis in axes],
        base_addr_divisible_by=_VECTOR_BYTES if facts["aligned"] else 1,
        non_empty=bool(facts["non_empty"]),
        offsets_fit_int32=bool(facts["offsets_fit_int32"]),
        wide_axes=tuple(axis for axis in axes if axis not in where("extent_fits_int32", 1)),
    )


def is_symbol_type(cls: type) -> bool:
    """Whether its values can only be constants. Classes count, since NumPy's scalar types stand for dtypes."""
    is_torch_dtype = (cls.__module__, cls.__name__) == ("torch", "dtype")
    return is_torch_dtype or issubclass(cls, type(None) | str | enum.Enum | DType | np.dtype | type)


def as_symbol(value: object) -> object:
    if value is None or isinstance(value, str | enum.Enum):
        return value
    if dtype := recognize_dtype(value):
        return dtype
    raise TypeError(
        "a constant must be a number, a string, an enum member, a dtype or None, or a tuple or frozen dataclass of "
        f"those, not {value if is_symbol_type(type(value)) else type(value).__name__}"
    )


def field_names(cls: type) -> tuple[str, ...]:
    parameters = vars(cls).get("__dataclass_params__")
    if parameters is None or not parameters.frozen:
        raise TypeError(f"its class {cls.__name__} must be decorated with @dataclass(frozen=True)")
    return tuple(field.name for field in dataclasses.fields(cls))


def leaves(
    names: Iterable[str], constraints: Sequence[ParameterConstraint]
) -> Iterator[tuple[str, ParameterConstraint]]:
    """The arguments with tuples and dataclasses taken apart, under names such as `pair[1]` and `config.scale`."""
    for name, constraint in zip(names, constraints, strict=True):
        match constraint:
            case TupleConstraint(items=items):
                yield from leaves((f"{name}[{i}]" for i in range(len(items))), items)
            case DataclassConstraint(cls=cls, fields=fields):
                yield from leaves((f"{name}.{field}" for field in field_names(cls)), fields)
            case _:
                yield name, constraint


def array_names(names: Iterable[str], constraints: Sequence[ParameterConstraint]) -> list[str]:
    """Those of the arrays and lists."""
    return [name for name, leaf in leaves(names, constraints) if isinstance(leaf, ArrayConstraint | ListConstraint)]


def alias_groups(overlapping: Iterable[tuple[int, int]], written: Sequence[bool]) -> tuple[int | None, ...]:
    """Numbers the sets of arrays that overlap, directly or through others. Overlap between two inputs is harmless."""
    lowest = list(range(len(written)))  # the first member of each array's set
    for first, second in overlapping:
        if written[first] or written[second]:
            kept, merged = sorted((lowest[first], lowest[second]))
            lowest = [kept if member == merged else member for member in lowest]
    shared = sorted({member for member in lowest if lowest.count(member) > 1})
    return tuple(shared.index(member) if member in shared else None for member in lowest)
