"""Promotion, casts, loose constants and functions, on the edge values of each dtype.

A question is an expression of the operands `x_DTYPE`, a column, and `y_DTYPE`, a row, so that every pair of edge
values meets. Questions that the model answers share a kernel. Each that it refuses gets a kernel of its own.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from cutile.conformance import model
from cutile.conformance.case import Case, kernel_source
from cutile.conformance.judges import SameAsModel
from cutile.conformance.model.dtypes import DTYPES
from cutile.conformance.model.elementwise import TRANSCENDENTAL
from cutile.conformance.model.memory import ATOMIC_DTYPES
from cutile.conformance.model.verdicts import Refused, Undefined
from cutile.conformance.target import Target
from cutile.conformance.views import allocate, dense_view
from cutile.testing.values import EDGE_COUNT, Fill

_QUESTIONS_PER_KERNEL = 24
_OPERAND = re.compile(r"\b(x|y|divisor|count)_(\w+)")

_BINARY = (
    *(f"{{x}} {operator} {{y}}" for operator in ("+", "-", "*", "/", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=")),
    *("{x} // {divisor}", "{x} % {divisor}", "ct.cdiv({x}, {divisor})", "{x} << {count}", "{x} >> {count}"),
    *("ct.minimum({x}, {y})", "ct.maximum({x}, {y})", "ct.maximum({x}, {y}, propagate_nan=True)"),
    "ct.where(x_bool_, {x}, {y})",
)
_UNARY = ("-{x}", "abs({x})", "~{x}", "ct.floor({x})", "ct.ceil({x})", "ct.isnan({x})", "ct.sqrt({x})")
_REDUCING = ("ct.max({x})", "ct.min({x}, propagate_nan=True)", "ct.argmin({x})", "ct.sum({x})", "ct.cumprod({x})")
_INTEGERS = (0, 1, -1, 7, 127, 128, 255, 256, -129, 65536, 2**24 + 1, 2**31, -(2**31), 2**32, 2**63, 2**64 - 1)
_CONSTANTS = (True, *_INTEGERS, 0.1, -0.0, 1.5, 1e-40, 65520.0, 1e300)


@dataclass(frozen=True)
class Question:
    """With a `destination`, the expression is a statement that writes `out`, an array of that dtype."""

    expression: str
    destination: str | None = None


@dataclass(frozen=True)
class Topic:
    questions: Callable[[Sequence[str]], Iterable[Question]]
    ulps: int = 0

    def sweep(self, target: Target) -> Iterator[Case]:
        for _, similar in itertools.groupby(self._questions(target), lambda each: _operands(each)[:1]):
            yield from self._cases(list(similar), seed=0)

    def sample(self, random: Random, target: Target) -> Case:
        """One kernel of questions at random, about the edge values and random ones."""
        questions = self._questions(target)
        chosen = random.sample(questions, min(len(questions), _QUESTIONS_PER_KERNEL))
        return list(self._cases(chosen, random.randrange(2**16)))[-1]

    def _questions(self, target: Target) -> list[Question]:
        return list(self.questions((*target.dtypes, "tfloat32")))

    def _cases(self, questions: Sequence[Question], seed: int) -> Iterator[Case]:
        answered = []
        for question in questions:
            sheet = _Sheet(seed)
            try:
                sheet.ask(question)
                answered.append(question)
            except Refused:
                yield sheet.case(self.ulps)
            except Undefined:
                pass
        for start in range(0, len(answered), _QUESTIONS_PER_KERNEL):
            sheet = _Sheet(seed)
            for question in answered[start : start + _QUESTIONS_PER_KERNEL]:
                sheet.ask(question)
            yield sheet.case(self.ulps)


class _Sheet:
    """A kernel in the making. The model runs each line as it is added, and so tells the type of each answer."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._lines: list[str] = []
        self._arguments: dict[str, Any] = {}
        self._names = model.environment((1,), (0,))

    def ask(self, question: Question) -> None:
        for role, dtype in _operands(question):
            if f"{role}_{dtype}" not in self._names:
                self._load(role, dtype)
        if question.destination:
            out = self._array(question.destination, (EDGE_COUNT, 1), range(4), writable=True)
            self._run(question.expression.replace("out", out))
            return
        result = f"r{len(self._lines)}"
        self._run(f"{result} = {question.expression}")
        dtype, shape = self._names[result].dtype, self._names[result].shape or (1, 1)
        self._run(f"ct.static_assert({result}.dtype == {dtype})")
        out = self._array(dtype.name, shape, "bits", writable=True)
        self._run(f"ct.store({out}, (0, 0), {result}{'.astype(ct.float32)' * (dtype.name == 'tfloat32')})")

    def case(self, ulps: int) -> Case:
        return Case(kernel_source(self._arguments, self._lines), (1,), self._arguments, judge=SameAsModel(ulps))

    def _load(self, role: str, dtype: str) -> None:
        fills: dict[str, Fill] = {"divisor": "divisors", "count": range(DTYPES[dtype].bits)}
        shape = (EDGE_COUNT, 1) if role == "x" else (1, EDGE_COUNT)
        array = self._array(dtype, shape, fills.get(role, "edges"), writable=False)
        self._run(f"{role}_{dtype} = ct.load({array}, (0, 0), {shape}){'.astype(ct.tfloat32)' * (dtype == 'tfloat32')}")

    def _array(self, dtype: str, shape: tuple[int, ...], fill: Fill, *, writable: bool) -> str:
        """Inputs that differ only in name may be one array, but each output needs a memory of its own."""
        name, dtype = f"a{len(self._arguments)}", dtype.replace("tfloat", "float")
        seed = self._seed + (1 + len(self._arguments)) * writable
        self._arguments[name] = dense_view(dtype, shape, fill, seed, writable=writable)
        self._names[name] = model.as_argument(allocate({name: self._arguments[name]})[name])
        return name

    def _run(self, line: str) -> None:
        self._lines.append(line)
        with np.errstate(all="ignore"):
            exec(line, self._names)


