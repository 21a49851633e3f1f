"""What the generated code is like, and that it is right on each kind of processor."""

import re

import numpy as np
import pytest

import cutile as ct
from benchmarks.cpu import tile_kernels
from cutile.backends import cpu
from cutile.backends.cpu.llvm import library
from cutile.backends.cpu.llvm.machine import Machine
from cutile.backends.cpu.scratch import Scratch
from cutile.conformance.suite import PROPERTIES
from cutile.conformance.target import Target
from cutile.passes import optimize

AVX512 = Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+f16c,+avx512bw,+avx512vl")
AARCH64 = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")

MATRIX, VECTOR, INTEGERS = np.zeros((256, 1024), np.float32), np.zeros(1024, np.float32), np.zeros(1024, np.int32)


def generated(kernel, *args, machine=AVX512):
    kernel_ir = kernel.build_ir(kernel.constraints_for(args))
    optimize(kernel_ir)
    return cpu.generate(kernel_ir, machine)


def test_a_chain_is_one_loop_that_stores_nothing_between():
    @ct.kernel
    def chain(x, out):
        t = ct.load(x, ct.bid(0), 1024)
        u = t * t + 1
        ct.store(out, ct.bid(0), ct.where(u > 2, ct.exp(u), u).astype(out.dtype))

    program = generated(chain, VECTOR, VECTOR.copy())
    assert len(re.findall(r"store <\d+ x float>", program.source)) == 1 and "@exp" not in program.source
    assert program.recipe.scratch_bytes == 2 * VECTOR.nbytes  # for the two tiles, should they lie at an edge


def test_a_tile_that_two_loops_read_is_computed_once():
    source = generated(tile_kernels.softmax, MATRIX, MATRIX.copy(), 1024).source
    once = generated(ct.kernel(exponentials), VECTOR, VECTOR.copy()).source
    assert source.count("@llvm.fma") == once.count("@llvm.fma")


def exponentials(x, out):
    ct.store(out, 0, ct.exp(ct.load(x, 0, 1024)))


def test_gathers_of_neighbours_are_vector_loads():
    source = generated(tile_kernels.stencil, MATRIX, MATRIX.copy(), 8, 256).source
    assert "masked.load" in source and "masked.gather" not in source


@pytest.mark.parametrize("function", [lambda t: t[1:] - t[:-1], lambda t: t[::-1], lambda t: ct.roll(t, 16)])
def test_slices_and_rotations_are_vector_loads(function):
    @ct.kernel
    def rearrange(x, out):
        ct.store(out, 0, function(ct.load(x, 0, 64)))

    assert "masked.gather" not in generated(rearrange, VECTOR, VECTOR.copy()).source


def test_each_exchange_of_a_sort_is_one_loop():
    @ct.kernel
    def sort(x, out):
        ct.store(out, 0, ct.sort(ct.load(x, 0, 32)))

    source = generated(sort, INTEGERS, INTEGERS.copy()).source
    assert len(re.findall(r"store <\d+ x i32>", source)) < 2 * (1 + 2 + 3 + 4 + 5) and "masked.gather" not in source


def test_scratch_memory_is_reused():
    @ct.kernel
    def repeat(x):
        t = ct.load(x, 0, 1024)
        for _ in ct.static_iter(range(30)):
            t = t / ct.sum(t)
        ct.store(x, 0, t)

    assert generated(repeat, VECTOR).recipe.scratch_bytes <= 3 * VECTOR.nbytes
    scratch = Scratch()
    assert [scratch.take(size) for size in (1, 128, 64)] == [0, 64, 192]
    scratch.release(64)
    assert [scratch.take(size) for size in (192, 64, 64)] == [256, 64, 128]


def test_only_an_array_that_nobody_watches_is_a_tally():
    @ct.kernel
    def signalled(keys, counts, flag):
        ct.atomic_add(counts, ct.load(keys, 0, 64), 1)
        ct.atomic_xchg(flag, 0, 1)

    assert generated(tile_kernels.histogram, INTEGERS, INTEGERS.copy(), 64).recipe.tallies
    assert not generated(tile_kernels.histogram, INTEGERS, INTEGERS, 64).recipe.tallies
    assert not generated(signalled, INTEGERS, INTEGERS.copy(), INTEGERS.copy()).recipe.tallies


def test_a_search_needs_no_fibers():
    @ct.kernel
    def search(keys, out):
        position = 0
        while ct.gather(keys, position) < ct.bid(0):
            position += 1
        ct.scatter(out, ct.bid(0), position)

    assert not generated(search, INTEGERS, INTEGERS.copy()).recipe.max_waiting_blocks


@pytest.mark.parametrize("machine, instruction", [(AVX512, r"vfmadd\w+.*%zmm"), (AARCH64, r"fmla\s+v\d+\.4s")])
def test_a_product_keeps_its_sums_in_registers(machine, instruction):
    source = generated(tile_kernels.matmul, MATRIX, MATRIX, MATRIX.copy(), 96, 64, 32, machine=machine).source
    blocks = re.split(r"\n\.LBB\w+:", library.assembly_of(source, machine))
    innermost = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    loop = re.split(r"\n\s+(?:j\w+|b\.\w+|cbnz)\s", innermost)[0]
    assert len(re.findall(instruction, loop)) == 24 and not re.search(r"Spill|Reload", loop)


@pytest.mark.parametrize("name", ["programs", "products", "accesses", "atomics", "synchronisation", "transcendentals"])
def test_generated_programs_assemble_for_aarch64(name, monkeypatch):
    generate, objects = cpu.generate, []

    def also_for_aarch64(kernel, machine):
        objects.append(library.compile_module(generate(kernel, AARCH64).source, AARCH64))
        return generate(kernel, machine)

    monkeypatch.setattr(cpu, "generate", also_for_aarch64)
    target = Target.named()
    for seed in range(3):
        PROPERTIES[name].drawn(target, 0, seed).check(target)
    assert objects and all(each[:4] == b"\x7fELF" and each[18] == 183 for each in objects)


@pytest.mark.parametrize("name", ["programs", "products", "accesses"])
def test_generated_programs_on_each_processor(machine, name):
    target = Target.named()
    for seed in range(10, 14):
        PROPERTIES[name].drawn(target, 0, seed).check(target)


@pytest.mark.parametrize("shape", [(32, 48), (12, 8), (5, 7)])
def test_transposes_of_tiles_and_arrays(machine, shape):
    @ct.kernel
    def transpose(x, by_tile, by_load, by_store):
        i, j = ct.bid(0), ct.bid(1)
        tile = ct.load(x, (i, j), shape)
        ct.store(by_tile, (j, i), tile.T)
        ct.store(by_load, (j, i), ct.load(x, (j, i), shape[::-1], order="F"))
        ct.store(by_store, (i, j), tile, order="F")

    x = np.arange(70 * 100, dtype=np.float32).reshape(70, 100)
    outs = np.zeros((3, 100, 70), np.float32)
    ct.launch(None, (ct.cdiv(70, shape[0]), ct.cdiv(100, shape[1])), transpose, (x, *outs))
    np.testing.assert_array_equal(outs, [x.T] * 3)


def test_machine_code_comes_from_the_disk_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_TILE_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        ct.launch(None, 1, ct.kernel(exponentials), (VECTOR, out := VECTOR.copy()))
        assert (out == 1).all()
        monkeypatch.setattr(library, "compile_module", None)
