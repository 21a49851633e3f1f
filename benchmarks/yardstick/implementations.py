"""The tile kernels, under each implementation of the language."""

import ast
import dataclasses
import importlib
import importlib.util
from pathlib import Path
from unittest import mock

from cutile.backends.cuda import options


def load_tile_kernels(module_name):
    spec = importlib.util.spec_from_file_location("tile_kernels", Path(__file__).with_name("tile_kernels.py"))
    kernels = importlib.util.module_from_spec(spec)
    kernels.ct = importlib.import_module(module_name)
    spec.loader.exec_module(kernels)
    return kernels


def overriding(implementation):
    """For a name such as "cutile+stages=3+portable", a context in which the planner makes those choices."""
    pairs = (setting.partition("=") for setting in implementation.split("+")[1:])
    choices = {name: ast.literal_eval(value or "True") for name, _, value in pairs}
    return mock.patch.object(options, "overrides", return_value=dataclasses.replace(options.overrides(), **choices))
