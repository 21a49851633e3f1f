"""Inline PTX and CUDA run on the CUDA back end, and their fallbacks everywhere else."""

import io

import numpy as np
import pytest

import cutile as ct
from cutile.compilation import CallingConvention, KernelSignature, export_kernel
from tests.language.support import check, trace


@ct.inline_ptx("add.f32 %0, %2, %3; sub.f32 %1, %2, %3;")
def butterfly(a, b):
    return a + b, a - b


@ct.inline_cuda("positive ? copysignf(x, 1) : x /* a comment */")
def size_if(x, *, positive=True):
    return ct.where(positive, abs(x), x)


@ct.inline_cuda("x + 1")
def runs_inline(x):
    return x * 0


@ct.inline_ptx("tanh.approx.f32 %0, %1;")
def fast_tanh(x):
    return ct.tanh(x)


def test_operands_broadcast_and_results_take_the_dtypes_of_the_fallback(run):
    x, y = np.float32([[1], [-2], [3]]), np.float16([-0.5, 4, -8, 1])
    is_inline = run.name in ("emulator", "gpu")
    cases = [
        (lambda x, y: butterfly(x, y.astype(x.dtype))[0] * butterfly(x, 2.0)[1], (x + y) * (x - 2)),
        (lambda x, y: size_if(y) + size_if(y, positive=y < -1), abs(y) + np.where(y < -1, -y, y)),
        (lambda x, y: ct.reduce(x, 0, lambda a, b: butterfly(a, b)[0], 0), x.sum(0)),
        (lambda x, y: runs_inline(ct.bid(0)), np.int32(is_inline)),
    ]
    check(run, (x, y), cases)


def test_a_float_constant_is_a_double_beside_a_double(run):
    @ct.inline_ptx("mul.rn.f64 %0, %1, %2;")
    def product(a, b):
        return a * b

    x = np.array([1.0, 3.0])
    check(run, (x,), [(lambda x: product(x, 0.1), x * 0.1)])


def test_results_are_absent_where_any_operand_is(run):
    @ct.inline_cuda("b")
    def second(a, b):
        return b

    @ct.kernel
    def kernel(x, out):
        out[0] = second(ct.load(x, 0, 8), 2.0).sum()

    run(kernel, 1, np.ones(5, np.float32), out := np.zeros(1, np.float32))
    assert out[0] == 10


def test_the_host_runs_the_fallback():
    assert butterfly(3, b=1) == (4, 2)


def kernel_of(function, dtype=ct.float32):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, 0, function(ct.load(x, 0, 8).astype(dtype)).astype(out.dtype))

    return kernel


ARGUMENTS = np.zeros(8, np.float32), np.zeros(8, np.float32)


def test_the_code_reaches_the_binary_and_tile_ir_takes_the_fallback():
    kernel = kernel_of(fast_tanh)
    assert "tanh.approx.f32" in kernel.inspect(ARGUMENTS, arch="sm_90").ptx
    signature = KernelSignature.from_kernel_args(kernel, ARGUMENTS, CallingConvention.cutile_python_v1())
    export_kernel(kernel, [signature], io.BytesIO(), output_format="tileir_bytecode")


@pytest.mark.parametrize(
    ("decorator", "complaint"),
    [
        (ct.inline_ptx("tanh.aprox.f32 %0, %1;"), "aprox"),
        (ct.inline_ptx('mov.b32 %0, %1; "); //'), "PTX does not compile"),
        (ct.inline_ptx("add.f32 %0, %1, %2;"), "PTX does not compile"),
        (ct.inline_cuda("sinf(y)"), '"y" is undefined'),
        (ct.inline_cuda("x)"), "CUDA does not compile"),
    ],
)
def test_a_mistake_is_the_users_at_its_line(decorator, complaint):
    @decorator
    def mistaken(x):
        return x

    with pytest.raises(ct.TileSyntaxError, match=complaint) as caught:
        kernel_of(mistaken).inspect(ARGUMENTS, arch="sm_90")
    assert [frame.source_line.split()[0][:10] for frame in caught.value.loc.frames()] == ["ct.store(o", "@decorator"]


def test_misuse_is_refused():
    with pytest.raises(ct.TileTypeError, match="cannot take or give complex64"):
        trace(lambda: runs_inline(1j))
    with pytest.raises(ct.TileTypeError, match="missing a required argument"):
        trace(lambda: butterfly(1.0))
    with pytest.raises(TypeError, match="above a Python function"):
        ct.inline_ptx(abs)(abs)