def _operands(question: Question) -> list[tuple[str, str]]:
    return _OPERAND.findall(question.expression)


def _binary(pairs: Iterable[tuple[str, str]]) -> Iterator[Question]:
    for (a, b), template in itertools.product(pairs, _BINARY):
        yield Question(template.format(x=f"x_{a}", y=f"y_{b}", divisor=f"divisor_{b}", count=f"count_{b}"))


def _constants(dtypes: Sequence[str]) -> Iterator[Question]:
    templates = ("{x} * {c}", "{c} - {x}", "{x} / {c}", "{x} % {c}", "{x} <= {c}", "{x} & {c}")
    for dtype, constant in itertools.product(dtypes, _CONSTANTS):
        yield from (Question(template.format(x=f"x_{dtype}", c=f"({constant})")) for template in templates)
        if not DTYPES[dtype].is_restricted:
            yield Question(f"ct.where(y_bool_, x_{dtype}, {constant})")


def _implicit_casts(dtypes: Sequence[str]) -> Iterator[Question]:
    rows = f"(ct.arange({EDGE_COUNT}, dtype=ct.int32)[:, None], 0)"
    destinations = [name for name in dtypes if name != "tfloat32"]
    for source, destination in itertools.product(dtypes, destinations):
        yield Question(f"ct.store(out, (0, 0), x_{source})", destination)
        yield Question(f"ct.scatter(out, {rows}, x_{source})", destination)
        if destination in ATOMIC_DTYPES["xchg"]:
            yield Question(f"ct.atomic_xchg(out, {rows}, x_{source})", destination)
        yield Question(f"ct.atomic_xor(out, {rows}, x_{source})", destination)
    for constant, destination in itertools.product(_CONSTANTS, destinations):
        if not DTYPES[destination].is_restricted or abs(constant) < 256:  # a constant need not saturate
            yield Question(f"ct.scatter(out, {rows}, {constant})", destination)


def _explicit_casts(dtypes: Sequence[str]) -> Iterator[Question]:
    for source, dtype in itertools.product(dtypes, map(DTYPES.__getitem__, dtypes)):
        x, from_float = f"x_{source}", DTYPES[source].is_float
        if from_float and dtype.is_integer:
            wide, low, high = f"{x}.astype(ct.float64)", min(dtype.integers.start, -1), dtype.integers.stop
            x = f"ct.where(({wide} > {float(low)}) & ({wide} < {float(high)}), {x}, ct.zeros((1,), ct.{source}))"
        yield Question(f"{x}.astype({dtype})")
        if "tfloat32" not in (source, dtype.name):
            yield Question(f"ct.bitcast(x_{source}, {dtype})")
        modes = {"float32": ("RZ", "RM", "RP"), **dict.fromkeys(("float16", "bfloat16", "tfloat32"), ("RZ",))}
        for mode in modes.get(dtype.name, ()) if from_float else ():
            yield Question(f"ct.astype({x}, {dtype}, rounding_mode=ct.RoundingMode.{mode})")


def _of_one_operand(templates: Sequence[str]) -> Callable[[Sequence[str]], Iterator[Question]]:
    return lambda dtypes: (Question(template.format(x=f"x_{dtype}")) for dtype in dtypes for template in templates)


TOPICS = {
    "operators": Topic(lambda dtypes: _binary((dtype, dtype) for dtype in dtypes)),
    "promotion": Topic(lambda dtypes: _binary(itertools.permutations(dtypes, 2))),
    "constants": Topic(_constants),
    "implicit-casts": Topic(_implicit_casts),
    "explicit-casts": Topic(_explicit_casts),
    "functions": Topic(_of_one_operand(_UNARY + _REDUCING)),
    # The widest bound that CUDA's math library gives for any of these.
    "transcendentals": Topic(_of_one_operand([f"ct.{name}({{x}})" for name in (*TRANSCENDENTAL, "rsqrt")]), ulps=4),
}
