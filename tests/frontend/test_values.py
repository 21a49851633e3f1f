"""Tuples, strings, enumerations, dataclasses, and what kernels take from the host."""

import collections
import dataclasses
import enum
import functools
from dataclasses import InitVar, dataclass, field
from typing import ClassVar

import numpy as np
import pytest

import cutile as ct
from tests.frontend.support import compile_call, compiles, like_python, refused


@like_python
def test_tuples(n):
    a, (b, [c, d]) = e = (n, (2, (n + 1, 4)))
    t: tuple = (*e[1][1], a, *()) + (b,)  # noqa: RUF005
    return (
        t[-1] + t[1:][0] * len(t[::2]) + c * d + (t == (3, 4, 2, 2)) + 2 * (t[:2] != (n + 1, n)) + 4 * (n not in t[:2])
    )


@compiles
def test_constants_decide_comparisons_of_tuples(n):
    assert (n, 1) != (n, 2) and (n,) != (n, n) and 3 in (n, 3) and ((1, 2), None) == ((1, 2), None)
    assert n is not None and (n,) and not ()


@refused(ct.TileValueError, r"Too many values to unpack \(expected 2, got 3\)")
def test_unpacking_the_wrong_count(n):
    _, _ = n, n, n


@refused(ct.TileTypeError, "index of a tuple must be a constant.*annotate `n`")
def test_a_run_time_index(n):
    (1, 2)[n]


@refused(ct.TileTypeError, "Index 2 is out of range")
def test_an_index_out_of_range(n):
    (n, n)[2]


@refused(ct.TileTypeError, r"'\*' does not apply to a tuple")
def test_a_run_time_number_of_repeats(n):
    return (1,) * n


@refused(ct.TileValueError, "at most 1000 items")
def test_too_many_repeats(n):
    return (1,) * 10**12


@compiles
def test_tuples_repeat(n):
    assert (1, 2) * 2 == 2 * (1, 2) == (1, 2, 1, 2) and (n,) * -1 == () and len((n,) * ct.arange(4).ndim) == 1


@refused(ct.TileTypeError, "'<' does not apply to a tuple")
def test_tuples_have_no_order(n):
    return (1, n) < (2, n)


@refused(ct.TileTypeError, "use 'is None'")
def test_equality_with_none(n):
    return n == None  # noqa: E711


@refused(ct.TileTypeError, "One side of 'is' must be None")
def test_identity_of_values(n):
    return n is n


@refused(ct.TileTypeError, "values are immutable")
def test_assigning_to_an_element(n):
    t = ct.arange(4)
    t[0] = n


@refused(ct.TileTypeError, "'bitwidth' of the dtype int32 is only available inside ct.static_eval")
def test_attributes_of_a_dtype(n):
    return n.dtype.bitwidth


@refused(ct.TileTypeError, "No key 'b'")
def test_a_missing_key(n):
    (lambda **named: named["b"])(a=n)


def test_f_strings_are_values(capfd):
    @ct.kernel
    def kernel(n):
        label = f"n={n:03d}" if n > 0 else f"n={-n:03d}"
        print(", ".join((f"<{label}>", "100%")) + "!", Point(n, 2))

    ct.launch(None, (1,), kernel, (-7,))
    assert capfd.readouterr().out == "<n=007>, 100%! Point(x=-7, y=2)\n"


# Enumerations


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 4


@compiles
def test_enumerations(n):
    assert Color("red") == Color.RED != Color.BLUE and Color.BLUE.name == "BLUE" and Color.RED.value == "red"
    assert Level(4) > Level.LOW and Level.HIGH + 1 == 5 and Level.HIGH.value == 4 and Color.RED in (Color.RED,)
    assert ct.zeros((Level.HIGH,), ct.int32).shape == (4,) and (n + Level.LOW).dtype == ct.int32


@refused(ct.TileValueError, "3 is not a valid Level")
def test_no_such_member(n):
    Level(3)


@like_python
def test_an_empty_range_is_false(n):
    return n + bool(range(0)) + 10 * bool(range(1))


@refused(ct.TileTypeError, "run-time bounds cannot be a condition")
def test_the_truth_of_a_run_time_range(n):
    bool(range(n))


# Dataclasses


@dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = 5
    ORIGIN: ClassVar = (0, 0)

    @property
    def norm(self):
        return abs(self.x) + abs(self.y)

    def moved(self, by):
        return dataclasses.replace(self, x=self.x + by)

    @classmethod
    def diagonal(cls, n):
        return cls(n, n)

    @staticmethod
    def rank():
        return 2

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __mul__(self, other):
        return NotImplemented

    def __rsub__(self, other):
        return other - self.x

    def __neg__(self):
        return Point(-self.x, -self.y)

    def __call__(self, t):
        return self.x * t + self.y

    def __getitem__(self, i):
        return (self.x, self.y)[i]

    def __len__(self):
        return 2


