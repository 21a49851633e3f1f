"""The configurations of an autotuned kernel."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cutile.base.constraints import ParameterConstraint
from cutile.base.errors import TileError
from cutile.compiler.definition import REQUIRED
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.leaves import Leaf, flatten_arguments, of_launch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_INTEGERS, _INEXACT = (int, np.integer, np.bool_), (float, complex, np.inexact)


class Candidate:
    """A kernel in one configuration."""

    def __init__(self, base: Kernel, config: dict[str, Any]) -> None:
        hints = {name: value for name, value in config.items() if name not in base.parameter_names}
        self.config = SimpleNamespace(**config)
        self.kernel = base.replace_hints(**hints) if hints else base
        self._tuned = [(i, config[name]) for i, name in enumerate(base.parameter_names) if name in config]
        self._untuned = [parameter for parameter in base.definition.parameters if parameter.name not in config]
        values = flatten_arguments([value for _, value in self._tuned])[0]
        self.sizes = [value for value in values if type(value) is int and value > 1]

    def grid(self, given: Any) -> Any:
        return given(self.config) if callable(given) else given

    def arguments(self, given: Sequence[Any]) -> tuple[Any, ...]:
        if not (self._tuned and isinstance(given, tuple | list)):
            return self.kernel.complete_arguments(given)
        arguments = list(given)
        if len(given) != len(self._untuned):
            arguments += (parameter.default for parameter in self._untuned[len(given) :])
            if len(arguments) != len(self._untuned) or any(item is REQUIRED for item in arguments):
                names = ", ".join(parameter.name for parameter in self._untuned)
                raise TypeError(
                    f"Kernel '{self.kernel.__name__}' takes {len(self._untuned)} arguments ({names}) besides those "
                    f"that are tuned, but {len(given)} were given"
                )
        for position, value in self._tuned:
            arguments.insert(position, value)
        return tuple(arguments)

    def leaves(self, given: Sequence[Any]) -> tuple[list[Leaf], tuple[ParameterConstraint, ...]]:
        """The leaves of all but the tuned parameters, in order, and the constraints of the whole launch."""
        parts, constraints = of_launch(self.kernel, self.arguments(given))
        return [part for part in parts if part.parameter not in vars(self.config)], constraints

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in vars(self.config).items())


class SearchSpace:
    """A kernel's candidates, and what its author said about comparing them."""

    def __init__(
        self,
        kernel: Kernel,
        configs: Sequence[dict[str, Any]],
        key: Callable[..., Hashable] | None,
        tolerance: float | None,
        ignore: tuple[str, ...],
    ) -> None:
        self.kernel, self.key, self.tolerance, self.ignore = kernel, key, tolerance, ignore
        self.candidates = [Candidate(kernel, config) for config in _completed(kernel, configs)]
        each_ones = [candidate.sizes for candidate in self.candidates]
        self.tile_sizes = sorted({size for sizes in each_ones for size in sizes})
        # A loop's step may be a product, such as that of a tile and a count to unroll.
        self._steps = sorted({*self.tile_sizes, *(math.prod(sizes) for sizes in each_ones if sizes)})

    def parts(self, args: Sequence[Any]) -> list[Leaf]:
        """The leaves of a launch's arguments."""
        return self.candidates[0].leaves(args)[0]

    def derived(self, kernel: Kernel, restore: Callable[[Sequence[Any]], Sequence[Any]]) -> SearchSpace:
        """The same configurations of a derived kernel. `restore` makes its arguments into ours."""
        key, configs = self.key, [vars(candidate.config) for candidate in self.candidates]
        return SearchSpace(kernel, configs, key and (lambda *args: key(*restore(args))), self.tolerance, self.ignore)

    def scalar_classes(self, args: Sequence[Any]) -> tuple[Hashable, ...]:
        """What a check can tell of a launch's numbers, short of their values.

        A check with a tiny factor or a huge offset says nothing about ordinary ones, and one with a count that every
        tile size divides says nothing about other counts. To check each value would make a kernel that takes a
        position crawl.
        """
        classes: list[Hashable] = []
        for value in flatten_arguments(args)[0]:
            if isinstance(value, _INTEGERS):
                divisors = [step for step in self._steps if int(value) % step == 0]
                classes.append((bool(value), bisect.bisect_left(self._steps, int(value)), *divisors))
            elif isinstance(value, _INEXACT):
                size = abs(complex(value))
                classes.append(bool(size) if not size or 1e-3 <= size <= 1e3 else "small" if size < 1 else "large")
        return tuple(classes)


class Trial(NamedTuple):
    """A launch on which to try candidates."""

    space: SearchSpace
    grids: Sequence[Any]
    """One for each candidate."""
    args: Sequence[Any]

    @property
    def is_empty(self) -> bool:
        """Whether no candidate has a block to run, so that all would agree and their times would be noise."""
        return all(0 in (grid if isinstance(grid, tuple | list) else [grid]) for grid in self.grids)


def each_that_compiles(attempt: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[tuple[int, _Result]]:
    """The position and result of each attempt that raises no `TileError`. If all do, the first error is raised."""
    errors, has_result = [], False
    for position, item in enumerate(items):
        try:
            result = attempt(item)
        except TileError as error:
            errors.append(error)
        else:
            has_result = True
            yield position, result
    if not has_result:
        raise errors[0]


def _completed(kernel: Kernel, configs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Gives each configuration every name that any has, from the kernel's defaults."""
    defaults = vars(kernel.options) | {each.name: each.default for each in kernel.definition.parameters}
    names = list(dict.fromkeys(name for config in configs for name in config))
    for name in names:
        if name not in defaults:
            raise ValueError(f"Kernel '{kernel.__name__}' cannot tune '{name}', only {', '.join(defaults)}")
        if defaults[name] is REQUIRED and (lacking := [config for config in configs if name not in config]):
            raise ValueError(f"The configuration {lacking[0]} lacks '{name}', which has no default")
    return [{name: config.get(name, defaults[name]) for name in names} for config in configs]
