"""What the expansion builds must compute what the ops that it replaces do. The CPU back end runs both."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import cutile as ct
from cutile.backends import interpreter
from cutile.backends.tileir import BytecodeVersion
from cutile.backends.tileir.expansion import expand
from cutile.ir import ops
from tests.backends.tileir.sample import store_all, text_of
from tests.signatures import array


@pytest.fixture
def both(monkeypatch):
    """`both(kernel, make_arguments)` gives the last argument after a plain launch, and after an expanded one."""
    compile_kernel = interpreter.compile_kernel

    def compile_expanded(kernel):
        expand(kernel, BytecodeVersion.V_13_1)
        launch.expanded_ops = {type(op) for op in kernel.body.walk()}
        return compile_kernel(kernel)

    def launch(kernel, make_arguments):
        for compiler in (compile_kernel, compile_expanded):
            monkeypatch.setattr(interpreter, "compile_kernel", compiler)
            arguments = make_arguments()
            ct.launch(None, (1,), kernel.replace_hints(backend="interpreter"), arguments)
            yield arguments[-1]

    return launch


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(("function", "ulps"), [(ct.round, 0), (ct.expm1, 3), (ct.log1p, 3), (ct.erf, 2)])
def test_functions(both, function, ulps, dtype):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, function(ct.load(x, 0, 8192)))

    limits = ml_dtypes.finfo(dtype)
    edges = [0, 0.5, 1, 1.5, 2.5, 88.7, 709.7, 2.0**limits.nmant + 1, float(limits.max), np.inf, np.nan]
    sizes = np.concatenate([edges, np.linspace(0, 7, 2048), np.geomspace(float(limits.smallest_subnormal), 1e3, 2037)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected, got = (out.astype(np.float64) for out in both(kernel, lambda: (x, np.zeros_like(x))))
    subnormal_ulp = float(limits.smallest_subnormal)
    np.testing.assert_allclose(got, expected, rtol=ulps * float(limits.eps), atol=ulps * subnormal_ulp)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_small_functions_and_take(both, dtype):
    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, (0, 0), (4, 8))
        picks = (ct.arange(32) * 5 - 40).reshape((4, 8))
        taken = tuple(ct.take_along_axis(tile, picks, axis) for axis in ct.static_iter((0, 1)))
        store_all(out, ~tile, abs(tile), ~(tile > 9), (picks * 0.25) ** (picks % 4), *taken)

    x = (np.arange(32).reshape(4, 8) * 7).astype(dtype)
    np.testing.assert_array_equal(*both(kernel, lambda: (x, np.zeros(192))))
    assert ops.Take not in both.expanded_ops


def test_the_sign_of_a_power_whose_exponent_float32_cannot_hold(both):
    @ct.kernel
    def kernel(x, exponents, out):
        ct.store(out, 0, ct.load(x, 0, 8) ** ct.load(exponents, 0, 8))

    x, exponents = np.float32([-1, -1, -1, -2, -0.0, -0.0, -2, 1]), np.int32([1, 2, 3, 1, 1, 2, 2, 1]) + 2**25
    for out in both(kernel, lambda: (x, exponents, np.zeros_like(x))):
        assert out.tobytes() == np.float32([-1, 1, -1, -np.inf, -0.0, 0, np.inf, 1]).tobytes()


def test_reversed_and_broadcast_arrays(both):
    @ct.kernel
    def kernel(x, row, scalar, out):
        tile = ct.load(x, (1, 1), (4, 2), order="F", padding_mode=ct.PaddingMode.NEG_INF)
        more = row.tiled_view((4, 2), traversal_steps=(3, 1)).load((1, 2)) + ct.load(scalar, (), ())
        ct.store(out, (0, 1), tile + more)
        ct.scatter(out, (ct.arange(8) - 2, 0), ct.gather(x, (1, ct.arange(8, dtype=ct.int8) - 3), padding_value=-1))

    x, row = np.arange(21.0).reshape(3, 7)[::-1], np.broadcast_to(np.arange(4.0), (6, 4))
    expected, got = both(kernel, lambda: (x, row, np.array(100.0), np.zeros((5, 4))[:, ::-1]))
    np.testing.assert_array_equal(got, expected)
    assert not {ops.Load, ops.Store} & both.expanded_ops


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("atomic", [ct.atomic_max, ct.atomic_min])
def test_atomic_extremes_of_floats(both, atomic, dtype):
    @ct.kernel
    def kernel(updates, out):
        index = ct.arange(64)
        ct.store(out, 1, atomic(out, index, ct.load(updates, 0, 64), mask=index != 5))

    held, updates = np.array(list(itertools.product([-np.inf, -2, -1, -0.0, 0.0, 1, 2, np.inf], repeat=2)), dtype).T
    expected, got = both(kernel, lambda: (updates, np.tile(held, 2)))
    assert got.tobytes() == expected.tobytes()


def test_the_bits_of_tfloat32(both):
    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, 0, 4)
        bytes_ = ct.pack_to_bytes(ct.bitcast(tile, ct.tfloat32))
        store_all(out, ct.bitcast(ct.unpack_from_bytes(bytes_, ct.tfloat32), ct.float32))

    x = np.float32([1.5, -0.0, -1025, np.inf])
    for out in both(kernel, lambda: (x, np.ones_like(x))):
        assert out.tobytes() == x.tobytes()
    assert text_of(kernel, array(ct.float32), array(ct.float32))  # the disassembler verifies widths
