"""How the axes of two shapes with the same elements correspond."""

from __future__ import annotations

from collections.abc import Iterator

from cutile.ir.core import Shape


def reshape_groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old axes and of new axes that hold the same elements. Axes of extent 1 are in none.

    From (4, 1, 6, 5) to (4, 3, 10), they are ([0], [0]) and ([2, 3], [1, 2]).
    """
    old_axes, new_axes = (iter([axis for axis, extent in enumerate(shape) if extent > 1]) for shape in (old, new))
    for first in old_axes:
        sources, targets = [first], []
        have, want = old[first], 1
        while have != want:
            if want < have:
                targets.append(next(new_axes))
                want *= new[targets[-1]]
            else:
                sources.append(next(old_axes))
                have *= old[sources[-1]]
        yield sources, targets


def without_unit_axes(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent > 1)
