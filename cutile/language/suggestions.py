"""Advice for a name that does not exist, and for a call that does not fit its function."""

import difflib
import inspect
import sys
from collections.abc import Iterable, Mapping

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
    "numel": "size",
    "power": "pow",
    "program_id": "bid",
    "rand": "random_uniform",
    "randn": "random_normal",
    "static_range": "static_iter",
    "to": "astype",
    "trans": "transpose",
    "unsqueeze": "expand_dims",
    "view": "reshape",
}
_OUR_KEYWORDS = {"dim": "axis", "dims": "axes", "other": "padding_value", "tile": "value", "value": "tile"}

# What to write for things of theirs that have no name here.
_RECIPES = {
    name: recipe
    for names, recipe in {
        "barrier debug_barrier syncthreads": "a block acts as one thread, so it needs no barrier",
        "bfloat16 double float half int long": "convert with `.astype`",
        "e inf nan pi": "take it from `math`",
        "empty full_like ones_like zeros_like": "call NumPy's, which takes tiles",
        "flatten ravel squeeze": "use `ct.reshape`",
        "relu": "use `ct.maximum(x, 0)`",
    }.items()
    for name in names.split()
}
_KEYWORD_RECIPES = {
    "mask": "tiles are cut at the edge of the array; for any other mask, use `ct.gather` or `ct.scatter`",
    "other": "use `padding_mode`, or `ct.gather` with a `padding_value`",
}
_LEAST_LIKENESS = 0.7  # below it, 'inf' is like 'sin'


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of an error's message, which is empty if no public name among `known` is like `name`."""
    return _similar(name, known, _OUR_NAMES)


def advice_on_operation(name: str, known: Iterable[str]) -> str:
    """The same for an attribute of the package or of a tile, where other libraries have more."""
    if name in _RECIPES:
        return f"; {_RECIPES[name]}"
    public, function = list(known), _OUR_NAMES.get(name, name)
    if function not in public and inspect.isfunction(getattr(sys.modules["cutile"], function, None)):
        return f"; use the function `ct.{function}`"
    return did_you_mean(name, public)


def call_mismatch(name: str, signature: inspect.Signature, keywords: Iterable[str], mismatch: TypeError) -> str:
    """The message for arguments that cannot be bound. An unknown keyword is often why another is missing."""
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values() if p.name != "self"]
    heading = f"{name}{inspect.Signature(bare)}"
    if unknown := next((keyword for keyword in keywords if keyword not in signature.parameters), None):
        advice = _similar(unknown, signature.parameters, _OUR_KEYWORDS)
        if not advice and unknown in _KEYWORD_RECIPES and "order" in signature.parameters:
            advice = f"; {_KEYWORD_RECIPES[unknown]}"
        return f"{heading}: got an unexpected keyword argument '{unknown}'{advice}"
    if "too many positional" in str(mismatch):
        if name == "arange":
            return f"{heading}: {mismatch}; it takes a count, as in `ct.arange(16, start=4)`"
        if bare and bare[-1].name in ("shape", "axes"):
            return f"{heading}: {mismatch}; pass `{bare[-1].name}` as one tuple"
    return f"{heading}: {mismatch}"


def _similar(name: str, known: Iterable[str], ours: Mapping[str, str]) -> str:
    public = [other for other in known if not other.startswith("_")]
    similar = [ours[name]] if ours.get(name) in public else difflib.get_close_matches(name, public, 1, _LEAST_LIKENESS)
    return "".join(f"; did you mean '{other}'?" for other in similar)
