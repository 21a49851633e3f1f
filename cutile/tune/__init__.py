"""Finds a kernel's fastest configuration. `ct.autotune` does so by itself, and remembers the answer."""

from cutile.tune.results import Measurement, TuningResult
from cutile.tune.search import exhaustive_search

__all__ = ["Measurement", "TuningResult", "exhaustive_search"]
