"""The derivatives of generated programs: both modes against finite differences of the model, in float64."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

import numpy as np

from cutile.conformance import model
from cutile.conformance.case import Case, defined
from cutile.conformance.judges import Arguments
from cutile.conformance.model.verdicts import Undefined, approximately
from cutile.conformance.programs import GRIDS, accessing, computing, control, smooth, written
from cutile.conformance.programs.writer import Move, Variable, Writer
from cutile.conformance.target import Target
from cutile.conformance.views import View, allocate, views_among
from cutile.testing.gradients import Differentiated, check_derivatives
from cutile.testing.values import Array, Fill

_MOVES: dict[Move, float] = {
    **dict.fromkeys((accessing.load, accessing.store, accessing.scatter, accessing.through_view), 1),
    **dict.fromkeys((accessing.gather, accessing.read_back, control.branch, control.for_loop, control.while_loop), 2),
    **dict.fromkeys((computing.select, computing.reshape, computing.permute, accessing.load_new), 1),
    **dict.fromkeys((computing.pieces, computing.rearrange, smooth.unary, smooth.reduce, smooth.recurrence), 2),
    **dict.fromkeys((smooth.scan, smooth.combine, smooth.softmax, smooth.online_softmax, smooth.product), 1),
    **dict.fromkeys((smooth.atomic_add, smooth.either_array), 0.5),
    smooth.product_loop: 2,
}
_RTOL = 1e-6


@dataclass(frozen=True)
class DerivativeCase(Case):
    """Each writable array is updated in place. The length of the source decides which arguments are varied."""

    def check(self, target: Target) -> None:
        arguments, random = list(allocate(self.arguments).values()), Random(len(self.source))
        views = {i: view for i, view in enumerate(self.arguments.values()) if isinstance(view, View)}
        floats = [i for i, view in views.items() if view.memory.dtype == "float64"]
        varied = [i for i in floats if random.random() < (0.5 if views[i].writable else 0.9)]
        results = [i for i in floats if views[i].writable and random.random() < 0.9]

        def reference(replaced: Mapping[int, Array]) -> dict[int, Array]:
            given = [replaced.get(i, np.array(each) if i in views else each) for i, each in enumerate(arguments)]
            with approximately():
                model.launch(self.source, self.grid, given)
            return {i: given[i] for i in results}

        with defined(self.source, ct=target.ct) as function:
            kernel, writable = target.ct.kernel(function, **target.options), [i for i in views if views[i].writable]
            check_derivatives(
                Differentiated(target.run, kernel, self.grid, arguments, writable), reference, varied, _RTOL
            )

    def modelled(self, *, backwards: bool = False) -> Arguments:
        with approximately():
            return super().modelled(backwards=backwards)

    def script(self, target: Target, summary: str) -> str:
        script = super().script(target, summary)
        return script.replace("\nCase.of(", f"\nfrom {__name__} import DerivativeCase\n\nDerivativeCase.of(")


class _SmoothWriter(Writer):
    """Takes back the moves that bring narrower floats, or two views of one memory."""

    def parameter(self, prefix: str, argument: View | int | float) -> str:
        if isinstance(argument, View):
            fill: Fill = "normal" if argument.memory.dtype == "float64" else range(4)
            argument = dataclasses.replace(argument, memory=dataclasses.replace(argument.memory, fill=fill))
            if any(view.memory == argument.memory for view in views_among(dict(self.arguments).values())):
                raise Undefined("arguments that overlap have no separate derivatives")
        return super().parameter(prefix, argument)

    def let(self, expression: object, *, offered: bool = True) -> Variable:
        variable = super().let(expression, offered=offered)
        if variable.dtype.is_float and variable.dtype != smooth.FLOAT64:
            raise Undefined("finite differences need float64")
        return variable


def program(random: Random, target: Target) -> Case:
    weights = {move: weight for move, weight in _MOVES.items() if random.random() < 0.5} | {smooth.binary: 3}
    in_float64 = dataclasses.replace(target, dtypes=("float64",))
    w = _SmoothWriter(random, in_float64, random.choice(GRIDS), random.choice((4, 16, 64, 256)), weights)
    with approximately():
        case = written(w, [None] * random.randint(3, 7), has_any_extents=random.random() < 0.2)
    source = re.sub(rf"({smooth.CHOICE}\d+): ct\.IndexedWithInt64", r"\1", case.source)  # they must have one type
    return DerivativeCase(source, case.grid, case.arguments)
