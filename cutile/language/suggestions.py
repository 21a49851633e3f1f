"""Advice for a name that does not exist."""

import difflib
from collections.abc import Iterable

# What Triton, PyTorch and NumPy call things that have an unlike name here.
_OUR_NAMES = {
    "amax": "max",
    "amin": "min",
    "associative_scan": "scan",
    "cast": "astype",
    "clamp": "clip",
    "concat": "cat",
    "concatenate": "cat",
    "constexpr": "Constant",
    "device_assert": "assert_",
    "device_print": "print",
    "dim": "ndim",
    "dot": "mma",
    "dot_scaled": "mma_scaled",
    "multiple_of": "assume_divisible_by",
    "num_programs": "num_blocks",
    "program_id": "bid",
    "rand": "random_uniform",
    "randn": "random_normal",
    "size": "shape",
    "static_range": "static_iter",
    "to": "astype",
    "unsqueeze": "expand_dims",
    "view": "reshape",
}


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of an error's message, which is empty if no public name among `known` is like `name`."""
    public = [other for other in known if not other.startswith("_")]
    similar = [_OUR_NAMES[name]] if _OUR_NAMES.get(name) in public else difflib.get_close_matches(name, public, n=1)
    return "".join(f"; did you mean '{other}'?" for other in similar)
