"""Random numbers.

Each element is a pure function of a seed and a counter, so results do not depend on the grid, the tile shapes or the
device. Give each element its own counter, such as its position in the output. Both are integers of up to 64 bits, and
they broadcast.
"""

from __future__ import annotations

import math

from cutile.base.dtypes import float32, uint32, uint64
from cutile.language import checks
from cutile.language.arithmetic import wrapping_add
from cutile.language.casts import astype
from cutile.language.context import operation
from cutile.language.mathematics import cos, log, sqrt
from cutile.language.tile import Tile, TileLike

# From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85

_FRACTION_BITS = 24  # all that a float32 holds


def _words(x: TileLike, what: str) -> tuple[Tile, Tile]:
    """The low and the high half."""
    wide = astype(checks.integer_operand(x, what), uint64)
    return astype(wide, uint32), astype(wide >> 32, uint32)


@operation
def philox(seed: TileLike, counter: TileLike, /, stream: TileLike = 0) -> tuple[Tile, Tile, Tile, Tile]:
    """The four uint32 words of Philox4x32-10. `seed` is its key; `counter` and `stream` are its 128-bit counter.

    >>> f"{ct.philox(0, ct.arange(1))[0]:x}"
    [6627e8d5]
    """
    key0, key1 = _words(seed, "The seed")
    a, b, c, d = *_words(counter, "The counter"), *_words(stream, "The stream")
    for _ in range(_ROUNDS):
        low0, high0 = _words(astype(a, uint64) * _MULTIPLIERS[0], "A product")
        low1, high1 = _words(astype(c, uint64) * _MULTIPLIERS[1], "A product")
        a, b, c, d = high1 ^ b ^ key0, low1, high0 ^ d ^ key1, low0
        key0, key1 = wrapping_add(key0, _KEY_INCREMENTS[0]), wrapping_add(key1, _KEY_INCREMENTS[1])
    return a, b, c, d


def _fraction(word: Tile) -> Tile:
    return astype(word >> (32 - _FRACTION_BITS), float32) * 2.0**-_FRACTION_BITS


@operation
def random_uniform(seed: TileLike, counter: TileLike, /, stream: TileLike = 0) -> Tile:
    """float32 numbers from 0 up to 1, but never 1: the top 24 bits of the first word of `philox`.

    >>> f"{ct.random_uniform(0, ct.arange(2)):.3f}"
    [0.399, 0.972]
    """
    return _fraction(philox(seed, counter, stream)[0])


@operation
def random_normal(seed: TileLike, counter: TileLike, /, stream: TileLike = 0) -> Tile:
    """Standard normal float32 numbers, by the Box-Muller transform. Devices may differ in their last bits.

    >>> f"{ct.random_normal(0, ct.arange(2)):.3f}"
    [0.738, -1.734]
    """
    radius, angle, _, _ = philox(seed, counter, stream)
    return sqrt(-2 * log(1 - _fraction(radius))) * cos(math.tau * _fraction(angle))
