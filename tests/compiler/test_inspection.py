"""`inspect`, and the limits that every way of compiling obeys. The compilers are real, and nothing runs."""

import io

import numpy as np
import pytest

import cutile as ct
from cutile.base.target import GpuTarget
from cutile.compilation import CallingConvention, KernelSignature, export_kernel
from tests.runtime.support import copy, floats


def compile_by(route, kernel, args):
    if route == "inspect":
        kernel.inspect(args, arch="sm_80")
    elif route == "launch":
        kernel.compiled_for(kernel.constraints_for(args), GpuTarget((8, 0)))
    else:
        signature = KernelSignature.from_kernel_args(kernel, args, CallingConvention.cutile_python_v3(), symbol="k")
        export_kernel(kernel, [signature], io.BytesIO(), gpu_code="sm_80", output_format="cubin")


@pytest.mark.parametrize("route", ["inspect", "export", "launch"])
def test_the_time_limit(route, monkeypatch):
    monkeypatch.setenv("CUDA_TILE_CACHE_DIR", "off")
    with ct.compiler_timeout(1e-4), pytest.raises(ct.TileCompilerTimeoutError):
        compile_by(route, copy.replace_hints(), (floats(8), floats(8)))


@pytest.mark.parametrize(("route", "backend"), [("inspect", "cuda"), ("export", "cuda"), ("launch", "tileir")])
def test_too_many_parameters_are_no_fault_of_the_compiler(route, backend):
    kernel = ct.kernel(lambda arrays, out: ct.store(out, 0, arrays[0].shape[0]), backend=backend)
    with pytest.raises(ct.TileUnsupportedFeatureError, match=r"take 33,\d+ bytes.*as a list"):
        compile_by(route, kernel, (tuple(np.ones((1,) * 30) for _ in range(134)), floats(4)))


def test_a_tile_in_local_memory_is_reported():
    @ct.kernel
    def centre(x):
        tile = ct.load(x, 0, 2**22)
        ct.store(x, 0, tile - ct.sum(tile))

    report = centre.inspect((np.zeros(2**22, np.float32),), arch="sm_80")
    assert (".local" in report.ptx) <= (f"{report.local_bytes} bytes of local memory" in str(report))
    assert (report.local_bytes > 0) != ("no spills" in str(report))


def test_a_kernel_of_the_other_back_end_says_so():
    report = copy.replace_hints(backend="tileir").inspect((floats(8), floats(8)), arch="sm_80")
    assert "warning: this is the code of the CUDA back end" in str(report)


def test_an_autotuned_kernel():
    @ct.autotune({"tile": [2**25, 4, 8]})
    @ct.kernel
    def twice(x, out, tile: ct.Constant[int]):
        ct.store(out, ct.bid(0), 2 * ct.load(x, ct.bid(0), tile))

    args = floats(16), floats(16)
    assert str(twice.inspect(args, arch="sm_80")).startswith("twice (tile=4) for sm_80")
    assert "float32[8]" in twice.inspect(args, config={"tile": 8}).ir
    winner = twice.best_config(None, lambda config: ct.cdiv(16, config.tile), args)
    assert twice.inspect(args).config == twice.inspect(args, config=winner).config == winner
    with pytest.raises(ValueError, match="no configuration with"):
        twice.inspect(args, config={"tile": 5})
    with pytest.raises(ct.TileError, match="tile"):
        twice.inspect(args, config={"tile": 2**25})
