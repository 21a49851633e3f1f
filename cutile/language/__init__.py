"""What a kernel's author sees. Each operation is a function that checks its arguments and emits IR.

The modules below are the topics of the reference, in its order. The others hold the rules that they share, and
`context` and `protocol` are what the front end uses.
"""

from cutile.language import (
    arithmetic,
    array,
    atomics,
    casts,
    derivatives,
    factories,
    grid,
    indexing,
    logic,
    mathematics,
    memory,
    multicast,
    pieces,
    printing,
    products,
    randomness,
    reductions,
    shapes,
    sorting,
    static,
    tile,
    views,
)

__all__ = [  # noqa: RUF022
    "tile", "grid", "factories", "casts", "arithmetic", "logic", "mathematics", "shapes", "pieces", "reductions",
    "sorting", "products", "randomness", "array", "memory", "views", "indexing", "atomics", "printing", "static",
    "derivatives", "multicast",
]  # fmt: skip
