"""A kernel's signature: everything that one compiled variant assumes about its arguments."""

from __future__ import annotations

import dataclasses
import enum
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from cutile.base import constraints, mangling
from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
    check_type,
)


@dataclass(frozen=True, repr=False)
class CallingConvention:
    """How Python arguments become binary ones. Each version keeps the last and takes more kinds of argument."""

    version: int

    @staticmethod
    def cutile_python_v1() -> CallingConvention:
        """Scalars, arrays, lists of arrays and numeric constants."""
        return CallingConvention(1)

    @staticmethod
    def cutile_python_v2() -> CallingConvention:
        """Adds tuples and constant extents."""
        return CallingConvention(2)

    @staticmethod
    def cutile_python_v3() -> CallingConvention:
        """Adds dataclasses, multicast arrays, and None, string, enum and dtype constants."""
        return CallingConvention(3)

    @staticmethod
    def from_code(code: str, /) -> CallingConvention:
        if code not in ("t1", "t2", "t3"):
            raise ValueError(f"Unknown calling convention code {code!r}, expected 't1', 't2' or 't3'")
        return CallingConvention(int(code[1:]))

    @property
    def name(self) -> str:
        return f"cutile_python_v{self.version}"

    @property
    def code(self) -> str:
        return f"t{self.version}"

    def __repr__(self) -> str:
        return f"CallingConvention({self.name!r}, {self.code!r})"


@runtime_checkable
class Specializable(Protocol):
    """What a signature needs from a `ct.kernel`, whose class lies in a layer above this one."""

    __name__: str

    def constraints_for(self, kernel_args: tuple[Any, ...]) -> Sequence[ParameterConstraint]:
        """The constraints that a launch with these arguments would specialise on."""


@dataclass(frozen=True, init=False)
class KernelSignature:
    """One constraint for each parameter. Bare constants, tuples and dataclass instances stand for constraints."""

    parameters: tuple[ParameterConstraint, ...]
    calling_convention: CallingConvention
    symbol: str | None

    def __init__(
        self, parameters: Sequence[object], calling_convention: CallingConvention, symbol: str | None = None
    ) -> None:
        check_type("calling_convention", calling_convention, CallingConvention)
        if symbol is not None:
            check_type("symbol", symbol, str)
        checked = constraints.as_constraints("parameters", parameters)
        parts = list(constraints.walk(checked))
        for part in parts:
            feature, version = _newest_feature(part)
            if version > calling_convention.version:
                raise ValueError(
                    f"{feature} are not supported by calling convention {calling_convention.name};"
                    f" version >= {version} is required"
                )
        _check_alias_groups([part for part in parts if isinstance(part, ArrayConstraint | ListConstraint)])
        vars(self).update(parameters=checked, calling_convention=calling_convention, symbol=symbol)

    def with_symbol(self, symbol: str | None) -> KernelSignature:
        return dataclasses.replace(self, symbol=symbol)

    def with_mangled_symbol(self, function_name: str) -> KernelSignature:
        return self.with_symbol(mangle_kernel_name(function_name, self))

    @staticmethod
    def from_kernel_args(
        kernel: Specializable,
        kernel_args: tuple[Any, ...],
        calling_convention: CallingConvention,
        *,
        symbol: str | None = None,
        all_facts: bool = False,
    ) -> KernelSignature:
        """The signature that a launch with these arguments would use, with a mangled symbol unless one is given.

        It holds the facts that NVIDIA's cuda-tile knows, so both give one symbol. `all_facts` adds ours, which
        tensor maps need: arrays are not empty, strides are positive, rows are whole vectors, offsets fit 32 bits.
        """
        if not isinstance(kernel, Specializable):
            raise TypeError(f"`kernel` must be a function decorated with @ct.kernel, got {kernel!r}")
        check_type("calling_convention", calling_convention, CallingConvention)
        launched = kernel.constraints_for(tuple(kernel_args))
        parameters = [_weakened(constraint, calling_convention, all_facts) for constraint in launched]
        signature = KernelSignature(parameters, calling_convention, symbol)
        return signature.with_mangled_symbol(kernel.__name__) if symbol is None else signature


