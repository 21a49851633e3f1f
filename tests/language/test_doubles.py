"""Python's floats keep all their bits where they meet float64, and are float32 everywhere else."""

import dataclasses
import io
import math

import numpy as np
import pytest

import cutile as ct
from cutile.compilation import CallingConvention, KernelSignature, ScalarConstraint, export_kernel
from tests.language.support import check


@dataclasses.dataclass(frozen=True)
class Settings:
    step: float


def by_returns(n):
    for k in range(n):
        if k == 2:
            return 0.3
    return 0.7


def by_loop(step, n):
    total = 0.1
    for k in range(n):
        total = total / 3 if k else total - step
    return total


def test_a_double_keeps_its_bits_where_it_meets_float64(run):
    doubles = (
        lambda a, settings, n: a,
        lambda a, settings, n: -settings.step / a,
        lambda a, settings, n: 0.1 if n else 0.2,
        lambda a, settings, n: (0.1, a)[0] if n > 9 else max(a * 1e299, 0.1),
        lambda a, settings, n: n * 0.1,
        lambda a, settings, n: by_returns(n),
        lambda a, settings, n: by_loop(a, n),
        lambda a, settings, n: a or 0.3,
    )

    @ct.kernel
    def kernel(x, out, a, settings, n):
        one = ct.load(x, 0, 2)
        for row, double in enumerate(doubles):
            ct.store(out, (row, 0), (one * double(a, settings, n))[None])
        chosen = ct.where(ct.arange(2) == 0, 0.1, a)[None]
        ct.store(out, (8, 0), chosen)
        out[9, 0], out[9, 1] = ct.sqrt(a), ct.full((), a, ct.float64)

    arguments, out = (np.float64(0.1), Settings(1e-60), 3), np.zeros((10, 2))
    run(kernel, (1,), np.ones(2), out, *arguments)
    expected = [[double(*arguments)] * 2 for double in doubles]
    assert out.tolist() == [*expected, [0.1, 0.1], [math.sqrt(0.1), 0.1]]


def test_a_double_outlasts_or_and_a_float32_copy(run):
    def beside_its_copy(x):
        tenth = np.asarray(0.1)
        return x * tenth.astype(np.float32) - x * tenth

    @ct.kernel
    def kernel(out, a, n):
        out[0], out[1], out[2], out[3] = a or 1, n - 3 or 0.1, n and 0.1, beside_its_copy(out[3])

    out = np.ones(4)
    run(kernel, (1,), out, 0.1, 3)
    assert out.tolist() == [0.1, 0.1, 0.1, float(np.float32(0.1)) - 0.1]


def test_a_named_float32_or_a_float32_tile_ends_that(run):
    @ct.kernel
    def kernel(x, out, a, single):
        narrow = (ct.float32(a), a.astype(ct.float32), ct.full((), a, ct.float32), x[0] * a, ct.float32(1) * a, single)
        for i, value in enumerate((*narrow, ct.float32(0.1) if a else 0.2, a)):
            out[i] = value
        out[8] = a.dtype == ct.float32

    out = np.zeros(9)
    run(kernel, (1,), np.ones(1, np.float32), out, 0.1, np.float32(0.1))
    assert out.tolist() == [float(np.float32(0.1))] * 7 + [0.1, 1]


@ct.kernel
def scale(x, factor):
    ct.store(x, 0, ct.load(x, 0, 4) * (factor * factor / 3))


def test_a_kernel_without_float64_computes_in_float32_alone(run):
    x = np.ones(4, np.float32)
    run(scale, (1,), x, 0.7)
    assert x[0] == np.float32(0.7) * np.float32(0.7) / np.float32(3)
    assert "f64" not in scale.inspect((x, 0.7), arch="sm_90").ptx


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_exported_kernel_still_takes_a_float32(dtype):
    signature = KernelSignature.from_kernel_args(scale, (np.ones(4, dtype), 0.7), CallingConvention.cutile_python_v1())
    assert signature.parameters[1] == ScalarConstraint(ct.float32)
    assert "%factor: float32" in scale.inspect(signature, arch="sm_90").ir
    export_kernel(scale, [signature], io.BytesIO(), output_format="tileir_bytecode")


def test_numpys_arrays_of_plain_floats_keep_their_doubles(run):
    tables = (
        lambda a: np.array([0.1, 0.2, a, 1e-60]),
        lambda a: np.array([[0.1, 0.2, 0.3, 0.7], [a, 0.6, 0.9, 1.1]])[1, ::-1],
        lambda a: np.arange(0, 0.35, 0.1),
        lambda a: np.linspace(a, 0.7, 4),
        lambda a: np.ones(4) / 3 + np.zeros(4) + np.eye(4)[1] * a,
        lambda a: np.fft.fftfreq(4, 0.3) + np.fft.rfftfreq(6, a),
        lambda a: np.array([0.1, 0.2, 0.3, a], dtype=np.float32),
        lambda a: np.ones(4, np.float32) * a,
    )

    @ct.kernel
    def kernel(out, a):
        for row, table in enumerate(tables):
            ct.store(out, (row, 0), table(a)[None])

    out = np.zeros((len(tables), 4))
    run(kernel, (1,), out, 0.1)
    np.testing.assert_allclose(out, [table(0.1) for table in tables], rtol=1e-15)


def hann(x):
    return x * (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(len(x)) / (len(x) - 1)))


def blurred(x):
    weights = np.exp(-(np.linspace(-2, 2, len(x)) ** 2))
    return np.fft.ifft(np.fft.fft(x) * np.fft.fft(weights / weights.sum())).real


def transformed(x):
    n = np.arange(len(x))
    return np.exp(-2j * np.pi * n[:, None] * n / len(x)) @ x


def test_what_numpy_computes_from_integers_and_plain_floats_is_double(run):
    x = np.random.default_rng(0).standard_normal(6)
    functions = (
        hann,
        blurred,
        transformed,
        lambda x: x * np.mean(x > 0.2) * np.cumsum(np.full(6, 0.1)) * np.log10(1j + np.arange(6)),
        lambda x: x * ((x > 0.2) * np.linspace(0, 1, 6)) + np.exp((x * 9).astype(int) / 7),
        lambda x: np.linalg.cholesky(np.eye(2) @ np.array([[1, 0.3], [0.3, 1]])) @ x[:2],
        lambda x: x * np.pad(np.zeros_like(np.ones(4)) + 0.1, 1, constant_values=0.7),
        lambda x: x * np.diff(np.arange(6) * 0.3, prepend=0.1) * np.unwrap(np.arange(6) * 6.1),
        lambda x: x * np.cumulative_sum(np.arange(5) * 0.3, include_initial=True),
        lambda x: x * np.maximum.accumulate(np.arange(6) * 0.3) * (np.linalg.norm(np.ones(3), 0) / 7),
        lambda x: x * (np.arange(6, dtype=np.float32) / 3) * (np.arange(6).astype(np.float32) / 7),
    )
    check(run, (x,), [(function, function(x)) for function in functions], rtol=1e-13)


def test_an_index_agrees_with_the_fraction_that_is_left(run):
    def resampled(x):
        places = np.arange(0, 40.0) * 0.7 * 3 / 7  # some are just below a whole number as doubles, and not as singles
        return x[places.astype(int)] + places % 1 + (places < 3)

    x = np.arange(12.0) * 10
    check(run, (x,), [(resampled, resampled(x))], rtol=1e-13)
