"""Every scalar expression, on awkward values, against the CPU back end."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.backends.cuda import nvrtc, prelude
from cutile.backends.cuda.printer import scalars
from cutile.backends.interpreter import casts
from cutile.backends.interpreter.elementwise import function_for
from cutile.backends.interpreter.tiles import storage_of
from cutile.base import dtypes, floats
from cutile.ir import ops
from cutile.ir.functions import Fn
from tests.backends.cuda.scalar_cases import APPROX, DTYPES, FULL, cast_ops, elementwise_ops
from tests.raw_cuda import RawKernel

VALUE_COUNT = 48
THREADS = VALUE_COUNT**2

# The bounds of the CUDA programming guide, in ulps, plus one for the reference's own rounding.
ULPS = {
    **dict.fromkeys([Fn.EXP, Fn.EXP2, Fn.EXPM1, Fn.LOG, Fn.LOG2, Fn.LOG1P, Fn.RSQRT], 3),
    **dict.fromkeys([Fn.SIN, Fn.COS, Fn.TANH, Fn.COSH, Fn.ERF], 3),
    **dict.fromkeys([Fn.POW, Fn.ATAN2, Fn.TAN, Fn.SINH, Fn.POWI], 5),
    **dict.fromkeys([Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.LOG10, Fn.SINPI, Fn.COSPI], 4),
    **dict.fromkeys([Fn.ASINH, Fn.ACOSH, Fn.ATANH, Fn.HYPOT, Fn.CBRT], 5),
    **dict.fromkeys([Fn.ERFC, Fn.ERFINV, Fn.LGAMMA, Fn.I0, Fn.I1, Fn.J0, Fn.J1], 10),
}
APPROXIMATE_ULPS = {Fn.DIV: 3, Fn.SQRT: 3, Fn.EXP: 128, Fn.TANH: 2**14}

# Ties of each format, and numbers that lose their distance from a tie if they are rounded twice.
FLOATS = [
    *(0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 0.1, -0.3, 0.25, 0.5, 0.75, 1.5, -2.5, 3.0, 5.0, -7.0, 17.0),
    *(1 + 2**-8, 1 + 2**-8 + 2**-40, -(1 + 2**-11), 1 + 2**-11 + 2**-40, 1 + 2**-24, 1.0625 + 2**-40, 1.125, 1 + 2**-7),
    *(100.7, 464.0, -500.0, 61440.0, 65520.0, 1.2e5, 3e9, -1e20, 3.4e38, 1e300),
    *(2**-10, -3 * 2**-10, 2**-17, 2**-25, -5 * 2**-25, 2**-126, -(2**-127), 1.25 * 2**-127, 2**-133, 2**-149, 5e-324),
]
INTEGERS = [0, 1, -1, 2, 3, -3, 5, 7, -7, 8, 13, 31, 63, 64, -64, 100, 257, 2049, 65519]


def values_of(dtype):
    if dtype.is_float and dtype.bitwidth <= 8:
        return np.resize(np.arange(1 << dtype.bitwidth, dtype=np.uint8), THREADS)
    if dtype.is_float:
        bits = [floats.to_bits(value, dtype) for value in FLOATS]
    elif dtype is dtypes.bool_:
        bits = [0, 1, 1, 0, 0]
    else:
        top = 1 << dtype.bitwidth - 1
        near_ties = [top // 2 + (top >> shift) + 1 for shift in (9, 12, 25)]
        bits = [value % (2 * top) for value in (*INTEGERS, top, top - 1, top + 1, *near_ties, -near_ties[0])]
    return np.resize(np.array(bits, f"u{dtype.size_bytes}"), VALUE_COUNT).view(storage_of(dtype))


def operands_of(op):
    """Every pair of values, where the language defines the result."""
    thread = np.arange(THREADS)
    picks = [thread, thread // VALUE_COUNT, thread * 7 + thread // VALUE_COUNT]
    operands = []
    for value, pick in zip(op.operands(), picks, strict=False):
        constant = ops.constant_of(value)
        values = values_of(value.dtype) if constant is None else np.array([constant], storage_of(value.dtype))
        operands.append(values[pick % len(values)])
    source, fn = op.operands()[0].dtype, getattr(op, "fn", None)
    if fn in (Fn.SHL, Fn.SHR):
        operands[1] &= source.bitwidth - 1
    elif fn is Fn.POWI:
        operands[1] = operands[1] % 7 - 3
    return operands


def is_defined(op, operands, expected):
    source, fn = op.operands()[0].dtype, getattr(op, "fn", None)
    if source.is_integer and fn in (Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD):
        overflows = (operands[0] == dtypes.integer_range(source).start) & (operands[1] == -1)
        return (operands[1] != 0) & ~overflows
    if source.is_float and op.result.dtype.is_integer:
        value, limits = as_doubles(operands[0], source), dtypes.integer_range(op.result.dtype)
        return (value >= limits.start) & (value < limits.stop)
    if fn is Fn.DIV and op.rounding is APPROX:  # PTX gives no bound outside this range
        return (np.abs(operands[1]) >= 2.0**-126) & (np.abs(operands[1]) <= 2.0**126)
    if fn is Fn.POWI:  # a negative power is the reciprocal of a positive one, which may overflow first
        magnitude = np.abs(as_doubles(operands[0], source))
        return ~np.isfinite(magnitude) | (magnitude == 0) | ((magnitude > 1e-12) & (magnitude < 1e12))
    if fn in (Fn.J0, Fn.J1):  # further out, the bound is on the absolute error
        return ~(np.abs(as_doubles(operands[0], source)) > 8)
    if fn is Fn.LGAMMA:  # nor is there one near its negative zeros
        return ~(np.abs(as_doubles(operands[0], source) + 6.6) < 4.4)
    return np.ones(expected.shape, bool)


def as_doubles(array, dtype):
    return array if dtype is dtypes.float64 else casts.cast(array, dtype, dtypes.float64)


def expression_of(op, operands):
    if isinstance(op, ops.Cast):
        return scalars.cast(op.source.dtype, op.result.dtype, op.rounding, *operands)
    return scalars.elementwise(op, operands)


def reference(op, operands):
    if isinstance(op, ops.Cast):
        return casts.cast(*operands, op.source.dtype, op.result.dtype, op.rounding)
    if op.fn is Fn.SELECT:
        return np.where(*operands)
    return function_for(op.fn, op.inputs[0].dtype, op.rounding, op.flush_to_zero)(*operands)


def agrees(op, actual, expected):
    dtype, fn = op.result.dtype, getattr(op, "fn", None)
    if not dtype.is_float:
        return actual == expected
    ulps = APPROXIMATE_ULPS[fn] if op.rounding in (FULL, APPROX) else ULPS.get(fn, 0)
    actual_bits, expected_bits = (array.view(f"i{dtype.size_bytes}").astype(object) for array in (actual, expected))
    close = np.abs(actual_bits - expected_bits) <= (ulps if dtype.bitwidth > 16 else min(ulps, 1))
    return close.astype(bool) | (np.isnan(as_doubles(actual, dtype)) & np.isnan(as_doubles(expected, dtype)))


HARNESS = """
template <class T> DEVICE T get(u64 words, i32 row) {
  u64 word;
  asm("ld.global.b64 %0, [%1];" : "=l"(word) : "l"(words + 8 * (row * ROW + blockIdx.x * 32 + threadIdx.x)));
  T value;
  set_bits(value, word);
  return value;
}
template <class T> DEVICE void put(u64 words, i32 row, T value) {
  const u64 address = words + 8 * (row * ROW + blockIdx.x * 32 + threadIdx.x);
  asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(u64(to_bits(value))));
}
"""


def kernel_of(statements):
    body = "\n".join(statements)
    return f'#define ROW {THREADS}\n{HARNESS}extern "C" __global__ void kernel(u64 in, u64 out) {{\n{body}\n}}'


def statement_of(op, number):
    types = [scalars.c_type(value.dtype) for value in op.operands()]
    loads = " ".join(f"const {t} x{i} = get<{t}>(in, {3 * number + i});" for i, t in enumerate(types))
    expression = expression_of(op, [f"x{i}" for i in range(len(types))])
    return f"{{ {loads} put<{scalars.c_type(op.result.dtype)}>(out, {number}, {expression}); }}"


def to_words(array):
    return array.view(f"u{array.itemsize}").astype(np.uint64)


def from_words(words, dtype):
    return words.astype(f"u{dtype.size_bytes}").view(storage_of(dtype))


def check(run, cases):
    inputs, outputs = np.zeros((len(cases), 3, THREADS), np.uint64), np.zeros((len(cases), THREADS), np.uint64)
    for row, op in zip(inputs, cases, strict=True):
        row[: len(op.operands())] = [to_words(operand) for operand in operands_of(op)]
    run(RawKernel(kernel_of(map(statement_of, cases, range(len(cases))))), (THREADS // 32,), inputs, outputs)
    wrong = []
    for op, words in zip(cases, outputs, strict=True):
        with np.errstate(all="ignore"):
            operands, actual = operands_of(op), from_words(words, op.result.dtype)
            expected = np.asarray(reference(op, operands), actual.dtype)
            for i in np.flatnonzero(is_defined(op, operands, expected) & ~agrees(op, actual, expected))[:3]:
                shown = expression_of(op, [repr(operand[i]) for operand in operands])
                wrong.append(f"{shown} as {op.result.dtype} is {actual[i]!r}, not {expected[i]!r}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_functions_and_casts(run_cuda, dtype):
    check(run_cuda, [*elementwise_ops(dtype), *cast_ops(dtype)])


def cases_that_use(marker):
    """One op for each set of prelude functions whose definitions contain `marker`."""
    chosen = {}
    for op in (op for dtype in DTYPES for op in (*elementwise_ops(dtype), *cast_ops(dtype))):
        expression = expression_of(op, ["a", "b", "c"][: len(op.operands())])
        used = prelude.definitions_used_by(expression)
        if marker in used and (
            op.operands()[0].dtype is dtypes.float32 or "_to_" not in expression or isinstance(op, ops.Cast)
        ):
            chosen.setdefault(frozenset(re.findall(r"\w+_\w+", expression)), op)
    return list(chosen.values())


@pytest.mark.also_emulate("sm75", "sm80")
def test_fallbacks_for_older_gpus(run_cuda):
    check(run_cuda, cases_that_use("__CUDA_ARCH__"))


@pytest.mark.parametrize("gpu_name", ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"])
def test_inline_ptx_compiles_without_warnings(gpu_name):
    cases = cases_that_use("asm(")
    code = kernel_of(map(statement_of, cases, range(len(cases))))
    assert "warning" not in nvrtc.compile_source(prelude.definitions_used_by(code) + code, gpu_name).log


@pytest.mark.also_emulate("sm75")
def test_paired_casts_keep_their_order(run_cuda):
    targets = [dtype for dtype in DTYPES if scalars.cast_pair(dtypes.float32, dtype, None, "a", "b", (7, 5))]
    statements = [
        f"put(out, {i}, {scalars.cast_pair(dtypes.float32, dtype, None, '1.5f', '-3.0f', (7, 5))});"
        for i, dtype in enumerate(targets)
    ]
    outputs = np.zeros((len(targets), THREADS), np.uint64)
    run_cuda(RawKernel(kernel_of(statements)), (1,), outputs, outputs)
    assert len(targets) == 4
    assert outputs[:, 0].tolist() == [floats.to_bits(1.5, x) | floats.to_bits(-3.0, x) << x.bitwidth for x in targets]


@ct.kernel
def widen(every_byte, outputs, dtype: ct.Constant[ct.DType]):
    narrow = ct.unpack_from_bytes(ct.load(every_byte, 0, 1024), dtype)
    for out in ct.static_iter(outputs):
        ct.store(out, 0, narrow.astype(out.dtype))


@pytest.mark.also_emulate("sm75", "sm80")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn", "int8", "uint8"])
def test_every_narrow_number_is_widened_beside_its_neighbour(run_cuda, name):
    data = np.random.default_rng(0).permutation(np.arange(1024).astype(np.uint8))
    elements = np.stack([data & 15, data >> 4], 1).ravel() if name.startswith("float4") else data
    expected = elements.view(getattr(ml_dtypes, name, name)).astype(np.float32)
    outputs = tuple(np.zeros(len(expected), dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.float32))
    run_cuda(widen, (1,), data, outputs, getattr(ct, name))
    for out in outputs:
        np.testing.assert_array_equal(out.astype(np.float32), expected)
        assert (np.signbit(out) == np.signbit(expected))[expected == 0].all()


def test_literals_have_their_type_and_bits(run_cuda):
    cases = []
    for dtype in DTYPES:
        if dtype.is_float:
            numbers = [floats.round_to(value, dtype) for value in FLOATS]
            cases += [(dtype, number, floats.to_bits(number, dtype)) for number in numbers]
        else:
            limits = dtypes.integer_range(dtype)
            cases += [(dtype, number, number % (1 << dtype.bitwidth)) for number in (limits[0], limits[1], limits[-1])]
    statements = [
        f"{{ auto x = {scalars.literal(number, dtype)}; {scalars.c_type(dtype)}* typed = &x; put(out, {i}, *typed); }}"
        for i, (dtype, number, _) in enumerate(cases)
    ]
    outputs = np.zeros((len(cases), THREADS), np.uint64)
    run_cuda(RawKernel(kernel_of(statements)), (1,), outputs, outputs)
    actual = [int(word) % (1 << 8 * dtype.size_bytes) for word, (dtype, *_) in zip(outputs[:, 0], cases, strict=True)]
    assert actual == [bits for *_, bits in cases]
