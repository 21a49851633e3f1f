"""Arrays whose products are exact, and kernels that compile afresh under chosen overrides."""

import contextlib
import re
import subprocess
import tempfile
from unittest import mock

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility

from benchmarks.implementations import load_kernels
from cutile.backends.cuda import options

yardstick = load_kernels("benchmarks.yardstick.tile_kernels")
GUARD = 77


def small_integers(shape, dtype, seed=0):
    least = 0 if np.dtype(dtype).kind == "u" else -2
    return np.random.default_rng([seed, *shape]).integers(least, 3, shape).astype(dtype)


def exact_product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@contextlib.contextmanager
def guarded(shape, dtype, margin=16):
    """A view for the result, around which nothing may change."""
    rows, columns = shape[-2:]
    whole = np.full((*shape[:-2], rows + 2, (columns + 15) // 16 * 16 + 2 * margin), GUARD, dtype)
    view = whole[..., 1:-1, margin : margin + columns]
    yield view
    outside = whole.copy()
    outside[..., 1:-1, margin : margin + columns] = GUARD
    assert (outside == GUARD).all()


@contextlib.contextmanager
def planned(kernel, **choices):
    with mock.patch.object(options, "overrides", return_value=options.Overrides(**choices)):
        yield kernel.replace_hints()


def paths(kernel, args, arch="sm_90"):
    return {f"{decision.subject}: {decision.choice}" for decision in kernel.inspect(args, arch=arch).decisions}


def machine_code(kernel, args, arch="sm_90"):
    """Each instruction, as text."""
    disassembler = find_nvidia_binary_utility("nvdisasm") or pytest.skip("needs nvdisasm")
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.inspect(args, arch=arch).cubin)
        cubin.flush()
        listing = subprocess.check_output([disassembler, "--print-code", cubin.name], text=True)
    return re.findall(r"/\*[0-9a-f]+\*/ +(.*?) ?;", listing)
