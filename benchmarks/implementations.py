"""The calls that run a case under each implementation."""

import ast
import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import itertools
from unittest import mock

from cutile.backends.cuda import options

PEERS = ("cuda.tile", "triton", "torch")
NAMES = ("cutile", "by-hand", "tileir", *PEERS)


def load_kernels(module_name, language="cutile"):
    """A new copy of a module of kernels, with `ct` bound to an implementation of the language."""
    spec = importlib.util.find_spec(module_name)
    module = importlib.util.module_from_spec(spec)
    module.ct = importlib.import_module(language)
    spec.loader.exec_module(module)
    return module


def expanded(implementation):
    """The implementations in a sweep: "cutile+stages=2/3" gives "cutile+stages=2" and "cutile+stages=3"."""
    name, *settings = implementation.split("+")
    if name not in NAMES or (settings and name != "cutile"):
        raise ValueError(f"{implementation!r} is not one of {', '.join(NAMES)}, or cutile+SETTING")
    pairs = (setting.partition("=") for setting in settings)
    choices = [[f"{key}{equals}{value}" for value in values.split("/")] for key, equals, values in pairs]
    names = ["+".join((name, *choice)) for choice in itertools.product(*choices)]
    for each in names:
        overriding(each)  # refuses a wrong setting before anything runs
    return names


def overriding(implementation):
    """For a name such as "cutile+stages=3+portable", a context in which the planner makes those choices."""
    pairs = (setting.partition("=") for setting in implementation.split("+")[1:])
    if not (choices := {name: ast.literal_eval(value or "True") for name, _, value in pairs}):
        return contextlib.nullcontext()
    return mock.patch.object(options, "overrides", return_value=dataclasses.replace(options.overrides(), **choices))


def configurations(case, implementation, stream, quick=False):
    """A call for each configuration, by label. Its first call compiles it."""
    if implementation in ("triton", "torch"):
        return {f"#{number}": _in_turn(calls) for number, calls in enumerate(getattr(case, implementation))}
    language = importlib.import_module("cuda.tile" if implementation == "cuda.tile" else "cutile")
    backend = {"backend": "tileir"} if implementation == "tileir" else {}
    further_hints = [{}, *(() if quick or implementation.startswith("cutile") else case.tileiras_hints)]
    calls, choices = {}, case.by_hand if implementation == "by-hand" else case.tile
    for launches, hints in itertools.product(map(_listed, choices[: 1 if quick else None]), further_hints):
        kernels = [_in_language(kernel, language) for kernel, _, _ in launches]
        if None not in kernels:
            _, first_grid, first_args = launches[0]
            label = f"{integers_among(first_args)} on {first_grid} {hints or ''}".strip()
            calls[f"{label} #{len(calls)}" if label in calls else label] = _in_turn(
                [
                    functools.partial(
                        language.launch, stream, grid, kernel.replace_hints(**case.hints, **hints, **backend), args
                    )
                    for kernel, (_, grid, args) in zip(kernels, launches, strict=True)
                ]
            )
    return calls


def integers_among(args):
    """They hold the tile sizes, and so tell configurations apart."""
    return [arg for arg in args if type(arg) is int]


def _in_language(kernel, language):
    """None for a kernel that cutile derived, or whose module imports cutile by name."""
    if language.__name__ == "cutile":
        return kernel
    if kernel.__module__.startswith("cutile."):
        return None
    module = load_kernels(kernel.__module__, language.__name__)
    return getattr(module, kernel.__name__) if module.ct is language else None


def _listed(steps):
    return steps if isinstance(steps, list) else [steps]


def _in_turn(calls):
    def run():
        for call in calls:
            call()

    return run if isinstance(calls, list) else calls
