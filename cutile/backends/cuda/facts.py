"""The shared analysis of divisibility, under the name by which the back end's modules import it."""

from cutile.analysis.facts import Fact, Facts, uniform

__all__ = ["Fact", "Facts", "uniform"]
