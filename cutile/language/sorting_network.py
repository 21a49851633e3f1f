"""A bitonic sorting network over integer keys, and perhaps a second column that breaks their ties.

Sorting runs of 2, 4, ... n elements takes log(n) levels of up to log(n) exchanges each. The later levels are one loop,
whose body skips the exchanges that are too far for its level, so the code grows with log(n) and not with its square.

Every exchange sorts upwards. The runs that should fall have their keys inverted meanwhile.
"""

from __future__ import annotations

from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Fn, TileType, Value, ops, with_extent

_UNROLLED_LEVELS = 3  # which have few exchanges
_MIN_LOOP_TRIPS = 3

_Columns = tuple[Value, ...]


class SortingNetwork:
    def __init__(self, builder: Builder, axis: int) -> None:
        """The extent of `axis` must be a power of two."""
        self._builder, self._axis = builder, axis

    def smallest(self, columns: _Columns, count: int) -> _Columns:
        """The first `count` elements in ascending order. `count` is a power of two."""
        levels = count.bit_length() - 1
        columns = self._sort_runs(self._inverted(columns, self._places(columns), 1), levels)
        # Runs now rise and fall in turn, so the lesser of each facing pair make one bitonic run of the smallest.
        while (extent := columns[0].shape[self._axis]) > count:
            columns = self._exchange(self._inverted(columns, self._places(columns), count), count)
            lower = (self._builder.slice(self._paired(column, count), self._axis + 1, 0, 1) for column in columns)
            halved = with_extent(columns[0].shape, self._axis, extent // 2)
            columns = tuple(self._builder.reshape(column, halved) for column in lower)
            columns = self._merge(self._inverted(columns, self._places(columns), count), levels)
        return columns

    def _sort_runs(self, columns: _Columns, levels: int) -> _Columns:
        """Takes and gives columns in which every other sorted run is inverted."""
        build, places = self._builder, self._places(columns)
        changes = build.apply(Fn.XOR, places, build.apply(Fn.SHR, places, 1))  # from one level's inversion to the next
        unrolled = levels if levels < _UNROLLED_LEVELS + _MIN_LOOP_TRIPS else _UNROLLED_LEVELS
        for level in range(unrolled):
            columns = self._merge(self._inverted(columns, changes, 1 << level), level + 1)
        if unrolled == levels:
            return columns
        types = [column.type for column in columns]
        counter, *carried = map(Value, (TileType(int32), *types))
        with build.inside(Block((counter, *carried))) as body:
            bit = build.broadcast(build.apply(Fn.SHL, 1, counter), places.shape)
            merged = self._inverted(tuple(carried), changes, bit)
            for level in reversed(range(unrolled + 1, levels)):
                with build.inside(Block()) as exchange:
                    exchange.yields = self._exchange(merged, 1 << level)
                merged = build.add(ops.If(build.apply(Fn.GE, counter, level), exchange, Block(yields=merged)), *types)
            body.yields = self._merge(merged, unrolled + 1)
        start, stop, step = (build.constant(number, int32) for number in (unrolled, levels, 1))
        return build.add(ops.For(start, stop, step, columns, body), *types)

    def _merge(self, columns: _Columns, levels: int) -> _Columns:
        """Sorts each bitonic run of 2 ** `levels` elements."""
        for level in reversed(range(levels)):
            columns = self._exchange(columns, 1 << level)
        return columns

    def _exchange(self, own: _Columns, distance: int) -> _Columns:
        build, other = self._builder, [self._partner(column, distance) for column in own]
        is_second = self._has_bit(self._places(own), distance)
        if len(own) == 1:
            return (build.apply(Fn.SELECT, is_second, *(build.apply(fn, *own, *other) for fn in (Fn.MAX, Fn.MIN))),)
        by_key, by_index = (build.apply(Fn.GT, *pair) for pair in zip(own, other, strict=True))
        is_above = build.apply(Fn.SELECT, build.apply(Fn.EQ, own[0], other[0]), by_index, by_key)
        swaps = build.apply(Fn.XOR, is_above, is_second)
        return tuple(build.apply(Fn.SELECT, swaps, *pair) for pair in zip(other, own, strict=True))

    def _partner(self, column: Value, distance: int) -> Value:
        """An XOR reduction of the pair is one shuffle at most on a GPU, and leaves every element in its thread."""
        build, paired = self._builder, self._paired(column, distance)
        both = build.broadcast(build.reduce(Fn.XOR, paired, self._axis + 1, 0), paired.shape)
        return build.apply(Fn.XOR, column, build.reshape(both, column.shape))

    def _paired(self, column: Value, distance: int) -> Value:
        pairs = column.shape[self._axis] // (2 * distance)
        return self._builder.reshape(column, with_extent(column.shape, self._axis, pairs, 2, distance))

    def _inverted(self, columns: _Columns, numbers: Value, bit: Value | int) -> _Columns:
        """Reverses the order of the elements whose number has this bit."""
        build, inverts = self._builder, self._has_bit(numbers, bit)
        return tuple(build.apply(Fn.SELECT, inverts, build.apply(Fn.NOT, column), column) for column in columns)

    def _has_bit(self, numbers: Value, bit: Value | int) -> Value:
        return self._builder.apply(Fn.NE, self._builder.apply(Fn.AND, numbers, bit), 0)

    def _places(self, columns: _Columns) -> Value:
        return self._builder.iota(columns[0].shape, self._axis)
