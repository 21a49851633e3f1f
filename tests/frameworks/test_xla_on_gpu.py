"""Lowers for CUDA, and plays XLA to the GPU's handler, which then launches on the stand-in driver."""

import contextlib
import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cutile as ct
from cutile.jax import InputOutput, cutile_call
from cutile.runtime.native import xla
from tests.device_arrays import span_of
from tests.frameworks import kernels
from tests.runtime.support import aligned

jax = pytest.importorskip("jax")

INITIALIZE, EXECUTE = 2, 3

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """It is built against XLA's own header, so it also checks the structs that the handler declares for itself."""
    library = tmp_path_factory.mktemp("xla") / "caller.so"
    source = Path(__file__).with_name("xla_caller.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}", source, "-o", library], check=True)
    function = ctypes.CDLL(str(library)).call_handler
    function.restype = ctypes.c_char_p
    return function


class Xla:
    """Runs a function whose only operation is one call, on the function's arguments in order."""

    def __init__(self, caller, driver):
        self.caller, self.driver = caller, driver
        self.stream = driver.new_stream()

    def plan(self, function, *arrays):
        lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",))
        return self.attribute(lowered.as_text())

    def attribute(self, module):
        (escaped,) = re.findall(r'plan = "(.*?)"', module)
        return re.sub(rb"\\(\\|..)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), escaped.encode())

    def call(self, stage, plan, operands, results, handler=xla.GPU_HANDLER):
        addresses = (ctypes.c_void_p * len([*operands, *results]))(
            *(each.ctypes.data for each in (*operands, *results))
        )
        handler = ctypes.c_void_p(_capsule_pointer(handler, None))
        shapes = np.int64([n for each in (*operands, *results) for n in (each.ndim, *each.shape)]).ctypes
        with contextlib.ExitStack() as stack:
            for array in (each for each in (*operands, *results) if each.size):
                stack.enter_context(self.driver.memory(*span_of(array)))
            stream = ctypes.c_void_p(self.stream)
            error = self.caller(handler, stage, stream, plan, len(plan), addresses, len(operands), len(results), shapes)
        if error:
            raise RuntimeError(error.decode())

    def run(self, function, *arrays):
        plan, shape = self.plan(function, *arrays), jax.eval_shape(function, *arrays)
        operands, result = [aligned(array) for array in arrays], aligned(np.zeros(shape.shape, shape.dtype))
        for stage in (INITIALIZE, EXECUTE):
            self.call(stage, plan, operands, [result])
        return result


@pytest.fixture
def on_xla(caller, stand_in_driver, monkeypatch):
    monkeypatch.setattr("cutile_adapters.calls.jax.plans.first_gpu", lambda: 0)
    return Xla(caller, stand_in_driver)


def numbers(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)).reshape(shape) % 5).astype(dtype)


def test_a_warm_call_only_launches_on_xlas_stream(on_xla):
    x, out = aligned(numbers(20)), aligned(np.zeros(20, np.float32))
    plan = on_xla.plan(lambda x: kernels.scaled(x, 2.5), x)
    on_xla.call(INITIALIZE, plan, [x], [out])
    assert not out.any()
    on_xla.driver.calls = []
    on_xla.call(EXECUTE, plan, [x], [out])
    np.testing.assert_array_equal(out, 2.5 * x)
    calls = dict(on_xla.driver.calls)
    assert list(calls) == ["cuStreamGetCtx", "cuCtxPushCurrent", "cuLaunchKernelEx", "cuCtxPopCurrent"]
    assert on_xla.stream in calls["cuLaunchKernelEx"]


def test_an_updated_array_and_a_captured_call(on_xla):
    total, x = aligned(numbers(16)), aligned(numbers(16))
    plan = on_xla.plan(lambda total, x: cutile_call(2, kernels.accumulate, (InputOutput(total), x)), total, x)
    with on_xla.driver.capture(on_xla.stream) as graph:
        on_xla.call(EXECUTE, plan, [total, x], [total])
    with on_xla.driver.memory(*span_of(total)), on_xla.driver.memory(*span_of(x)):
        for work in graph * 2:
            work()
    np.testing.assert_array_equal(total, 3 * x)


@pytest.mark.parametrize("width", [128, 131])
def test_a_batch_of_arrays_and_traced_scalars(on_xla, width):
    def function(x, factor):
        return ct.call(2, kernels.scale, (x, ct.Output.like(x), factor, 128))

    x, factors = numbers(3, width), np.float32([2, 3, 4])
    np.testing.assert_array_equal(on_xla.run(jax.vmap(function), x, factors), x * factors[:, None])


def test_a_batch_of_products_keeps_its_tensor_maps(on_xla):
    a, b = numbers(3, 72, 128, dtype=np.float16), numbers(128, 128, dtype=np.float16)
    on_xla.driver.calls = []
    result = on_xla.run(jax.vmap(kernels.matrix_product, (0, None)), a, b)
    np.testing.assert_array_equal(result, np.float32(a) @ np.float32(b))
    names = [name for name, _ in on_xla.driver.calls]
    assert names.count("cuTensorMapEncodeTiled") >= 2
    assert names.count("cuLaunchKernelEx") == 1


def test_an_autotuned_kernel_is_tuned_when_it_is_lowered(on_xla):
    x = numbers(48)
    np.testing.assert_array_equal(on_xla.run(lambda x: kernels.tuned_scaled(x, 2.0), x), 2 * x)


def test_failures_reach_xla_as_errors(on_xla):
    x = aligned(numbers(21))
    plan = on_xla.plan(lambda x: kernels.scaled(x, 2.5), x[:20])
    with pytest.raises(RuntimeError, match="not aligned to 16 bytes"):
        on_xla.call(EXECUTE, plan, [x[1:]], [x.copy()])
    newer = bytes(32) + plan[32:].replace(b'"cutile_plan": 2', b'"cutile_plan": 3')
    with pytest.raises(RuntimeError, match="another version of cutile"):
        on_xla.call(INITIALIZE, newer, [x], [x])


def test_an_exported_call_is_compiled_for_the_shapes_that_it_meets(on_xla):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: kernels.scaled(x, 2.5)), platforms=("cuda",))(shape)
    attribute = on_xla.attribute(exported.mlir_module())
    for size in (20, 64, 20):
        x, out = aligned(numbers(size)), aligned(np.zeros(size, np.float32))
        grid = np.zeros((0, kernels.blocks(x), 1, 1), np.int8)
        for stage in (INITIALIZE, EXECUTE):
            on_xla.call(stage, attribute, [x, grid], [out], xla.EXPORTED_GPU_HANDLER)
        np.testing.assert_array_equal(out, 2.5 * x)
