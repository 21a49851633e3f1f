"""Kernels that between them hold every op and function of the IR, and the ways to export them."""

import io

import cutile as ct
from cutile.backends import tileir
from cutile.compilation import ListConstraint, ScalarConstraint
from cutile.passes import optimize
from tests.signatures import array, signature

FLOATS = (ct.float16, ct.bfloat16, ct.float32, ct.float64)
INTEGERS = (ct.int8, ct.int16, ct.int32, ct.int64, ct.uint8, ct.uint16, ct.uint32, ct.uint64)
UNARY = (ct.negative, ct.abs, ct.floor, ct.ceil, ct.round, ct.sqrt, ct.rsqrt, ct.exp, ct.exp2, ct.expm1, ct.log)
UNARY += (ct.log2, ct.log1p, ct.sin, ct.cos, ct.tan, ct.sinh, ct.cosh, ct.tanh, ct.erf)
COMPARISONS = (ct.equal, ct.not_equal, ct.less, ct.less_equal, ct.greater, ct.greater_equal)
ARITHMETIC = (ct.add, ct.sub, ct.mul, ct.floordiv, ct.mod, ct.minimum, ct.maximum, *COMPARISONS)
BITWISE = (ct.bitwise_and, ct.bitwise_or, ct.bitwise_xor, ct.bitwise_lshift, ct.bitwise_rshift)
ATOMICS = (ct.atomic_add, ct.atomic_max, ct.atomic_min, ct.atomic_xchg)


def optimized(kernel, *parameters):
    lowered = kernel.build_ir(parameters)
    optimize(lowered, keep_scaled_mma=True)
    return lowered


def export(kernel, *parameters, gpu_code="sm_90", **options):
    file = io.BytesIO()
    signatures = [signature(*parameters, symbol="entry")]
    ct.compilation.export_kernel(
        kernel, signatures, file, gpu_code=gpu_code, output_format="tileir_bytecode", **options
    )
    return file.getvalue()


def text_of(kernel, *parameters, **options):
    return tileir.disassemble(export(kernel, *parameters, **options))


def store_all(out, *tiles):
    for position, tile in enumerate(tiles):
        ct.store(out, position, tile.astype(out.dtype).reshape((-1,)))


@ct.kernel
def float_functions(x, out):
    a, b = ct.load(x, 0, 8), ct.load(x, 1, 8, padding_mode=ct.PaddingMode.NAN)
    store_all(
        out,
        *tuple(function(a) for function in ct.static_iter(UNARY)),
        *tuple(function(a, b) for function in ct.static_iter((*ARITHMETIC, ct.truediv, ct.pow))),
        *(b * b + a, a ** ct.arange(8), ct.where(a < b, a, b), ct.add(a, b, rounding_mode=ct.RoundingMode.RZ)),
        *(ct.minimum(a, b, propagate_nan=True), ct.maximum(a, b, propagate_nan=True)),
    )


@ct.kernel
def integer_functions(x, out):
    a, b = ct.load(x, 0, 8), ct.load(x, 1, 8)
    binary = tuple(function(a, b) for function in ct.static_iter((*ARITHMETIC, *BITWISE, ct.cdiv)))
    store_all(out, *binary, -a, ~a, abs(a), ~(a < b) > (a == b))


@ct.kernel
def casts(x, out):
    a = ct.load(x, 0, 8)
    targets = (ct.bool_, *INTEGERS, *FLOATS, ct.tfloat32, ct.float8_e4m3fn, ct.float8_e5m2)
    store_all(out, *tuple(a.astype(dtype) for dtype in ct.static_iter(targets)))


def running_maximum_and_count(left_top, left_count, right_top, right_count):
    return ct.maximum(left_top, right_top), left_count + right_count


@ct.kernel
def shapes_and_reductions(x, out):
    a = ct.load(x, (ct.bid(0), ct.num_blocks(1)), (4, 8))
    ones = ct.ones((4, 8), ct.int32)
    store_all(
        out,
        *(a.T, ct.cat((a, a), 0), ct.extract(a, (ct.bid(0), 1), (2, 4)), ct.take_along_axis(a, ones * ct.bid(0), 1)),
        *(ct.sum(a, 0), ct.max(a), ct.argmin(a, 1), ct.cumsum(a, 1, reverse=True), ct.sort(a[0])),
        *ct.scan((a, ones), 0, running_maximum_and_count, (0, 0)),
        ct.reduce(a > 0, 1, lambda left, right: left & right, True),
    )


@ct.kernel
def products(a, b, out):
    total = ct.zeros((16, 16), out.dtype)
    for k in range(ct.num_tiles(a, 1, (16, 32))):
        total = ct.mma(ct.load(a, (0, k), (16, 32)), ct.load(b, (k, 0), (32, 16), order="F"), total)
    store_all(out, total)


