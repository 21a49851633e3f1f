"""Failures come from the real assembler where it can produce them, and otherwise from a stand-in script."""

import numpy as np
import pytest

import cutile as ct
from cutile.backends.tileir import BytecodeVersion, assemble, assembler, assembler_version
from cutile.backends.tileir.bytecode import Module
from cutile.base.errors import TileCompilerExecutionError, TileCompilerTimeoutError
from cutile.compilation import ScalarConstraint
from tests.backends.tileir.sample import export
from tests.runtime.support import aligned
from tests.signatures import array

EMPTY = Module(BytecodeVersion.V_13_5).finish()


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Hides the installed assembler. `toolkit(release, script)` puts another under CUDA_HOME."""
    monkeypatch.setattr(assembler, "_packaged", lambda name: None)
    for variable in ("PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))

    def install(release, script):
        program = tmp_path / "bin" / "tileiras"
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "release, V{release}" && exit\n{script}\n')
        program.chmod(0o755)

    return install


def test_the_packaged_assembler_ignores_another_toolkit(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert assemble(EMPTY, "sm_90").startswith(b"\x7fELF")


def test_an_unknown_gpu_is_named():
    with pytest.raises(TileCompilerExecutionError, match="does not support sm_75") as caught:
        assemble(EMPTY, "sm_75", opt_level=1)
    assert caught.value.compiler_flags == "--gpu-name sm_75 -O1 --lineinfo"
    assert caught.value.compiler_version == assembler_version()


def test_a_rejection_quotes_the_assembler():
    with pytest.raises(TileCompilerExecutionError, match=r"rejected the kernel\nerror:"):
        assemble(EMPTY[:-9], "sm_90")


def test_a_missing_assembler_says_how_to_install_it(toolkit):
    with pytest.raises(TileCompilerExecutionError, match=r"tileiras was not found .* 'cutile\[tileir\]'"):
        assemble(EMPTY, "sm_90")
    assert assembler.newest_bytecode_version() is BytecodeVersion.V_13_5


@pytest.mark.parametrize(("release", "newest"), [("13.2.51", "13.2"), ("14.0.1", "13.5")])
def test_the_newest_version_follows_the_release(toolkit, release, newest):
    toolkit(release, "exit 1")
    assert str(assembler.newest_bytecode_version()) == newest


@pytest.mark.parametrize(
    ("release", "script", "cause"),
    [
        ("13.2.51", "exit 1", "13.2.51 is too old for bytecode version 13.5"),
        ("13.5.1", "kill -SEGV $$", "crashed with SIGSEGV"),
        ("13.5.1", "echo 'error: failed to compile Tile IR program' >&2; exit 1", "ptxas or libnvvm is missing"),
    ],
)
def test_failures_name_their_cause(toolkit, release, script, cause):
    toolkit(release, script)
    with pytest.raises(TileCompilerExecutionError, match=cause):
        assemble(EMPTY, "sm_90")


def test_a_slow_assembler_is_ended(toolkit):
    toolkit("13.5.1", "/bin/sleep 60")
    with pytest.raises(TileCompilerTimeoutError, match=r"did not finish within 0\.1 s"):
        assemble(EMPTY, "sm_90", timeout_sec=0.1)


@pytest.mark.xfail(
    raises=TileCompilerExecutionError, strict=True, reason="tileiras 13.5 fails on NVIDIA's bytecode too"
)
@pytest.mark.parametrize("dtype", [ct.tfloat32, ct.float8_e5m2], ids=str)
def test_a_custom_reduction_of_a_restricted_float(dtype):
    def larger(a, b):
        return ct.where(a.astype(ct.float32) > b.astype(ct.float32), a, b)

    @ct.kernel
    def kernel(x):
        ct.store(x, 0, ct.reduce(ct.load(x, 0, 8).astype(dtype), 0, larger, 0).astype(ct.float32))

    assert assemble(export(kernel, array(ct.float32)), "sm_90")


@pytest.mark.xfail(
    raises=TileCompilerExecutionError, reason="tileiras 13.5 corrupts its heap, on NVIDIA's bytecode too"
)
def test_tiles_that_move_up_a_queue_in_an_inner_loop():
    @ct.kernel
    def kernel(x, out, n):
        first, last = ct.load(x, 0, 128), ct.load(x, 1, 128)
        for i in range(n):
            second, front = first, ct.load(x, i, 128)
            for j in range(n):
                ct.store(out, j, front)
                front, second = second, last

    assert assemble(export(kernel, array(ct.int32), array(ct.int32), ScalarConstraint(ct.int32)), "sm_90")


@pytest.mark.xfail(raises=TileCompilerExecutionError, reason="tileiras 13.5 crashes")
def test_pieces_of_a_tile_that_has_had_one_inserted():
    @ct.kernel
    def kernel(x, y, out):
        i, j, k = ct.bid(0), ct.bid(1), ct.bid(2)
        tile = ct.load(x, (0, i, 0, j), (2, 8, 4, 2))
        whole = ct.insert(ct.cat((tile, tile), 3), (0, 0, 0, 1), ct.load(y, (i, 0, i, 0), (2, 8, 4, 1)))
        half = ct.extract(whole.reshape((1, 2, 128)), (0, k % 2, 0), (1, 1, 128)).reshape(tile.shape)
        chosen = ct.where(tile != half, tile, ct.sum(whole.reshape((32, 2, 4)), 1).reshape(tile.shape))
        ct.atomic_or(out, j, ct.extract(chosen.reshape((1, 128, 1)), (0, k, 0), (1, 1, 1)).reshape(()))

    arrays = tuple(aligned(np.zeros(shape, np.uint32)) for shape in ((2, 48, 4, 2), (4, 8, 24, 1), 384))
    assert assemble(export(kernel, *kernel.constraints_for(arrays)), "sm_90")
