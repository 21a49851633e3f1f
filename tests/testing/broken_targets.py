"""Implementations with a known defect. They live in a module so that worker processes can import them."""

import dataclasses
import os
import threading
import types

import cutile
from cutile.conformance import Target


def _named(name, **changes):
    recipe = f"from {__name__} import {name}\n\ntarget = {name}()"
    return dataclasses.replace(Target.named(backend="interpreter"), recipe=recipe, **changes)


def swaps_minimum():
    ct = types.ModuleType("cutile")
    vars(ct).update({name: getattr(cutile, name) for name in cutile.__all__}, minimum=cutile.maximum)
    return _named("swaps_minimum", ct=ct)


def _on_locks(name, mishap):
    run = Target.named().run
    return _named(name, run=lambda kernel, grid, *args: mishap() if len(args) == 2 else run(kernel, grid, *args))


def dies():
    return _on_locks("dies", lambda: os._exit(9))


def hangs():
    return _on_locks("hangs", threading.Event().wait)