@ct.kernel
def accesses(matrix, reversed_vector, scalar, listed):
    rows = ct.load(matrix.slice(0, 1, 9), (0, 0), (2, 4), latency=3, allow_tma=False, check_bounds=False)
    view = listed[ct.bid(0)].tiled_view((8,), traversal_steps=(3,))
    view.store((1,), view.load((0,)) + rows.reshape((8,)))
    ct.store(reversed_vector, 1, ct.load(reversed_vector, 0, 8), memory_order="RELEASE", memory_scope="SYS")
    index = ct.arange(8, dtype=ct.uint8)
    ct.scatter(matrix, (index, 0), ct.gather(reversed_vector, index, mask=index > 2, latency=2) + ct.gather(scalar, ()))


@ct.kernel
def atomics(x, out):
    index, update = ct.arange(8), ct.load(x, 0, 8, memory_order="ACQUIRE", memory_scope="DEVICE")
    bitwise = (ct.atomic_and, ct.atomic_or, ct.atomic_xor) if x.dtype in INTEGERS else ()
    previous = tuple(function(x, index, update) for function in ct.static_iter(ATOMICS + bitwise))
    store_all(out, *previous, ct.atomic_cas(x, index, update, 1, memory_scope="BLOCK"))


@ct.kernel
def control_flow(x, y, count):
    while ct.atomic_cas(x, 0, 0, 1) == 1:
        pass
    chosen = x if count > 3 else y
    for i in range(ct.assume_divisible_by(count, 4), 100, 7):
        if i % 3:
            ct.store(chosen, i, ct.load(y, i, 4))
    ct.assert_(count > 0, 'say "hello"')
    print(f"100% of {ct.load(y, 0, 4):4d} and {count / 2} and {ct.int64(count):x}", ct.float64(count), count > 0)


@ct.kernel
def since_13_4(x, out):
    ct.grid_dependency_control_wait()
    a = ct.load(x, 0, 8)
    store_all(
        out,
        *(ct.atan2(a, a + 1), ct.exp(a, rounding_mode="APPROX"), ct.exp2(a, flush_to_zero=True)),
        *(a.astype(ct.float16, rounding_mode="RZ"), ct.unpack_from_bytes(ct.pack_to_bytes(a), ct.int16)),
    )
    ct.grid_dependency_control_launch_dependents()


@ct.kernel
def scaled_product(a, scales, out):
    factor, scale = ct.load(a, (0, 0), (128, 128)), ct.load(scales, (0, 0), (128, 4))
    store_all(out, ct.mma_scaled(factor, scale, factor, scale.T, ct.zeros((128, 128), ct.float32)))


def _twice(kernel, dtypes):
    return [(kernel, array(dtype), array(dtype)) for dtype in dtypes]


def _accesses_of(dtype, **facts):
    reversed_vector = array(dtype, stride_constant=None, stride_lower_bound_incl=None, **facts)
    listed = ListConstraint(array(dtype, **facts), alias_groups=(), elements_may_alias=True)
    return accesses, array(dtype, 2, **facts), reversed_vector, array(dtype, 0, **facts), listed


_ACCUMULATORS = {ct.float16: ct.float16, ct.float64: ct.float64, ct.int8: ct.int32, ct.uint8: ct.int32}

# Each family lists variants of one kernel, as (kernel, *constraints). These need only version 13.1 and sm_89.
FAMILIES = {
    "float_functions": _twice(float_functions, FLOATS),
    "integer_functions": _twice(integer_functions, INTEGERS),
    "casts": _twice(casts, (ct.bool_, *INTEGERS, *FLOATS, ct.tfloat32, ct.float8_e4m3fn)),
    "shapes_and_reductions": [(shapes_and_reductions, array(each, 2), array(each)) for each in FLOATS + INTEGERS],
    "products": [
        (products, array(each, 2), array(each, 2), array(_ACCUMULATORS.get(each, ct.float32)))
        for each in (*FLOATS, ct.tfloat32, ct.float8_e5m2, ct.int8, ct.uint8)
    ],
    "accesses": [_accesses_of(ct.float32, index_dtype=each) for each in (ct.int32, ct.uint32, ct.int64)],
    "atomics": _twice(atomics, (ct.int32, ct.uint64, ct.float32, ct.float64)),
    "control_flow": [(control_flow, array(ct.int32), array(ct.int32), ScalarConstraint(ct.int32))],
}
NEEDS_13_4 = (since_13_4, array(ct.float32), array(ct.float32))
NEEDS_SM_100 = (scaled_product, array(ct.float4_e2m1fn, 2), array(ct.float8_e8m0fnu, 2), array(ct.float32))
