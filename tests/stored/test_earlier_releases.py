"""Really uses files that an earlier release wrote: launches its binaries, and replays its conformance failures."""

import json
import runpy
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cutile as ct
from cutile.base.recipe import LaunchRecipe
from cutile.compiler import disk_cache, pipeline
from cutile.compiler.backend import ArrayUse, GpuKernel
from cutile.runtime import driver
from examples import launch_exported
from tests.frameworks.test_xla_on_gpu import EXECUTE, INITIALIZE, caller, numbers, on_xla  # noqa: F401
from tests.runtime.support import aligned, copy, floats, fresh

WRITTEN = Path(__file__).parent / "written-by-19a742f"
FAILURES = json.loads((WRITTEN / "report.json").read_text())["failures"]
OPERANDS = numbers(3, 72, 128, dtype=np.float16), numbers(128, 128, dtype=np.float16)


@pytest.fixture
def binaries(run_cuda, request):
    """The folder of those that this executor can run."""
    if run_cuda.capability != (9, 0):
        pytest.skip("the binaries are for sm_90")
    if run_cuda.name == "emulator":
        request.getfixturevalue("stand_in_driver")
    return WRITTEN / run_cuda.name


def test_an_exported_cubin_is_launched_by_its_facts(binaries):
    a, b = numbers(200, 136, dtype=np.float16), numbers(136, 72, dtype=np.float16)
    with driver.entered(driver.primary_context(0).handle):
        kernel = launch_exported.ExportedKernel((binaries / "matmul.cubin").read_bytes(), "matmul")
        assert_array_equal(launch_exported.multiply(kernel, a, b), np.float32(a) @ np.float32(b))
    assert kernel.facts["tensor_maps"] and kernel.facts["persistent"]


def test_a_cached_binary_is_found_and_launched(binaries, run_cuda, tmp_path):
    entry = json.loads((binaries / "cache-entry.json").read_text())
    shutil.copy(next(binaries.glob("*.cutile")), tmp_path)
    cubin = disk_cache.fetch_or_build(tmp_path, 2**20, entry["ingredients"], lambda: pytest.fail("a miss"))
    compiled = GpuKernel((ArrayUse(None, None),) * 2, cubin, LaunchRecipe(entry["symbol"], entry["threads"]))
    out = 0 * floats(8)
    with mock.patch.object(pipeline, "compile_tile", return_value=compiled):
        run_cuda(fresh(copy), 1, floats(8), out)
    assert_array_equal(out, floats(8))


def test_a_jax_plan_runs_in_the_handler(on_xla):  # noqa: F811
    plan, (a, b) = (WRITTEN / "emulator/products.plan").read_bytes(), map(aligned, OPERANDS)
    out = aligned(np.zeros_like(a))
    for stage in INITIALIZE, EXECUTE:
        on_xla.call(stage, plan, [a, b], [out])
    assert_array_equal(out, np.float32(a) @ np.float32(b))


def test_a_jax_plan_runs_in_xla():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu" or driver.capability(0) != (9, 0):
        pytest.skip("the plan is for sm_90")
    import cutile.jax  # noqa: F401 (it registers the handler)

    a, b = OPERANDS
    call = jax.ffi.ffi_call("cutile_launch", jax.ShapeDtypeStruct(a.shape, a.dtype))
    assert_array_equal(call(a, b, plan=(WRITTEN / "gpu/products.plan").read_bytes()), np.float32(a) @ np.float32(b))


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: failure["property"])
def test_the_script_of_a_conformance_failure_still_runs(failure, tmp_path):
    """It raises if a result is wrong, as that of the implementation in the report was."""
    (script := tmp_path / "failure.py").write_text(failure["script"])
    with mock.patch.object(ct, "launch", wraps=ct.launch) as launch:
        runpy.run_path(str(script), run_name="__main__")
    assert launch.called
