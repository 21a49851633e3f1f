"""Implementations with a known defect. They live in a module so that worker processes can import them."""

import dataclasses
import os
import types

import cutile
from cutile.conformance import Target


def _named(name, **changes):
    recipe = f"from {__name__} import {name}\n\ntarget = {name}()"
    return dataclasses.replace(Target.named(), recipe=recipe, **changes)


def swaps_minimum():
    ct = types.ModuleType("cutile")
    vars(ct).update({name: getattr(cutile, name) for name in cutile.__all__}, minimum=cutile.maximum)
    return _named("swaps_minimum", ct=ct)


def dies_on_a_flag():
    run = Target.named().run
    return _named("dies_on_a_flag", run=lambda kernel, *rest: os._exit(9) if len(rest) == 3 else run(kernel, *rest))
