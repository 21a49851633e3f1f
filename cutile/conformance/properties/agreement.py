"""Float arithmetic on which cutile's back ends must agree bit for bit, although the model leaves it open.

That is which multiply-adds are fused, and the directed roundings and flushing.
"""

from __future__ import annotations

from random import Random

from cutile.conformance.case import Case, call, kernel_source
from cutile.conformance.judges import SameAsInterpreter
from cutile.conformance.target import Target
from cutile.conformance.views import dense_view
from cutile.testing import values
from cutile.testing.values import EDGE_COUNT, Fill

_FORMS = (
    *("{0} * {1} + {2}", "{0} - {1} * {2}", "{0} * {1} - {2} * {0}", "-({0} * {1}) + {2}", "{0} * 0.1 + {1}"),
    *("{0} / {1}", "{0} / 3 + {1}", "{0} % {1}", "{0} // {1}", "ct.sqrt(abs({0}))", "ct.maximum({0}, {1})"),
    *("{0} * {1}", "{0} + {1}", "ct.where({0} < {1}, {0} * {2}, {1}) + {2}"),
)
_ROUNDED = {"ct.add": 2, "ct.sub": 2, "ct.mul": 2, "ct.truediv": 2, "ct.sqrt": 1}


def arithmetic(random: Random, target: Target) -> Case:
    dtype, seed = random.choice(target.having(("float32", *values.FLOATS))), random.randrange(2**16)
    columns = random.choice((EDGE_COUNT, 512))  # with many, a thread may share work between its divisions
    shapes = [(EDGE_COUNT, 1), (1, columns), (EDGE_COUNT, columns)]
    fills: list[Fill] = ["normal", "normal", "edges", "bits"]
    arguments = {f"x{i}": dense_view(dtype, shape, random.choice(fills), seed + i) for i, shape in enumerate(shapes)}
    lines = [f"t{i} = ct.load(x{i}, (0, 0), {shape})" for i, shape in enumerate(shapes)]
    names = ["t0", "t1", "t2"]
    for number in range(3, 11):
        operands = random.sample(names, 3)
        expression = random.choice(_FORMS).format(*operands)
        if number == 3:
            expression = f"t2 / t{random.randrange(2)}"
        elif random.random() < 0.35:
            function = random.choice(list(_ROUNDED))
            mode = f"ct.RoundingMode.{random.choice(('RN', 'RZ', 'RM', 'RP'))}"
            options = {"rounding_mode": mode, "flush_to_zero": dtype == "float32" and random.random() < 0.4}
            if random.random() < 0.4:
                operands[0] = call("ct.mul", operands[0], operands[2], **options)
            expression = call(function, *operands[: _ROUNDED[function]], **options)
        names.append(f"t{number}")
        arguments[f"out{number}"] = dense_view(dtype, shapes[-1], "bits", seed + number, writable=True)
        lines += [f"t{number} = {expression}", f"ct.store(out{number}, (0, 0), t{number})"]
    return Case(kernel_source(arguments, lines), (1,), arguments, judge=SameAsInterpreter())
