"""What a compiled kernel may assume about each of its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from cutile.base.dtypes import DType


@dataclass(frozen=True)
class ScalarConstraint:
    dtype: DType


@dataclass(frozen=True)
class ArrayConstraint:
    """Per-axis fields have one item for each axis and count elements; the address counts bytes."""

    dtype: DType
    ndim: int
    index_dtype: DType
    stride_lower_bound_incl: tuple[int | None, ...]  # 1: positive; None: may be negative
    alias_groups: tuple[str, ...]  # two parameters may overlap only if they share a group
    may_alias_internally: bool
    stride_constant: tuple[int | None, ...]
    shape_constant: tuple[int | None, ...]
    stride_divisible_by: tuple[int, ...]
    shape_divisible_by: tuple[int, ...]
    base_addr_divisible_by: int = 1
    non_empty: bool = False
    offsets_fit_int32: bool = False  # every element is within 2**31 elements of the base address


@dataclass(frozen=True)
class ListConstraint:
    element: ArrayConstraint
    alias_groups: tuple[str, ...]
    elements_may_alias: bool


@dataclass(frozen=True)
class TupleConstraint:
    items: tuple[ParameterConstraint, ...]


@dataclass(frozen=True)
class DataclassConstraint:
    cls: type
    fields: tuple[ParameterConstraint, ...]


@dataclass(frozen=True)
class ConstantConstraint:
    value: Any


ParameterConstraint: TypeAlias = (
    ScalarConstraint | ArrayConstraint | ListConstraint | TupleConstraint | DataclassConstraint | ConstantConstraint
)
