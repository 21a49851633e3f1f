"""Compiling ahead of time: signatures, their mangled names, and export. None of it needs a GPU."""

from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    ConstantValue,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from cutile.base.signature import CallingConvention, KernelSignature, demangle_kernel_name, mangle_kernel_name
from cutile.compilation.export import export_kernel

__all__ = [
    "ArrayConstraint",
    "CallingConvention",
    "ConstantConstraint",
    "ConstantValue",
    "DataclassConstraint",
    "KernelSignature",
    "ListConstraint",
    "MulticastArrayConstraint",
    "ParameterConstraint",
    "ScalarConstraint",
    "TupleConstraint",
    "demangle_kernel_name",
    "export_kernel",
    "mangle_kernel_name",
]
