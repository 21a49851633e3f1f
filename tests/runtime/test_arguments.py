"""Grids, scalars, constants and aggregates, and the errors for bad ones."""

import enum
import pickle
from collections import namedtuple
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import cutile as ct
from tests.runtime.support import add_up, copy, fill, floats, fresh, launch_copy, variants


@ct.kernel
def count_blocks(out):
    ct.atomic_add(out, 0, 1)


@pytest.mark.parametrize(
    ("grid", "blocks"),
    [(3, 3), (np.int64(3), 3), ((), 1), ([2, 3], 6), ((np.uint8(2), 1, np.int32(4)), 8), (0, 0), ((5, 0), 0)],
)
def test_the_spellings_of_a_grid(run, grid, blocks):
    out = np.zeros(1, np.int32)
    run(count_blocks, grid, out)
    assert out[0] == blocks


@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        (2.0, TypeError, "int or a tuple of ints, got 2.0; ct.cdiv"),
        ((1, None), TypeError, "int or a tuple of ints"),
        ((1, 1, 1, 1), ValueError, "at most 3 axes, got 4"),
        ((1, -1), OverflowError, r"Grid\[1\] is negative"),
        (2**24, ValueError, r"Grid\[0\] exceeds 24-bit limit"),
        (2**70, ValueError, r"Grid\[0\] exceeds 24-bit limit"),
        ((1, 1, 65536), ValueError, r"Grid\[2\] is too big: max=65535"),
    ],
)
def test_a_bad_grid(grid, error, message):
    out = np.zeros(1, np.int32)
    with pytest.raises(error, match=message):
        ct.launch(None, grid, count_blocks, (out,))
    assert out[0] == 0


def test_scalars_of_every_width(run):
    @ct.kernel
    def kernel(
        integers, reals, flag, narrow, wide: ct.ScalarInt64, unsigned: ct.ScalarUInt64, single, double: ct.ScalarFloat64
    ):
        ct.static_assert((flag.dtype, narrow.dtype, single.dtype) == (ct.bool_, ct.int32, ct.float32))
        for i, value in enumerate((flag, narrow, wide, unsigned >> 1)):
            ct.store(integers, i, value.astype(ct.int64))
        ct.store(reals, 0, single.astype(ct.float64))
        ct.store(reals, 1, double)

    integers, reals = np.zeros(4, np.int64), np.zeros(2)
    run(kernel, 1, integers, reals, np.True_, np.int64(-5), -(2**40), np.uint64(2**64 - 1), np.float16(0.5), 0.1)
    assert integers.tolist() == [1, -5, -(2**40), 2**63 - 1]
    assert reals.tolist() == [0.5, 0.1]


def test_a_list_of_arguments_and_defaults():
    @ct.kernel
    def kernel(out, value=7, width: ct.Constant[int] = 2):
        ct.store(out, 0, ct.full(width, value, out.dtype))

    out = np.zeros(4, np.int32)
    ct.launch(None, 1, kernel, [out, 3, 4])
    ct.launch(None, 1, kernel, (out,))
    assert out.tolist() == [7, 7, 3, 3]


class Mode(enum.Enum):
    A = 1
    B = 2


def test_constants_differ_by_kind_and_bits():
    @ct.kernel
    def kernel(constant: ct.Constant):
        pass

    distinct = [1, 1.0, True, 0.0, -0.0, float("nan"), 2**63, -(2**63), None, "a", Mode.A, Mode.B, ct.int8, (1, 2), ()]
    for count, constant in enumerate(distinct, start=1):
        ct.launch(None, 1, kernel, (constant,))
        assert variants(kernel) == count
    for constant in [*distinct, np.int16(1), np.float32(1), np.int8, np.dtype("int8")]:
        ct.launch(None, 1, kernel, (constant,))
    assert variants(kernel) == len(distinct)


@dataclass(frozen=True)
class Job:
    arrays: tuple
    scale: float


@ct.kernel
def scale(job):
    ct.store(job.arrays[1], 0, ct.load(job.arrays[0], 0, 8) * job.scale)


def test_tuples_dataclasses_and_lists(run):
    x, scaled, total = floats(8), floats(8), floats(8)
    run(scale, 1, Job((x, scaled), 3.0))
    run(add_up, 1, [x, scaled, floats(16)[::2]], total)
    assert total.tolist() == (6 * x).tolist()


@dataclass
class Mutable:
    value: int


