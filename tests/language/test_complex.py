"""Complex arrays, scalars and control flow. The conformance suite holds the functions to NumPy's."""

import numpy as np
import pytest

import cutile as ct
from tests import executors
from tests.language.support import check, constant, evaluate, trace

DTYPES = [np.complex64, np.complex128]


def numbers(*shape, dtype=np.complex64):
    """Small whole parts, so that sums and products are exact."""
    return np.random.default_rng(0).integers(-9, 9, (*shape, 2)).astype(float).view(complex)[..., 0].astype(dtype)


@ct.kernel
def multiply(a, b, out):
    index = ct.bid(0), ct.bid(1)
    ct.store(out, index, ct.load(a, index, (4, 8)) * ct.load(b, index, (4, 8)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_ragged_and_strided_arrays(run, dtype):
    a, b, memory = numbers(7, 13, dtype=dtype), numbers(26, 7)[::-2].T, np.zeros((8, 16), dtype)
    run(multiply, (2, 2), a, b, memory[:7, :13])
    assert (memory == np.pad(a * b, ((0, 1), (0, 3)))).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_arrays_move_16_bytes_at_a_time(dtype):
    @ct.kernel
    def square(a, out):
        ct.store(out, ct.bid(0), ct.load(a, ct.bid(0), 1024) ** 2)

    found = square.inspect((np.zeros(4096, dtype), np.zeros(4096, dtype)), arch="sm_90")
    assert str(found).count("16-byte") == 2
    assert ".shared" not in found.ptx


def test_gathers_atomics_slices_and_lists(run):
    @ct.kernel
    def kernel(xs, total, out):
        i, x = ct.arange(8), xs[1]
        ct.atomic_add(total, i % 3, x[i])
        out[i] = ct.gather(x.slice(0, 2, 7), 7 - i, mask=i != 4, padding_value=2 - 1j)
        out[-1] = x.get_raw_memory().load_offset(3)

    x, total, out = numbers(8), np.zeros(3, np.complex64), np.zeros(9, np.complex128)
    run(kernel, (2,), [x * 0, x], total, out)
    assert total.tolist() == [2 * x[k::3].sum() for k in range(3)]
    assert out.tolist() == [2 - 1j] * 3 + [x[6], 2 - 1j, x[4], x[3], x[2], x[3]]


def test_scalars_literals_and_control_flow(run):
    @ct.kernel
    def kernel(x, out, factor, single, fixed: ct.Constant[complex], n):
        total = 0
        for k in range(n):
            total += ct.load(x, k, 2) * (1j if k else fixed)
        ct.store(out, 0, total)
        out[2], out[3], out[4] = factor, single * ct.complex64(1j), 0.1j if factor != single else 0.2 + 0j
        out[5] = complex(n, factor.imag).conjugate()

    x, out = numbers(6, dtype=np.complex128), np.zeros(6, np.complex128)
    run(kernel, (1,), x, out, 0.1 + 0.3j, np.complex64(0.1), 2 - 1j, 3)
    assert out.tolist() == [
        *(x[:2] * (2 - 1j) + (x[2:4] + x[4:]) * 1j),
        0.1 + 0.3j,
        np.float32(0.1) * 1j,
        0.1j,
        3 - 0.3j,
    ]


def test_promotion_shapes_and_custom_scans(run):
    z, x = numbers(4, 4), np.arange(4.0)
    cases = [
        (lambda z, x: z * x, z * x),
        (lambda z, x: x * 1j, x * 1j),
        (lambda z, x: x.astype(ct.float16) + 1j, (x + 1j).astype(np.complex64)),
        (lambda z, x: ct.where(z.real > 0, z, 1).T[::-1, 1:], np.where(z.real > 0, z, 1).T[::-1, 1:]),
        (lambda z, x: z.astype(ct.bool_), z != 0),
        (lambda z, x: ct.scan(z, 1, lambda a, b: b if abs(b) > abs(a) + 0.1 else a, 0)[:, 0], z[:, 0]),
        (lambda z, x: ct.mma(z, z, ct.ones((4, 4), ct.complex64)), z @ z + 1),
    ]
    check(run, (z, x), cases)


def test_constants_fold_as_in_python():
    assert constant(lambda: (1 + 2j) ** 2 / 2j + abs(3 + 4j) + ct.sqrt(-4 + 0j) + (2j).imag) == 9 + 3.5j


def test_torch_tensors_with_a_pending_conjugation():
    torch = pytest.importorskip("torch")
    a, b = torch.from_numpy(numbers(4, 8)), torch.from_numpy(numbers(8, 4)).T
    out = torch.zeros_like(a)
    for views in ((a, b, out), (a.conj(), b, out), (a, b.conj(), out.conj())):
        ct.launch(None, 1, multiply, views)
        assert torch.equal(views[2], views[0] * views[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z, x: z[0] < 1, "'lt' is not defined for the complex dtype"),
        (lambda z, x: ct.max(ct.load(z, 0, 4)), "not defined for the complex dtype"),
        (lambda z, x: ct.sort(ct.load(z, 0, 4)), "not defined for the complex dtype"),
        (lambda z, x: z[0].astype(ct.float32), "drop its imaginary part"),
        (lambda z, x: ct.float32(1j), "drop its imaginary part"),
        (lambda z, x: ct.store(x, 0, z[0]), r"take `\.real`"),
        (lambda z, x: ct.atomic_max(z, 0, 1), "Unsupported array dtype"),
        (lambda z, x: ct.bitcast(z[0], ct.int64), "cannot be reinterpreted"),
        (lambda z, x: 1j // 2, "needs real operands"),
        (lambda z, x: x[1j], "must be an integer"),
    ],
)
def test_what_needs_an_order_or_would_drop_a_part_is_refused(function, message):
    with pytest.raises(ct.TileTypeError, match=message):
        trace(function, numbers(4), np.zeros(4))


@pytest.mark.parametrize("dtype", DTYPES)
def test_inverse_functions_and_tangents_at_infinities_zeros_and_poles(dtype):
    parts = [0.0, -0.0, 1, -1, 2, np.inf, -np.inf, np.nan, np.finfo(dtype).tiny]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    functions = np.tan, np.tanh, np.asin, np.acos, np.atan, np.asinh, np.acosh, np.atanh
    with np.errstate(all="ignore"):
        expected = [function(z) for function in functions]
    results = evaluate(executors.named("interpreter"), (z,), functions, expected)
    for function, got, want in zip(functions, results, expected, strict=True):
        is_defined = ~np.isnan(z) | np.isinf(z)  # C libraries differ over a zero beside a NaN
        is_defined &= np.isfinite(z) | ~np.isnan(want) | np.isinf(want)
        for a, b in ((got.real, want.real), (got.imag, want.imag)):
            np.testing.assert_allclose(a[is_defined], b[is_defined], 2e-6, 1e-30, err_msg=function.__name__)
