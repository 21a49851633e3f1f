"""The environment's variables, and their effects on compiling for a GPU. The compilers are real, and nothing runs."""

import threading
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import cutile as ct
from cutile.backends import tileir
from cutile.backends.cuda import nvrtc
from cutile.base.target import GpuTarget
from cutile.compiler import settings
from tests.runtime.support import copy
from tests.signatures import array, signature

VECTORS = signature(array(ct.float32), array(ct.float32))


@pytest.fixture(autouse=True)
def _empty_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_TILE_CACHE_DIR", str(tmp_path / "cache"))


def cubin(capability=(9, 0), **options):
    return copy.replace_hints(**options).compiled_for(VECTORS.parameters, GpuTarget(capability)).cubin


@pytest.mark.parametrize(
    ("backend", "module", "compiler", "version"),
    [
        ("cuda", nvrtc, "compile_source", ("version", (12, 8))),
        ("tileir", tileir, "assemble", ("assembler_version", "9")),
    ],
)
def test_a_binary_is_compiled_once_for_each_architecture_and_compiler(monkeypatch, backend, module, compiler, version):
    monkeypatch.setenv("CUTILE_BACKEND", backend)
    with mock.patch.object(module, compiler, wraps=getattr(module, compiler)) as spy:
        assert cubin() == cubin()
        assert spy.call_count == 1
        cubin((8, 0))
        with mock.patch.object(module, version[0], return_value=version[1]):
            cubin()
        assert spy.call_count == 3


def test_a_kernels_own_backend_beats_the_environments(monkeypatch):
    monkeypatch.setenv("CUTILE_BACKEND", "tileir")
    assert b"copy_tileir" in cubin()
    assert b"copy_tileir" not in cubin(backend="cuda")
    assert b"copy_tileir" in cubin(backend="interpreter")  # which is a choice for host arrays only


@pytest.mark.parametrize("value", ["", "0", "off", "None"])
def test_the_cache_can_be_turned_off(monkeypatch, value):
    monkeypatch.setenv("CUDA_TILE_CACHE_DIR", value)
    assert settings.current().cache_directory is None


def test_the_default_cache(monkeypatch):
    monkeypatch.delenv("CUDA_TILE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    monkeypatch.setenv("CUDA_TILE_CACHE_SIZE", "1000")
    assert (settings.current().cache_directory, settings.current().cache_limit_bytes) == (
        Path("/caches/cutile-python"),
        1000,
    )


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CUTILE_BACKEND", "ptx"),
        ("CUDA_TILE_CACHE_SIZE", "2G"),
        ("CUDA_TILE_COMPILER_TIMEOUT_SEC", "0"),
        ("CUDA_TILE_COMPILER_TIMEOUT_SEC", "nan"),
        ("CUDA_TILE_COMPILER_TIMEOUT_SEC", "soon"),
        ("CUDA_TILE_LOGS", "everything"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises((ValueError, RuntimeError), match=variable):
        cubin()


def test_logs_and_dumps(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CUDA_TILE_LOGS", "cutileir, CUDA,TileIR")
    for variable in ("CUDA_TILE_DUMP_BYTECODE", "CUDA_TILE_DUMP_TILEIR", "CUDA_TILE_TEMP_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    cubin(backend="cuda")
    cubin(backend="tileir")
    log = capsys.readouterr().err
    assert all(text in log for text in ("==== Tile IR of copy", "__global__", "entry @copy_tileir"))
    assert sorted(file.suffix for file in tmp_path.glob("CUDA_TILE_*/*")) == [".tileir", ".tileirbc"]
    assert (tmp_path / "CUDA_TILE_TEMP_DIR").is_dir()


def test_a_slow_nvrtc_is_given_up_on(monkeypatch):
    finish = threading.Event()
    monkeypatch.setattr(nvrtc, "compile_source", lambda *arguments, **options: finish.wait())
    with ct.compiler_timeout(0.01), pytest.raises(ct.TileCompilerTimeoutError, match=r"timeout of 0\.01 s"):
        cubin()
    finish.set()
    assert settings.current().timeout_sec is None


def test_time_limits_may_end_in_any_order():
    first, second = ct.compiler_timeout(1), ct.compiler_timeout(2)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert settings.current().timeout_sec == 2
    second.__exit__(None, None, None)
    assert settings.current().timeout_sec is None


@pytest.mark.parametrize("backend", ["cuda", "tileir"])
def test_an_endless_time_limit(backend):
    with ct.compiler_timeout(float("inf")):
        assert cubin(backend=backend)


def test_a_crash_dump_holds_what_the_compiler_was_given(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_TILE_ENABLE_CRASH_DUMP", "yes")
    monkeypatch.setattr(nvrtc, "compile_source", mock.Mock(side_effect=ct.TileCompilerExecutionError("it broke")))
    with pytest.raises(ct.TileCompilerExecutionError, match="crash_dump_copy"):
        cubin()
    with zipfile.ZipFile(next(tmp_path.glob("*.zip"))) as archive:
        assert b"__global__" in archive.read("kernel.cu")
        assert b"it broke" in archive.read("error.txt")


def test_inspect_needs_no_gpu():
    report = copy.inspect(VECTORS, arch="sm_80")
    assert str(report).startswith(f"copy for sm_80: {report.threads} threads, {report.registers} registers")
    assert "__global__" in report.cuda
    assert ".target sm_80" in report.ptx