def mangle_kernel_name(function_name: str, kernel_signature: KernelSignature) -> str:
    """A symbol that spells out the whole signature, such as `k_Kt1_A1f16_1i16t1_p16`."""
    check_type("function_name", function_name, str)
    check_type("kernel_signature", kernel_signature, KernelSignature)
    codes = mangling.encode(kernel_signature.parameters)
    return f"{function_name}_K{kernel_signature.calling_convention.code}{codes}"


def demangle_kernel_name(
    symbol: str, *, allowed_dataclasses: Sequence[type] = (), allowed_enums: Sequence[type[enum.Enum]] = ()
) -> tuple[str, KernelSignature]:
    """The function's name and signature. Nothing is imported: classes are found only among those listed."""
    check_type("symbol", symbol, str)
    name, marker, rest = symbol.rpartition("_K")  # strings escape their Ks, so the last one is the marker
    try:
        if not marker:
            raise ValueError("it has no '_K'")
        convention = CallingConvention.from_code(rest[:2])
        parameters = mangling.decode(rest[2:], allowed_dataclasses, allowed_enums)
        return name, KernelSignature(parameters, convention, symbol)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"Cannot demangle {symbol!r}: {error}") from None


def _newest_feature(constraint: ParameterConstraint) -> tuple[str, int]:
    match constraint:
        case TupleConstraint():
            return "Tuple parameters", 2
        case ArrayConstraint(shape_constant=extents) if any(extent is not None for extent in extents):
            return "Static array shapes", 2
        case DataclassConstraint():
            return "Dataclass parameters", 3
        case MulticastArrayConstraint():
            return "Multicast arrays", 3
        case ConstantConstraint(value=value) if isinstance(value, enum.Enum) or not isinstance(value, int | float):
            return f"{type(value).__name__} constants", 3
    return "Parameters", 1


def _check_alias_groups(members: list[ArrayConstraint | ListConstraint]) -> None:
    kinds: dict[str, type] = {}
    for member in members:
        for group in member.alias_groups:
            if member.alias_groups.count(group) > 1:
                raise ValueError(f"Alias group `{group}` is listed twice in one constraint")
            if kinds.setdefault(group, type(member)) is not type(member):
                raise ValueError(f"Alias group `{group}` is shared by a list and an array, which never overlap")
    for group, count in Counter(group for member in members for group in member.alias_groups).items():
        if count == 1:
            raise ValueError(
                f"Alias group `{group}` is mentioned only once; what overlaps nothing needs no alias group"
            )


def _weakened(constraint: Any, convention: CallingConvention, all_facts: bool) -> Any:
    """A launch's constraint, without the facts that the convention cannot state or the caller does not want."""
    match constraint:
        case ScalarConstraint(dtype=dtype):
            return ScalarConstraint(dtype)
        case TupleConstraint(items=items):
            return TupleConstraint([_weakened(item, convention, all_facts) for item in items])
        case DataclassConstraint(cls=cls, fields=fields):
            return DataclassConstraint(cls, [_weakened(field, convention, all_facts) for field in fields])
        case ListConstraint(element=element):
            return dataclasses.replace(constraint, element=_weakened(element, convention, all_facts))
        case ArrayConstraint():
            changes: dict[str, Any] = {"wide_axes": ()}
            if convention.version == 1:
                changes["shape_constant"] = [None if extent == 1 else extent for extent in constraint.shape_constant]
            if not all_facts:
                bounds = [bound and min(bound, 0) for bound in constraint.stride_lower_bound_incl]
                divisors = [1 if divisor % 16 else 16 for divisor in constraint.shape_divisible_by]
                changes.update(stride_lower_bound_incl=bounds, shape_divisible_by=divisors)
                changes.update(non_empty=False, offsets_fit_int32=False)
            return dataclasses.replace(constraint, **changes)
    return constraint
