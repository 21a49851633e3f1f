"""Reproduces `h100.npz`: what NVIDIA's cuda-tile 1.9.0 computed on an H100 for 32 edge values `a` of each dtype.

Every entry is raw bytes. `input/DTYPE` holds `a`. `OP/DTYPE/RESULT_DTYPE` holds `OP(a[:, None], a[None, :])` for a
binary operation, `OP(a.reshape((8, 4)), axis=1)` for a reduction or scan, and otherwise `OP(a)`.
`OP/DTYPE/refused/CLASS` means that it did not compile.
"""

import collections
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cutile as ct

with np.load(Path(__file__).with_name("h100.npz")) as archive:
    RECORDED = {tuple(key.split("/")): archive[key] for key in archive}
DTYPES = [key[1] for key in RECORDED if key[0] == "input"]

DIVISIONS = {"floordiv", "cdiv", "mod"}
SHIFTS = {"bitwise_lshift", "bitwise_rshift"}
BINARY = {
    *("add", "sub", "mul", "truediv", "pow", "atan2", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("greater", "greater_equal", "less", "less_equal", "equal", "not_equal", *DIVISIONS, *SHIFTS),
}
REASSOCIATED = {"sum", "prod", "cumsum", "cumprod"}
ALONG_AN_AXIS = {"max", "min", "argmax", "argmin", *REASSOCIATED}
TRANSCENDENTAL = {"pow", "atan2", "exp", "exp2", "log", "log2", "rsqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"}


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name.rstrip("_")))


def is_float(name):
    return "float" in name


def inputs_of(name):
    return RECORDED["input", name].view(numpy_dtype(name))


def tile_function(op):
    if op == "via_tfloat32":
        return lambda a: a.astype(ct.tfloat32).astype(ct.float32)
    function = getattr(ct, op.removeprefix("astype_"))
    if op.startswith("astype_"):
        return lambda a: a.astype(function)
    if op in BINARY:
        return lambda a: function(a[:, None], a[None, :])
    if op in ALONG_AN_AXIS:
        return lambda a: function(a.reshape((8, 4)), axis=1)
    return lambda a: function(a)


def kernel_for(cases):
    """Stores the bits of each (operation, result dtype) in a row of its own."""
    rows = tuple(
        (row, tile_function(op), getattr(ct, result), getattr(ct, f"uint{8 * numpy_dtype(result).itemsize}"))
        for row, (op, result) in enumerate(cases)
    )

    @ct.kernel
    def evaluate(values, out):
        a = ct.load(values, 0, 32)
        for row, function, dtype, unsigned in ct.static_iter(rows):
            result = function(a)
            ct.static_assert(result.dtype == dtype)
            bits = result if dtype == ct.bool_ else ct.bitcast(result, unsigned)
            ct.store(out, (row, 0), bits.astype(ct.uint64).reshape((1, -1)))

    return evaluate


def comparable(op, name, result):
    """False where the result is undefined, or where the recording shows a defect that we do not share."""
    a = inputs_of(name)
    if op in DIVISIONS and not is_float(name):
        return (a != 0) & ~((a[:, None] == np.iinfo(a.dtype).min) & (a == -1))
    if op in SHIFTS:
        return np.broadcast_to((a >= 0) & (a < 8 * a.itemsize), (32, 32))
    if op.startswith("astype") and is_float(name) and "int" in result:
        whole = np.trunc(a.astype(np.float64))
        return (whole >= np.iinfo(result).min) & (whole < float(np.iinfo(result).max + 1))
    if op == "abs" and name.startswith("uint"):
        return a <= np.iinfo(name).max // 2
    if op == "astype_bool_" and name.startswith("float8"):
        return a.view(np.uint8) != 0x80
    return np.True_


def agrees(op, name, got, recorded):
    same = got.view(f"u{got.itemsize}") == recorded.view(f"u{got.itemsize}")
    if not is_float(got.dtype.name):
        return same
    info = ml_dtypes.finfo(got.dtype)
    got, recorded = got.astype(np.float64), recorded.astype(np.float64)
    same |= np.isnan(got) & np.isnan(recorded)
    if op in TRANSCENDENTAL:
        ulp = 2.0 ** (np.maximum(np.frexp(recorded)[1] - 1, info.minexp) - info.nmant)
        same |= (np.abs(got - recorded) <= 2 * ulp) & (np.signbit(got) == np.signbit(recorded))
    elif op in REASSOCIATED:
        # Three roundings at most, in each of the two orders.
        magnitudes = np.abs(inputs_of(name).astype(np.float64)).reshape(8, 4)
        combine, relative = getattr(np, op), 3 * float(info.eps)
        bound = (combine(magnitudes * relative, 1) if "sum" in op else combine(magnitudes, 1) * relative).ravel()
        same |= np.isfinite(bound) & (np.abs(got - recorded) <= bound)
    return same


def results_of(run, name):
    """Integer divisions get a kernel of their own: from them, a compiler may conclude that no input is zero."""
    groups = collections.defaultdict(list)
    for op, _, result in (key for key in RECORDED if key[1] == name and len(key) == 3):
        groups[op in DIVISIONS and not is_float(name)].append((op, result))
    for cases in groups.values():
        out = np.zeros((len(cases), 32 * 32), np.uint64)
        run(kernel_for(cases), (1,), inputs_of(name).copy(), out)
        yield from zip(cases, out, strict=True)


@pytest.mark.parametrize("name", DTYPES)
def test_results_match_the_recording(run, name):
    mismatches = []
    for (op, result), bits in results_of(run, name):
        recorded = RECORDED[op, name, result].view(numpy_dtype(result)).ravel()
        got = bits[: recorded.size].astype(f"u{recorded.itemsize}").view(recorded.dtype)
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~agrees(op, name, got, recorded) & comparable(op, name, result).ravel())
        mismatches += [f"{op}, element {i}: {got[i]}, recorded {recorded[i]}" for i in wrong[:3]]
    assert not mismatches, "\n".join(mismatches)


# The recording also has crashes, of `cdiv` on floats, which we compute, as we do powers of integers.
REFUSED = [key[:2] for key in RECORDED if key[2:] == ("refused", "TypeCheckingError")]


@pytest.mark.parametrize("op, name", [(op, name) for op, name in REFUSED if not (op == "pow" and "int" in name)])
def test_refusals_match_the_recording(op, name):
    function = tile_function(op)

    @ct.kernel
    def attempt(values):
        function(ct.load(values, 0, 32))

    with pytest.raises(ct.TileTypeError):
        ct.launch(None, (1,), attempt, (inputs_of(name),))
