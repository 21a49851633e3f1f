"""The maths library, complex numbers, statistics, solvers and 4-bit integers, against NumPy and SciPy.

The bounds here are those of docs/numerics.md. A question is an expression of the tiles `x` and `y`, and of `z` and `w`,
which are complex ones made of those.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from cutile.conformance.case import Case, kernel_source
from cutile.conformance.judges import CloseToSciPy
from cutile.conformance.properties.scalars import Question, Topic
from cutile.conformance.target import Target
from cutile.conformance.views import dense_view
from cutile.testing.values import EDGE_COUNT, FLOATS, INTEGERS, Fill

_WIDE = ("float32", "float64")
_DEFINITIONS = {
    "z": "ct.complex(x, y)",
    "w": "ct.complex(y * 0.5, -x)",
    # Far from singular, whatever the size.
    "a": "x @ x.mT / x.shape[-1] + (ct.arange(x.shape[-1])[:, None] == ct.arange(x.shape[-1]))",
    "h": "z @ z.conj().mT / x.shape[-1] + (ct.arange(x.shape[-1])[:, None] == ct.arange(x.shape[-1]))",
}


@dataclass(frozen=True)
class Group:
    """Questions that share a bound, and whose answers have the shape of `x` once broadcast."""

    questions: Sequence[str]
    judge: CloseToSciPy
    dtypes: Sequence[str] = FLOATS
    fills: Sequence[Fill] = ("edges", "normal")
    shapes: Sequence[tuple[int, ...]] = ((4, EDGE_COUNT),)
    defines: str = ""
    is_complex: bool = False

    def case(self, dtype: str, fill: Fill, shape: tuple[int, ...], seed: int) -> Case:
        arguments = {
            f"{name}s": dense_view(dtype, shape, fill, seed + i, writable=False) for i, name in enumerate("xy")
        }
        lines = [f"{name} = ct.load({name}s, {(0,) * len(shape)}, {shape})" for name in "xy"]
        lines += [f"{name} = {_DEFINITIONS[name]}" for name in self.defines]
        for i, question in enumerate(self.questions):
            lines.append(f"r = ct.broadcast_to({question}, {shape})")
            stored, out_shape = "r", shape
            if self.is_complex:
                stored, out_shape = "ct.cat((r.real[..., None], r.imag[..., None]), -1)", (*shape, 2)
            name = f"out{i}_" + "".join(c for c in question.removeprefix("ct.").partition("(")[0] if c.isalnum())
            arguments[name] = dense_view(dtype, out_shape, range(1), seed + 2 + i, writable=True)
            lines.append(f"ct.store({name}, {(0,) * len(out_shape)}, {stored}.astype({name}.dtype))")
        # A 16-bit result is computed in float32, and rounded once more.
        judge = replace(self.judge, ulps=min(self.judge.ulps, 1)) if dtype.endswith("float16") else self.judge
        return Case(kernel_source(arguments, lines), (1,), arguments, judge=judge)


def _calls(names: str, *operands: str) -> list[str]:
    return [f"ct.{name}({operand})" for name in names.split() for operand in operands]


_ELEMENTARY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
_EXACT = [*_calls("trunc sign signbit isinf isfinite square logical_not", "x"), *_calls("copysign logical_xor", "x, y")]
_STATISTICS = _calls("mean var std", "x", "x, axis=0", "x, axis=1, keepdims=True") + _calls("var", "x, correction=1")
_SEARCHES = [
    *_calls("any all count_nonzero", "x > 1", "x < 2, axis=0", "x > 0, axis=(1,), keepdims=True"),
    *_calls("searchsorted", "ct.sort(x[0]), y", "ct.sort(x[1, :5]), x, side='right'"),
    *_calls("diff", "x > 0, prepend=True", "(x > y).astype(ct.int32), axis=0, n=2, prepend=1, append=0"),
    "ct.cumulative_sum(x > 0, axis=1, include_initial=True)[:, :-1]",
]
_NIBBLES = [
    *(
        f"ct.unpack_from_bytes(x.ravel()[:64], ct.{name}).reshape(x.shape).astype(ct.int32)"
        for name in ("int4", "uint4")
    ),
    "ct.pack_to_bytes(ct.cat((x, y), 1).astype(ct.int4)).reshape(x.shape)",
]
_PARTS = (-1,)  # a complex number's error is relative to its larger part
_MATRICES = [(2, n, n) for n in (1, 8, 12, 32, 48)]

GROUPS = {
    "exact": Group(_EXACT, CloseToSciPy(0)),
    "elementary": Group([*_calls(f"{_ELEMENTARY} cbrt erf", "x"), *_calls("hypot atan2", "x, y")], CloseToSciPy(4)),
    "composite": Group(["ct.logaddexp(x, y)", "ct.sigmoid(x)", "ct.fma(x, y, x)"], CloseToSciPy(4, floor=1)),
    "special": Group(_calls("erfc erfinv i0 i1", "x", "ct.clip(x, -9, 9) * 8"), CloseToSciPy(8), _WIDE),
    "gamma": Group(_calls("lgamma digamma", "x", "ct.clip(x, -9, 9) * 8"), CloseToSciPy(64, floor=1), _WIDE),
    "bessel32": Group(_calls("j0 j1", "x * 4", "x * 32"), CloseToSciPy(20, floor=1), ("float32",), ("normal",)),
    "bessel64": Group(_calls("j0 j1", "x * 4", "x * 32"), CloseToSciPy(2**15, floor=1), ("float64",), ("normal",)),
    "statistics": Group(_STATISTICS, CloseToSciPy(8, floor=1), fills=("normal",), shapes=((4, 32), (3, 20))),
    "searches": Group(_SEARCHES, CloseToSciPy(0), _WIDE, ("special",), ((4, 32), (3, 20))),
    "nibbles": Group(_NIBBLES, CloseToSciPy(0), ("uint8",), ("bits",)),
    "complex": Group(
        [*_calls(f"{_ELEMENTARY} sign conj round", "z"), "z * w", "z / w", "z**3", "z**-2", "2.5j * z + x", "x / z"],
        CloseToSciPy(16, scale_axes=_PARTS), _WIDE, ("normal",), defines="zw", is_complex=True,
    ),
    "complex-edges": Group(
        [*_calls("exp log sqrt angle isnan isinf isfinite", "z"), "abs(z)", "z == ct.conj(z)", "-z"],
        CloseToSciPy(8, scale_axes=_PARTS), _WIDE, ("edges", "special"), ((16, EDGE_COUNT),), "z", is_complex=True,
    ),
    "complex-sums": Group(
        ["ct.sum(z, 0)", "ct.cumsum(z, 1)", "ct.prod(w, 0)", "ct.cumprod(z, 0)", "z[:, :4] @ w", "ct.var(z)", "z**w"],
        CloseToSciPy(64, scale_axes=(0, 1, 2)), _WIDE, ("normal",), defines="zw", is_complex=True,
    ),
    "fourier": Group(
        ["ct.fft(z)", "ct.ifft(z, norm='ortho')", "ct.fft(x, axis=0)"],
        CloseToSciPy(8, scale_axes=(0, 1, 2)), _WIDE, ("normal",), ((8, 64), (2, 512), (17, 60)), "z", is_complex=True,
    ),
    "solvers": Group(
        ["ct.cholesky(a)", *_calls("solve_triangular", "a, y", "a, y, lower=False, unit_diagonal=True")],
        CloseToSciPy(32, scale_axes=(1, 2)), _WIDE, ("normal",), _MATRICES, "a",
    ),
    "complex-solvers": Group(
        ["ct.cholesky(h, upper=True)", "ct.solve_triangular(h, w)"],
        CloseToSciPy(32, scale_axes=(1, 2, 3)), _WIDE, ("normal",), _MATRICES[1::3], "zwh", is_complex=True,
    ),
}  # fmt: skip


def _exact_questions(dtypes: Sequence[str]) -> Iterator[Question]:
    for dtype in dtypes:
        x, y = f"x_{dtype}", f"y_{dtype}"
        if dtype in INTEGERS:
            yield from map(Question, _calls("popcount clz sign", x) + _calls("mulhi pow", f"{x}, {y}"))
        elif dtype in FLOATS:
            yield Question(f"ct.nextafter({x}, {y})")


EXACT = Topic(_exact_questions)
"""The functions that depend on the dtype's own bits, and so need the first model."""


def cases_of(group: Group, target: Target) -> Iterator[Case]:
    for dtype, fill, shape in itertools.product(target.having(tuple(group.dtypes)), group.fills, group.shapes):
        yield group.case(dtype, fill, shape, seed=0)


def sweep(target: Target) -> Iterator[Case]:
    return itertools.chain(EXACT.sweep(target), *(cases_of(group, target) for group in GROUPS.values()))


def sample(random: Random, target: Target) -> Case:
    group = random.choice(list(GROUPS.values()))
    dtype = random.choice(target.having(tuple(group.dtypes)))
    return group.case(dtype, random.choice(group.fills), random.choice(group.shapes), random.randrange(2**16))