def nested(depth):
    return (nested(depth - 1),) if depth else 1


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (2**31, OverflowError, "does not fit in int32; annotate the parameter with ct.ScalarInt64"),
        (None, TypeError, "annotate the parameter with ct.Constant"),
        ("text", TypeError, "annotate the parameter with ct.Constant"),
        ({}, TypeError, "kernels cannot take a dict"),
        (b"1", TypeError, "kernels cannot take a bytes"),
        (namedtuple("Point", "x")(1), TypeError, "kernels cannot take a Point"),
        (Mutable(1), TypeError, r"@dataclass\(frozen=True\)"),
        ([], TypeError, "empty list"),
        ([1], TypeError, "a list may hold only arrays"),
        ([floats(2), floats(2, 2)], TypeError, "dtype or rank differs"),
        (np.zeros(2, "M8[s]"), TypeError, "kernels cannot take its dtype, datetime64"),
        (np.zeros(2, "U3"), TypeError, "kernels cannot take its dtype"),
        (np.zeros(2, ">f4"), TypeError, "big-endian"),
        (np.ma.masked_array([1.0]), ValueError, "it has a mask"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "not aligned to its elements"),
        (np.zeros(4, "f4,i1")["f0"], ValueError, "stride of 5 bytes is not a whole number of elements"),
        (nested(70), RecursionError, "nest more than 64 deep"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_argument_is_named_and_nothing_is_written(value, error, message):
    target = floats(8)
    with pytest.raises(error, match=f"Argument 'value[^']*' of kernel 'fill': .*{message}"):
        ct.launch(None, 1, fill, (target, value))
    assert target.tolist() == list(range(8))


def test_a_bad_part_of_an_argument_is_named():
    with pytest.raises(TypeError, match=r"Argument 'job\.arrays\[1\]' of kernel 'scale'"):
        ct.launch(None, 1, scale, (Job((floats(8), set()), 1.0),))


@pytest.mark.parametrize(
    ("annotation", "value", "error", "message"),
    [
        (ct.Constant[int], floats(2), TypeError, "a constant must be a number"),
        (ct.Constant[int], 2**64, OverflowError, "does not fit in 64 bits"),
        (ct.ScalarInt64, 1.5, TypeError, "annotated as a scalar of int64, but its type is float"),
        (ct.ScalarUInt64, -1, OverflowError, "does not fit in uint64"),
        (ct.IndexedWithInt64, 1, TypeError, "annotated as an array"),
        (tuple[ct.Constant[int], int], (1,), TypeError, "it has 1 items, but its annotation has 2"),
        (Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(1,))], floats(2), ValueError, "but it has 1 axes"),
    ],
)
def test_a_value_that_contradicts_its_annotation(annotation, value, error, message):
    @ct.kernel
    def kernel(x: annotation):
        pass

    with pytest.raises(error, match=f"Argument 'x' of kernel 'kernel': .*{message}"):
        ct.launch(None, 1, kernel, (value,))


def test_misuses_of_launch():
    x = floats(8)
    with pytest.raises(TypeError, match=r"takes 2 arguments \(source, target\), but 1 were given"):
        ct.launch(None, 1, copy, (x,))
    with pytest.raises(TypeError, match="but 3 were given"):
        ct.launch(None, 1, copy, (x, x, x))
    with pytest.raises(TypeError, match=r"must be a tuple or a list, got ndarray; write \(x,\)"):
        ct.launch(None, 1, count_blocks, x)
    with pytest.raises(TypeError, match=r"decorated with @ct\.kernel"):
        ct.launch(None, 1, copy.definition.function, (x, x))
    with pytest.raises(TypeError, match=r"use ct\.launch"):
        copy(x, x)
    with pytest.raises(TypeError, match="must be a bool"):
        ct.launch(None, 1, copy, (x, x), programmatic_dependent_launch=1)
    with pytest.raises(ct.TileSyntaxError, match=r"\*args"):
        ct.launch(None, 1, ct.kernel(lambda *args: None), (1, 2))


@pytest.mark.parametrize(
    ("stream", "error"), [("0", TypeError), (True, TypeError), (1.0, TypeError), (-1, ValueError), (7, ValueError)]
)
def test_a_bad_stream(stream, error):
    with pytest.raises(error, match="stream"):
        launch_copy(floats(8), floats(8), stream)


def test_a_failed_compilation_is_not_remembered():
    kernel, out = fresh(copy), floats(8)
    for _ in range(2):
        with pytest.raises(ct.TileTypeError):
            launch_copy(floats(8, 8), out, kernel=kernel)
    assert variants(kernel) == 0


def test_kernels_pickle():
    assert pickle.loads(pickle.dumps(copy)) is copy
    hinted = pickle.loads(pickle.dumps(copy.replace_hints(occupancy=2)))
    assert (hinted.definition.function, hinted.options.occupancy) == (copy.definition.function, 2)
