"""The specialisation cache: no variant runs on arguments that break its assumptions, and none compiles twice.

Each launch differs from an earlier one in one respect, so a key that forgets any fact confuses two neighbours.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cutile
from cutile.base.target import target_of
from cutile.conformance import model
from cutile.conformance.case import as_docstring, defined
from cutile.conformance.judges import Mismatch, SameAsModel
from cutile.conformance.target import Target
from cutile.conformance.views import Memory, View, allocate, dense_view
from cutile.testing.layouts import Layout
from cutile.testing.values import Array

_SOURCE = """\
def kernel(x, y, shift, scale, which):
    ct.store(which, 0, VARIANT)
    if x.shape[0] > 0:
        ct.store(y, (0, 0), (ct.load(x, (0, 0), (4, 32)) * scale + shift).astype(y.dtype))
"""
_STEPS = 12


@dataclass(frozen=True)
class Launch:
    dtype: str = "float32"
    rows: int = 4
    columns: int = 32
    row_stride: int = 128
    column_stride: int = 1
    offset: int = 0
    in_place: bool = False
    shift: int | float = 1
    scale: int | float = 1

    def arguments(self) -> dict[str, Any]:
        layout = Layout((self.rows, self.columns), (self.row_stride, self.column_stride), 512 + self.offset)
        x = View(Memory(self.dtype, 1200, range(1, 9), 0), layout, writable=True)
        overlaps_itself = 0 in layout.strides
        y = (
            x
            if self.in_place and not overlaps_itself
            else dense_view(self.dtype, layout.shape, range(1), 1, writable=True)
        )
        which = dense_view("int32", (1,), range(1), 2, writable=True)
        return {"x": x, "y": y, "shift": self.shift, "scale": self.scale, "which": which}


def changes(target: Target) -> list[tuple[str, Any]]:
    choices: dict[str, tuple[Any, ...]] = {
        "dtype": ("float32", "float16", "int32"),
        "rows": (4, 3, 1, 0),
        "columns": (32, 16, 24, 20, 17, 1),
        "row_stride": (128, 132, 130, 0, *[-128] * target.takes_negative_strides),
        "column_stride": (1, 2, 4, *[-1] * target.takes_negative_strides),
        "offset": (0, 1, 2, 4, 8),
        "in_place": (False, True),
        "shift": (1, 16, 1.0),
        "scale": (1, 2, True, 1.0, 0.0, -0.0),
    }
    return [(field, value) for field, values in choices.items() for value in values]


class _Recording(cutile.kernel):
    """Each variant writes its own number to `which`."""

    signatures: list[Any]

    def _compile(self, signature: Any, context: Any, compute_capability: Any) -> Any:
        assert self.definition.function
        numbered = types.FunctionType(
            self.definition.function.__code__, {"ct": cutile, "VARIANT": len(self.signatures)}
        )
        self.signatures.append(signature)
        twin = cutile.kernel(numbered, **vars(self.options))
        return twin.compiled_for(signature.parameters, target_of(compute_capability))


class Session:
    """One kernel object, and the launches that it has seen. Close it afterwards."""

    def __init__(self, target: Target) -> None:
        self._target, self._file = target, defined(_SOURCE, ct=cutile, VARIANT=0)
        function = self._file.__enter__()
        function.__annotations__["scale"] = cutile.Constant
        self._kernel = _Recording(function, **target.options)
        self._kernel.signatures = []
        self._variants: dict[str, int] = {}

    def close(self) -> None:
        self._file.__exit__(None, None, None)

    def check(self, launch: Launch) -> None:
        after, modelled = allocate(launch.arguments()), allocate(launch.arguments())
        self._target.run(self._kernel, (1,), *after.values())
        variant, signatures = int(after["which"][0]), self._kernel.signatures
        if len(set(signatures)) < len(signatures) or self._variants.setdefault(repr(launch), variant) != variant:
            raise Mismatch(f"a variant was compiled twice\nfor {launch}")
        if broken := list(_broken_assumptions(signatures[variant].parameters, after)):
            raise Mismatch(f"a variant ran on arguments that break its assumptions\n{launch}: {', '.join(broken)}")
        source = _SOURCE.replace("VARIANT", str(variant)).replace("* scale", f"* {launch.scale!r}")
        model.launch(source, (1,), modelled.values())
        SameAsModel()(modelled, modelled, after)


def _broken_assumptions(assumed: Any, arguments: dict[str, Any]) -> Iterator[str]:
    x, y, shift, scale, _ = assumed
    for name, constraint in (("x", x), ("y", y)):
        yield from (f"{name}: {fact}" for fact, holds in _facts(constraint, arguments[name]) if not holds)
    if np.shares_memory(arguments["x"], arguments["y"]) and not set(x.alias_groups) & set(y.alias_groups):
        yield "x and y are apart"
    if shift.dtype.name != f"{type(arguments['shift']).__name__}32":
        yield "the dtype of shift"
    if repr(scale.value) != repr(arguments["scale"]):
        yield "the value of scale"


def _facts(assumed: Any, array: Array) -> Iterator[tuple[str, bool]]:
    yield "dtype", assumed.dtype.name == array.dtype.name
    yield "not empty", array.size > 0 or not assumed.non_empty
    yield "alignment", array.size == 0 or array.ctypes.data % assumed.base_addr_divisible_by == 0
    for axis, extent in enumerate(array.shape):
        stride, least = array.strides[axis] // array.itemsize, assumed.stride_lower_bound_incl[axis]
        yield "constant extent", assumed.shape_constant[axis] in (None, extent)
        yield "divisible extent", extent % assumed.shape_divisible_by[axis] == 0
        if extent > 1 and array.size:  # no other stride is ever multiplied by more than zero
            yield "constant stride", assumed.stride_constant[axis] in (None, stride)
            yield "divisible stride", stride % assumed.stride_divisible_by[axis] == 0
            yield "least stride", least is None or stride >= least
            yield "no overlap with itself", stride != 0 or assumed.may_alias_internally


@dataclass(frozen=True)
class Launches:
    """A case that is a sequence of launches."""

    steps: tuple[Launch, ...]

    def check(self, target: Target) -> None:
        session = Session(target)
        try:
            for launch in self.steps:
                session.check(launch)
        finally:
            session.close()

    def shorter(self) -> Iterator[Launches]:
        return (Launches(self.steps[:at] + self.steps[at + 1 :]) for at in range(len(self.steps)))

    def script(self, target: Target, summary: str) -> str:
        imports = f"from {__name__} import Launch, Launches\n{target.recipe}"
        steps = "".join(f"    {launch},\n" for launch in self.steps)
        return f'"""{as_docstring(summary)}"""\n\n{imports}\n\nLaunches((\n{steps})).check(target)\n'


def walk(random: Random, target: Target) -> Launches:
    steps = [Launch()]
    for field, value in random.sample(changes(target), _STEPS):
        steps.append(dataclasses.replace(random.choice(steps), **{field: value}))
    return Launches((*steps, *random.sample(steps, 3)))


def sweep(target: Target) -> Iterator[Launches]:
    """Each change by itself, after the launch that allows the most assumptions."""
    yield Launches((Launch(), *(dataclasses.replace(Launch(), **{field: value}) for field, value in changes(target))))
