"""What a search found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Config = TypeVar("Config")


@dataclass(frozen=True, kw_only=True)
class Measurement(Generic[Config]):
    """The time of one configuration. The margin is half the width of the mean's 95% confidence interval."""

    config: Config
    mean_us: float
    num_samples: int
    error_margin_us: float


@dataclass(frozen=True, kw_only=True)
class TuningResult(Generic[Config]):
    """`best` has the lowest mean. Each failure is a configuration, an exception's class and its message."""

    best: Measurement[Config]
    successes: Sequence[Measurement[Config]]
    failures: Sequence[tuple[Config, type[BaseException], str]]

    def summary(self, *, top_k: int = 10, bottom_k: int = 2) -> str:
        """The `top_k` fastest and the `bottom_k` slowest, in order, and then the first `top_k` failures."""
        if top_k < 0 or bottom_k < 0:
            raise ValueError(f"top_k and bottom_k cannot be negative, got {top_k} and {bottom_k}")
        rows = [
            f"{rank:4}. {each.mean_us:10.2f} ± {each.error_margin_us:.2f} µs, {each.num_samples} runs: {each.config}"
            for rank, each in enumerate(sorted(self.successes, key=lambda each: each.mean_us), 1)
        ]
        if (hidden := len(rows) - top_k - bottom_k) > 0:
            rows[top_k : top_k + hidden] = [f"      ... {hidden} more"]
        rows += map(describe_failure, self.failures[:top_k])
        return "\n".join([f"{len(self.successes)} succeeded, {len(self.failures)} failed", *rows])

    def __str__(self) -> str:
        return self.summary()


def describe_failure(failure: tuple[Any, type[BaseException], str]) -> str:
    config, kind, message = failure
    first_line = message.partition("\n")[0]
    return f"  failed: {config}: {kind.__name__}: {first_line}"