@dataclass(frozen=True)
class Scale:
    factor: int = field(kw_only=True)

    def __rmul__(self, point):
        return Point(point.x * self.factor, point.y * self.factor)

    def __eq__(self, other):
        return self.factor % 2 == other.factor % 2


UNIT = Point(1, np.int32(1))
move_unit = UNIT.moved


@like_python
def test_members_of_a_dataclass(n):
    p = Point(n).moved(2)
    return p.norm + p(3) + p[1] * len(p) + Point.diagonal(n).y + p.rank() + p.ORIGIN[0] + move_unit(n).x


@like_python
def test_operators_of_a_dataclass(n):
    p = -(Point(n, 1) + UNIT) * Scale(factor=n)
    return (100 - p) + p.y + (Scale(factor=n) != Scale(factor=1))


@like_python
def test_generated_comparisons(n):
    p, q = Point(n // 2, n), Point(2, 4)
    return (p == q) + 2 * (p != q) + 4 * (p < q) + 8 * (p <= q) + 16 * (p > q) + 32 * (p >= q)


@dataclass(frozen=True, eq=False)
class Tagged(Point):
    tag: int = 0

    def __iadd__(self, other):
        return Tagged(self.x + other.x, self.y, self.tag + 1) if other.y else NotImplemented


@like_python
def test_inherited_comparisons_ignore_the_fields_of_a_subclass(n):
    p, q = Tagged(1, 2, n), Tagged(1, 2, 3)
    return (p == q) + 2 * (p != q) + 4 * (p < q) + 8 * (p >= q)


@like_python
def test_augmented_assignment_prefers_the_method_for_it(n):
    p = Tagged(n, 2)
    p += Point(1, 10)
    tag = p.tag
    p += Point(1, 0)
    return p.x + 10 * p.y + 1000 * tag


@like_python
def test_dataclasses_are_selected_and_carried(n):
    p = Point(n) if n % 2 else Point(y=n, x=1)
    for i in range(n):
        p += Point(i, p.x)
    return p.norm


@dataclass(frozen=True, slots=True)
class Cells:
    array: object
    fill: InitVar[int]

    def __post_init__(self, fill):
        self[0] = fill

    def __getitem__(self, i):
        return ct.gather(self.array, i)

    def __setitem__(self, i, value):
        ct.scatter(self.array, i, value)


def test_item_assignment_and_post_init():
    @ct.kernel
    def kernel(out):
        cells = Cells(out, 7)
        cells[1], cells[2] = 1, 2
        cells[2] += cells[0]

    out = np.zeros(3, np.int32)
    ct.launch(None, (1,), kernel, (out,))
    assert out.tolist() == [7, 1, 9]


@dataclass
class Mutable:
    x: int = 0


@dataclass(frozen=True)
class WithFactory:
    x: int = field(default_factory=int)


@dataclass(frozen=True, init=False)
class WithInit:
    def __init__(self):
        pass


class Undecorated(Point):
    pass


@pytest.mark.parametrize(
    ("cls", "need"),
    [(Mutable, "frozen"), (WithFactory, "default_factory"), (WithInit, "generated __init__"), (Undecorated, "its own")],
)
def test_unsuitable_dataclasses(cls, need):
    with pytest.raises(ct.TileTypeError, match=f"dataclass '{cls.__name__}' needs .*{need}"):
        compile_call(lambda n: cls())


@refused(ct.TileTypeError, r"Point\(x, y\): missing")
def test_a_missing_field(n):
    Point()


@refused(ct.TileTypeError, "No such attribute 'nrom' for class 'Point'; did you mean 'norm'")
def test_an_unknown_field(n):
    return Point(n).nrom


# Globals

Pair = collections.namedtuple("Pair", "first second")
CONSTANTS = (np.float16(0.5), Pair(1, None), slice(0, 1), np.dtype("int8"), ct)


@compiles
def test_what_a_global_can_be(n):
    half, (one, nothing), first, dtype, module = CONSTANTS
    assert half.dtype == module.float16 and one == 1 and nothing is None and (1, 2)[first] == (1,) and dtype == ct.int8


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ([1], "use a tuple"),
        (({},), "use a tuple"),
        (np.zeros(1), "pass arrays as arguments"),
        (functools.partial(abs, 1), "use a lambda"),
        (Mutable(), "frozen"),
    ],
)
def test_what_a_global_cannot_be(value, fix):
    with pytest.raises(ct.TileTypeError, match=fix):
        compile_call(lambda n: value)
