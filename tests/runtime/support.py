"""Small kernels, and arrays that speak exactly one protocol."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import cutile as ct

TILE = 8


@ct.kernel
def copy(source, target):
    """For arrays of up to three axes."""
    index = tuple(ct.bid(axis) for axis in ct.static_iter(range(source.ndim)))
    ct.store(target, index, ct.load(source, index, (TILE,) * source.ndim))


@ct.kernel
def fill(target, value):
    ct.store(target, ct.bid(0), ct.full(TILE, value, target.dtype))


@ct.kernel
def add_up(arrays, total):
    """Sums the first tile of each array in a list."""
    tile = ct.zeros(TILE, total.dtype)
    for i in range(len(arrays)):
        tile += ct.load(arrays[i], 0, TILE)
    ct.store(total, 0, tile)


def grid_over(array):
    return tuple(ct.cdiv(extent, TILE) for extent in array.shape)


def launch_copy(source, target, stream=None, kernel=copy):
    ct.launch(stream, grid_over(target), kernel, (source, target))


def fresh(kernel):
    """The same kernel, with nothing compiled."""
    return kernel.replace_hints()


def variants(kernel):
    return len(kernel._compiled)


def aligned(values):
    """A copy that starts at a multiple of 256 bytes, as a GPU's allocations do."""
    values = np.asarray(values)
    room = np.zeros(values.nbytes + 256, np.uint8)
    result = room[-room.ctypes.data % 256 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    result[...] = values
    return result


def floats(*shape):
    return aligned(np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape))


class Interface:
    """Laid out like `like`, and with only the CUDA Array Interface. `entries` replace those of its dict."""

    def __init__(self, like, address=None, **entries):
        self.like, self.shape = like, like.shape
        self.__cuda_array_interface__ = {
            "shape": like.shape,
            "strides": like.strides,
            "typestr": like.dtype.str,
            "data": (like.ctypes.data if address is None else address, not like.flags.writeable),
            "version": 3,
        } | entries


class DLPack:
    """Offers only the DLPack of the array that it wraps."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class LegacyDLPack(DLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def python(*arguments, **options):
    """Runs another interpreter in the repository's root."""
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=root, capture_output=True, text=True, **options)


def output_of(code, **options):
    done = python("-c", textwrap.dedent(code), **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
