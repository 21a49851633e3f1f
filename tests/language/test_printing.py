import dataclasses

import numpy as np

import cutile as ct
from tests.language.support import printed, trace


@dataclasses.dataclass(frozen=True)
class Point:
    x: object
    label: str


@dataclasses.dataclass(frozen=True)
class Metres:
    length: object

    def __str__(self):
        return f"{self.length} m"


def test_printing(run, capfd):
    @ct.kernel
    def kernel(x):
        big = ct.load(x, 0, ())
        t = ct.arange(2)
        print(1.5, True, None, ct.int8(3), ct.float16, "100%", t > 0, t.astype(ct.bfloat16), sep="|")
        print(f"{1.5} {True} {big:d} {big:x} {big.astype(ct.uint64) << 23:d}")
        print(f"{t:<3}{t:^3}{t:+03d} {t * 0.5:.1e} {0.1:.12f}")
        print((t,), Point(t[1], "p"), Metres(t[1]), (Metres(2),), end="!\n")
        ct.printf("%5.1f|%-3lld|%#x|%%\n", t[1] * 0.5, t[1], 255)

    run(kernel, (1,), np.int64([1 << 40]))
    assert printed(capfd).splitlines() == [
        "1.5|True|None|3|float16|100%|[0, 1]|[0.000000, 1.000000]",
        "1.500000 1 1099511627776 10000000000 9223372036854775808",
        "[0  , 1  ][  0,   1][+00, +01] [0.0e+00, 5.0e-01] 0.100000000000",
        "([0, 1],) Point(x=1, label='p') 1 m (Metres(length=2),)!",
        "  0.5|1  |0xff|%",
    ]


def test_names_and_strings_stay_text(run, capfd):
    @ct.kernel
    def größe(this, template):
        int_ = threadIdx = 变量 = ct.load(this, 0, ()) + template  # */ ??/ \
        NULL = __syncthreads = int_ + threadIdx + 变量
        ct.assert_(NULL > 0, 'not "x" %s %n\n\\')
        ct.printf('"a\\ %% ??/ */ \n é %d\n', NULL)
        print('100% "q" \\n {x} %d %s 变', __syncthreads)

    run(größe, 1, np.int32([1]), 2)
    assert printed(capfd).splitlines() == ['"a\\ % ??/ */ ', " é 9", '100% "q" \\n {x} %d %s 变 9']


@dataclasses.dataclass(frozen=True)
class Distance:
    length: int

    def __format__(self, spec):
        return f"{self.length} {spec or 'm'}"


@dataclasses.dataclass(frozen=True, repr=False)
class Opaque:
    hidden: int


@dataclasses.dataclass(frozen=True, repr=False)
class Marked(Distance):
    mark: int


def test_format_methods_missing_reprs_and_quotes_are_as_in_python(capfd):
    def show():
        n = ct.bid(0)
        print(f"{Distance(n)} {Distance(3):ft}", Opaque(3), Marked(n, 2))
        print(f"{n=} {'a'!r} {'b'!s}")
        print((f"block {n}'s", f"\"{n}'\n", f"{n}\\"))

    trace(show)
    assert printed(capfd).splitlines() == [
        "0 m 3 ft <Opaque object> Marked(length=0)",
        "n=0 'a' b",
        repr(("block 0's", "\"0'\n", "0\\")),
    ]
