"""`ct.autotune`: a kernel that picks its own configuration. `selection.py` does the picking, when it is needed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from cutile.base.constraints import ParameterConstraint
from cutile.compiler.definition import REQUIRED
from cutile.runtime import decorated
from cutile.runtime.kernel import kernel as Kernel
from cutile.runtime.leaves import Leaf, of_launch

Configs = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]


def autotune(
    configs: Configs,
    /,
    *,
    key: Callable[..., Hashable] | None = None,
    tolerance: float | None = None,
    ignore: Collection[str] = (),
) -> Callable[[Kernel], Autotuned]:
    """Goes above `@ct.kernel`, and makes each launch use the fastest configuration for its arguments and device.

    A launch leaves out the tuned parameters, and its grid may be a function of the configuration, which has them
    as attributes. The first launch for each key times every configuration, on copies of the arrays that the kernel
    writes, and drops those whose answer disagrees with the rest. The winner is stored on disk.

    Args:
        configs: A dict of lists, for every combination, or a list of dicts. The names are the kernel's
            parameters, or keywords of `ct.kernel`.
        key: Takes a launch's arguments, and gives what stands for their shapes: numbers, strings or tuples of
            those. By default every shape is tuned on its own.
        tolerance: The relative difference that floats may have. By default it follows from the arrays' dtypes.
        ignore: The parameters, such as a workspace, whose contents may depend on the configuration.
    """
    if isinstance(configs, Mapping):
        for name, values in configs.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"The values to try for '{name}' must be in a list, got {values!r}")
        configs = [dict(zip(configs, values, strict=True)) for values in itertools.product(*configs.values())]
    listed = list(configs) if isinstance(configs, Iterable) else [configs]
    if not all(isinstance(config, Mapping) for config in listed):
        raise TypeError(f"ct.autotune takes a dict of lists or a list of dicts, got {configs!r}")
    if not listed:
        raise ValueError("ct.autotune needs at least one configuration")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the launch's arguments, got {key!r}")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance cannot be negative, got {tolerance!r}")
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    return lambda kernel: Autotuned(kernel, [dict(config) for config in listed], key, tolerance, ignored)


class Candidate:
    """A kernel in one configuration."""

    def __init__(self, base: Kernel, config: dict[str, Any]) -> None:
        hints = {name: value for name, value in config.items() if name not in base.parameter_names}
        self.config = SimpleNamespace(**config)
        self.kernel = base.replace_hints(**hints) if hints else base
        self._tuned = [(i, config[name]) for i, name in enumerate(base.parameter_names) if name in config]
        self._untuned = [parameter for parameter in base.definition.parameters if parameter.name not in config]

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


class Autotuned:
    """What `ct.autotune` makes of a kernel. `ct.launch`, `ct.call` and `cutile_call` take it."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        kernel: Kernel,
        configs: Sequence[dict[str, Any]],
        key: Callable[..., Hashable] | None,
        tolerance: float | None,
        ignore: tuple[str, ...],
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"@ct.autotune(...) must go above @ct.kernel, got {kernel!r}")
        if unknown := [name for name in ignore if name not in kernel.parameter_names]:
            raise ValueError(f"Kernel '{kernel.__name__}' has no parameter '{unknown[0]}' to ignore")
        self.__name__ = self.__qualname__ = kernel.__name__
        decorated.stand_for(kernel.definition.function, self)
        self.definition, self.base = kernel.definition, kernel
        self._key, self._tolerance, self._ignore = key, tolerance, ignore
        self._candidates = [Candidate(kernel, config) for config in _completed(kernel, configs)]
        self._winners: dict[Hashable, Candidate] = {}

    def best_config(self, stream: object, grid: Any, kernel_args: Sequence[Any], /) -> SimpleNamespace:
        """The configuration that this launch would use. It tunes if it must, and launches nothing else."""
        return SimpleNamespace(**vars(self._winner(stream, lambda: grids_of(self, grid), kernel_args).config))

    def choose(self, stream: object, grid: Any, kernel_args: Sequence[Any]) -> tuple[Any, Kernel, tuple[Any, ...]]:
        """`launch` calls this."""
        winner = self._winner(stream, lambda: grids_of(self, grid), kernel_args)
        return winner.grid(grid), winner.kernel, winner.arguments(kernel_args)

    def _winner(self, stream: object, grids: Callable[[], Sequence[Any]], args: Sequence[Any]) -> Candidate:
        ordinal, signature, extents = self.base.survey(stream, self._candidates[0].arguments(args))
        key = ordinal, signature, self._key(*args) if self._key else extents
        if (winner := self._winners.get(key)) is None:
            from cutile.tune import selection

            winner = self._winners[key] = selection.select(self, ordinal, stream, grids(), args)
        return winner

    def with_base(self, derived: Kernel, restore: Callable[[Sequence[Any]], Sequence[Any]]) -> Autotuned:
        """Tunes a derived kernel in the same way. `restore` makes its arguments into ours, for the `key`."""
        key = self._key
        configs = [vars(candidate.config) for candidate in candidates_of(self)]
        tuned = Autotuned(derived, configs, key and (lambda *args: key(*restore(args))), self._tolerance, ())
        tuned._ignore = self._ignore  # a derived kernel may have a parameter for each of their leaves
        return tuned

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        self.base()

    def __repr__(self) -> str:
        return f"<autotuned kernel {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        configs = [vars(candidate.config) for candidate in self._candidates]
        parts = self.base, configs, self._key, self._tolerance, self._ignore
        return self.__qualname__ if decorated.is_found_by_name(self) else (Autotuned, parts)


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


def candidates_of(kernel: Kernel | Autotuned) -> Sequence[Candidate]:
    """A plain kernel has one, so that tracing treats both kinds alike."""
    return kernel._candidates if isinstance(kernel, Autotuned) else [Candidate(kernel, {})]


def grids_of(kernel: Kernel | Autotuned, grid: Any) -> list[Any]:
    """One for each candidate."""
    return [candidate.grid(grid) for candidate in kernel._candidates] if isinstance(kernel, Autotuned) else [grid]
