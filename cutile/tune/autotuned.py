"""`ct.autotune`: a kernel that picks its own configuration. `selection.py` does the picking, when it is needed."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from cutile.base import forks
from cutile.base.errors import TileError, TileInternalError
from cutile.runtime import decorated
from cutile.runtime.kernel import kernel as Kernel
from cutile.tune.candidates import Candidate, SearchSpace, Trial

if TYPE_CHECKING:
    from cutile.compiler.inspection import Inspection
    from cutile.tune.selection import Selector


Configs = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
Restore = Callable[[Sequence[Any]], Sequence[Any]]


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
            those. Shapes that share a key share their times, but each is checked. By default each is timed too.
        tolerance: The relative difference that floats may have. By default it follows from how the kernel rounds.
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
    return lambda kernel: _autotuned(kernel, [dict(config) for config in listed], key, tolerance, ignored)


def _autotuned(
    kernel: Kernel,
    configs: Sequence[dict[str, Any]],
    key: Callable[..., Hashable] | None,
    tolerance: float | None,
    ignore: tuple[str, ...],
) -> Autotuned:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"@ct.autotune(...) must go above @ct.kernel, got {kernel!r}")
    if unknown := [name for name in ignore if name not in kernel.parameter_names]:
        raise ValueError(f"Kernel '{kernel.__name__}' has no parameter '{unknown[0]}' to ignore")
    return Autotuned(SearchSpace(kernel, configs, key, tolerance, ignore))


class Autotuned:
    """What `ct.autotune` makes of a kernel. `ct.launch`, `ct.call` and `cutile_call` take it."""

    __name__: str
    __qualname__: str

    def __init__(self, space: SearchSpace, origin: tuple[Autotuned, Restore] | None = None) -> None:
        self.__name__ = self.__qualname__ = space.kernel.__name__
        decorated.stand_for(space.kernel.definition.function, self)
        self.definition, self.base, self.candidates = space.kernel.definition, space.kernel, space.candidates
        self.space, self._origin = space, origin
        self._winners: dict[Hashable, Candidate] = {}
        self._for_empty_grids: dict[Hashable, Candidate] = {}
        self._selector: Selector | None = None

    def best_config(self, stream: object, grid: Any, kernel_args: Sequence[Any], /) -> SimpleNamespace:
        """The configuration that this launch would use. It tunes if it must, and launches nothing else."""
        return SimpleNamespace(**vars(self.winner(stream, grid, kernel_args).config))

    def inspect(
        self,
        kernel_args: Sequence[Any],
        *,
        arch: str | None = None,
        config: Mapping[str, Any] | SimpleNamespace | None = None,
    ) -> Inspection:
        """`kernel.inspect` for one configuration. It times nothing.

        By default that is the winner for these arguments if this process has one, or else the first that compiles.
        A `config` need name only enough to pick among the configurations.
        """
        wanted = vars(config) if isinstance(config, SimpleNamespace) else config or {}
        matching = [each for each in self.candidates if wanted.items() <= vars(each.config).items()]
        if not matching:
            raise ValueError(f"Kernel '{self.__name__}' has no configuration with {dict(wanted)}")
        if (winner := self._winners.get(self._place_and_key(None, kernel_args)[1])) in matching:
            matching = [winner]
        errors = []
        for candidate in matching:
            try:
                report = candidate.kernel.inspect(candidate.arguments(kernel_args), arch=arch)
            except TileInternalError:
                raise
            except TileError as error:
                errors.append(error)
            else:
                return dataclasses.replace(report, config=SimpleNamespace(**vars(candidate.config)))
        raise errors[0]

    def choose(
        self, stream: object, grid: Any, kernel_args: Sequence[Any], before_tuning: Callable[[], object] | None = None
    ) -> tuple[Any, Kernel, tuple[Any, ...]]:
        """The winner's grid, kernel and arguments. `launch` calls this."""
        winner = self.winner(stream, grid, kernel_args, before_tuning)
        return winner.grid(grid), winner.kernel, winner.arguments(kernel_args)

    def winner(
        self, stream: object, grid: Any, args: Sequence[Any], before_tuning: Callable[[], object] | None = None
    ) -> Candidate:
        """The candidate for a launch. `before_tuning` is called if the candidates may have to run on its values."""
        ordinal, key = self._place_and_key(stream, args)
        if winner := self._winners.get(key):
            return winner
        trial = Trial(self.space, grids_of(self, grid), args)
        if trial.is_empty:
            if key not in self._for_empty_grids:
                self._for_empty_grids[key] = self.candidates[self._loaded_selector().first_valid(ordinal, trial)]
            return self._for_empty_grids[key]
        if before_tuning:
            before_tuning()
        winner, is_settled = self._loaded_selector().for_launch(ordinal, stream, trial.grids, args)
        if is_settled:
            self._winners[key] = winner
        return winner

    def _place_and_key(self, stream: object, args: Sequence[Any]) -> tuple[int | None, Hashable]:
        space = self.space
        ordinal, *variant = self.base.survey(stream, self.candidates[0].arguments(args))
        return ordinal, (ordinal, *variant, space.scalar_classes(args), space.key and space.key(*args))

    def with_base(self, derived: Kernel, restore: Restore) -> Autotuned:
        """Tunes a derived kernel in the same way. `restore` makes its arguments into stand-ins for ours."""
        return Autotuned(self.space.derived(derived, restore), (self, restore))

    def winner_for_stand_ins(self, ordinal: int | None, grids: Sequence[Any], args: Sequence[Any]) -> Candidate:
        """The candidate for a traced call, whose arrays are row-major and have no memory."""
        return self.candidates[self.position_of_winner(ordinal, args, Trial(self.space, grids, args))]

    def position_of_winner(self, ordinal: int | None, args: Sequence[Any], trial: Trial) -> int:
        """A derived kernel is tried as it is, but shares the times and the checks of the one that its author wrote."""
        if self._origin is None:
            return self._loaded_selector().for_stand_ins(ordinal, args, trial)
        original, restore = self._origin
        return original.position_of_winner(ordinal, restore(args), trial)

    def trusted_positions(self, ordinal: int | None, args: Sequence[Any], trial: Trial, *, may_run: bool) -> list[int]:
        """Those of the candidates that are known to be right for these stand-ins. It times nothing."""
        if self._origin is None:
            return self._loaded_selector().trusted(ordinal, args, trial, may_run=may_run)
        original, restore = self._origin
        return original.trusted_positions(ordinal, restore(args), trial, may_run=may_run)

    def _loaded_selector(self) -> Selector:
        """It imports the driver and the compiler, which `import cutile` must not."""
        with forks.importing:
            from cutile.tune.selection import Selector

            self._selector = self._selector or Selector(self.space)
        return self._selector

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        self.base()

    def __repr__(self) -> str:
        return f"<autotuned kernel {self.__module__}.{self.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        configs = [vars(candidate.config) for candidate in self.candidates]
        parts = self.base, configs, self.space.key, self.space.tolerance, self.space.ignore
        return self.__qualname__ if decorated.is_found_by_name(self) else (_autotuned, parts)


def candidates_of(kernel: Kernel | Autotuned) -> Sequence[Candidate]:
    """A plain kernel has one, so that tracing treats both kinds alike."""
    return kernel.candidates if isinstance(kernel, Autotuned) else [Candidate(kernel, {})]


def grids_of(kernel: Kernel | Autotuned, grid: Any) -> list[Any]:
    """One for each candidate."""
    return [candidate.grid(grid) for candidate in kernel.candidates] if isinstance(kernel, Autotuned) else [grid]
