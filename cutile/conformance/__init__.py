"""Holds an implementation of the tile language to a model of it in NumPy. Run it as `python -m cutile conformance`.

    model/        the language in eager NumPy
    case.py       one launch as data: a kernel's source, its arguments (views.py) and who decides (judges.py)
    properties/   cases about one topic each
    programs/     cases that mix everything
    shrinking.py  makes a failing case small
    suite.py      the properties by name; running.py checks them on a target (target.py), and command.py reports

The names below are private: they serve a failure's script, which is for the release that wrote it.
"""

from cutile.conformance.case import Case
from cutile.conformance.judges import (
    CloseToSciPy,
    Elementwise,
    Mismatch,
    SameAsInterpreter,
    SameAsModel,
    SomeSerialOrder,
)
from cutile.conformance.target import Target
from cutile.conformance.views import Memory, View
from cutile.testing.layouts import Layout

__all__ = [
    "Case",
    "CloseToSciPy",
    "Elementwise",
    "Layout",
    "Memory",
    "Mismatch",
    "SameAsInterpreter",
    "SameAsModel",
    "SomeSerialOrder",
    "Target",
    "View",
]
