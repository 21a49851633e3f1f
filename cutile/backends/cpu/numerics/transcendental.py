"""`exp`, `log` and their like, on whole vectors of float32 or float64, within 2 units in the last place.

Each reduces its argument to a short interval and evaluates a polynomial there, with as many terms as the precision
needs. A few rare functions, and arguments that are far out, go to the C library one lane at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from cutile.backends.cpu.llvm.lanes import Lanes
from cutile.backends.cpu.numerics import exponentials, logarithms, roots, trigonometry
from cutile.backends.cpu.numerics.approximation import from_c_library
from cutile.ir import Fn

FUNCTIONS: dict[Fn, Callable[..., Lanes]] = {
    Fn.EXP: exponentials.exp,
    Fn.EXP2: exponentials.exp2,
    Fn.EXPM1: exponentials.expm1,
    Fn.SINH: exponentials.sinh,
    Fn.COSH: exponentials.cosh,
    Fn.TANH: exponentials.tanh,
    Fn.ERF: exponentials.erf,
    Fn.ERFC: exponentials.erfc,
    Fn.LOG: logarithms.log,
    Fn.LOG2: logarithms.log2,
    Fn.LOG10: logarithms.log10,
    Fn.LOG1P: logarithms.log1p,
    Fn.ASINH: logarithms.asinh,
    Fn.ACOSH: logarithms.acosh,
    Fn.ATANH: logarithms.atanh,
    Fn.ASIN: trigonometry.asin,
    Fn.ACOS: trigonometry.acos,
    Fn.ATAN: trigonometry.atan,
    Fn.ATAN2: trigonometry.atan2,
    Fn.RSQRT: roots.rsqrt,
    Fn.CBRT: roots.cbrt,
    Fn.HYPOT: roots.hypot,
    **dict.fromkeys((Fn.POW, Fn.POWI), logarithms.power),
    **{fn: functools.partial(trigonometry.circular, fn.label) for fn in (Fn.SIN, Fn.COS, Fn.TAN)},
    **{fn: functools.partial(from_c_library, fn.label) for fn in (Fn.LGAMMA, Fn.J0, Fn.J1)},
}
