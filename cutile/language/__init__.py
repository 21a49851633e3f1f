"""What a kernel's author sees. Each operation is a function that checks its arguments and emits IR.

The modules below are the topics of the reference, in its order. The others hold the rules that they share, and
`context` and `protocol` are what the front end uses.
"""

from cutile.language import (
    arithmetic,
    array,
    atomics,
    casts,
    complex_numbers,
    derivatives,
    factories,
    fourier,
    grid,
    indexing,
    inline_code,
    linear_algebra,
    logic,
    mathematics,
    memory,
    multicast,
    pieces,
    printing,
    products,
    randomness,
    reductions,
    rounding,
    shapes,
    sorting,
    special,
    static,
    statistics,
    tile,
    views,
)

__all__ = [  # noqa: RUF022
    "tile", "grid", "factories", "casts", "arithmetic", "logic", "rounding", "mathematics", "special",
    "complex_numbers", "shapes", "pieces", "reductions", "statistics", "sorting", "products", "linear_algebra",
    "fourier", "randomness", "array", "memory", "views", "indexing", "atomics", "printing", "static",
    "derivatives", "inline_code", "multicast",
]  # fmt: skip
