"""The ops that exist only until the front end has finished."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.ir import Pointwise, Value, View


@dataclass(eq=False)
class MakeComplex(Pointwise):
    real: Value
    imag: Value


@dataclass(eq=False)
class ComplexPart(Pointwise):
    source: Value
    is_imaginary: bool


@dataclass(eq=False)
class Strict(View):
    """`source`, in a dtype that the kernel asked for by name. It no longer stands for a Python double."""

    source: Value
