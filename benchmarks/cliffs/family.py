"""A family of variants: one computation, and the ways of writing it that keep its meaning."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from benchmarks.case import Case


@dataclass(frozen=True)
class Family:
    make: Callable[..., Case]
    axes: Mapping[str, Sequence]
    allows: Callable[[SimpleNamespace], bool]

    def variants(self):
        """What makes the case of each, by a name such as "softmax:columns=96:access=gather"."""
        choices = (dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values()))
        return {
            ":".join([self.make.__name__, *map(_trait, choice.items())]): functools.partial(self.make, **choice)
            for choice in choices
            if self.allows(SimpleNamespace(**choice))
        }


def family(allows=lambda choice: True, /, **axes):
    """Decorates a function that makes a case from one value of each axis."""
    return lambda make: Family(make, axes, allows)


def _trait(item):
    axis, value = item
    return f"{axis}={'x'.join(map(str, value)) if isinstance(value, tuple) else str(value).removeprefix('torch.')}"
