"""An op's independent axes: those along which it may be cut into shards, and run on each with no communication.

They are declared as for `einsum`, with a term for each array among the arguments and the results:

    "rows _, _ -> rows _"        a norm of each row, with a weight that every shard needs whole
    "m _, _ n -> m n"            a matrix product
    "... _ -> ... _"             a softmax, after any number of independent axes

A name marks an independent axis, `_` an axis that stays whole, and `...` leading independent axes, which are aligned
from the right. Every result must have every name. `torch.compile` reads `resolve`, so it is plain Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Names = tuple[str | None, ...]
"""The name of each axis of an array, or None for one that stays whole."""


class Axes(NamedTuple):
    arguments: tuple[Names, ...]
    results: tuple[Names, ...]

    @staticmethod
    def parse(text: str) -> Axes:
        sides = text.split("->") if isinstance(text, str) else []
        if len(sides) != 2:
            raise ValueError(f"An op's axes must be a string such as 'rows _, _ -> rows _', got {text!r}")
        arguments, results = (tuple(_term(term, text) for term in side.split(",")) for side in sides)
        named = {name for term in arguments for name in term if name}
        if any({name for name in term if name} != named for term in results):
            raise ValueError(f"Each result must have exactly the independent axes of the arguments, in {text!r}")
        return Axes(arguments, results)

    def resolve(self, op_name: str, shapes: Sequence[Sequence[Any]]) -> Axes:
        """The axes of one call, with `...` spelled out. An axis that is broadcast stays whole."""
        terms = list(self.arguments)
        if len(shapes) > len(terms):  # a traced number is an array with no axes, and needs no term
            for position in [i for i, shape in enumerate(shapes) if len(shape) == 0]:
                terms.insert(position, ())
        if len(shapes) != len(terms):
            raise TypeError(f"Op '{op_name}' declares the axes of {len(self.arguments)} arrays, but got {len(shapes)}")
        counts = [len(shape) - len(term) + 1 for term, shape in zip(terms, shapes, strict=True)]
        arguments = []
        extents: dict[str, Any] = {}
        for term, shape, count in zip(terms, shapes, counts, strict=True):
            names = _spelled_out(term, count)
            if len(names) != len(shape):
                written = " ".join([name or "_" for name in term])
                raise TypeError(f"Op '{op_name}' declares the axes '{written}' for an array of shape {tuple(shape)}")
            arguments.append(names)
            for name, extent in zip(names, shape, strict=True):
                if name is not None and extents.get(name, 1) == 1:
                    extents[name] = extent
        whole = [
            tuple([None if n is None or (e == 1 and extents[n] != 1) else n for n, e in zip(names, shape, strict=True)])
            for names, shape in zip(arguments, shapes, strict=True)
        ]
        most = max([0] + [count for term, count in zip(terms, counts, strict=True) if term[:1] == ("...",)])
        return Axes(tuple(whole), tuple([_spelled_out(term, most) for term in self.results]))


def _term(term: str, text: str) -> Names:
    words = term.split()
    for position, word in enumerate(words):
        if not (word.isidentifier() or (word == "..." and position == 0)) or (word != "_" and words.count(word) > 1):
            raise ValueError(f"An array's axes are different names, '_', or a leading '...'; got {word!r} in {text!r}")
    return tuple(None if word == "_" else word for word in words)


def _spelled_out(term: Names, count: int) -> Names:
    return (*[f"...{axis}" for axis in range(-count, 0)], *term[1:]) if term[:1] == ("...",) else term


def check_results(
    op_name: str, axes: Axes, arguments: Sequence[Sequence[Any]], results: Sequence[Sequence[Any]]
) -> None:
    """Refuses shapes that contradict resolved axes."""
    terms, shapes = (*axes.arguments, *axes.results), (*arguments, *results)
    extents: dict[str, Any] = {}
    fits = len(terms) == len(shapes)
    for names, shape in zip(terms, shapes, strict=False):
        fits = fits and len(names) == len(shape)
        for name, extent in zip(names, shape, strict=False):
            fits = fits and (name is None or extents.setdefault(name, extent) == extent)
    if not fits:
        given, made = ([tuple(shape) for shape in each] for each in (arguments, results))
        raise TypeError(f"Op '{op_name}' made the shapes {made} from {given}, which contradicts its axes")
