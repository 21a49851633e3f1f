"""Finds a kernel's fastest configuration. `ct.autotune` does so by itself, and remembers the answer.

search.py      `exhaustive_search`, which only times; isolation.py makes a first run in a child process
autotuned.py   `ct.autotune`, over the configurations of candidates.py
selection.py   when to time and when to check; records.py keeps what was found
checking.py    the vote on the answers (answers.py), also on made-up values (probes.py) where usage.py allows them
sandbox.py     the memory for those runs (regions.py)
contest.py     compiles and times, on the CPU or a GPU (benches.py), and gives results.py
"""

from cutile.tune.results import Measurement, TuningResult
from cutile.tune.search import exhaustive_search

__all__ = ["Measurement", "TuningResult", "exhaustive_search"]
