"""Compiling once, explaining why not, and leaving nothing behind."""

import contextlib
import gc
import logging
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cutile as ct
from cutile.compiler import pipeline
from cutile.runtime import recompiles
from tests.runtime.support import DLPack, add_up, aligned, copy, floats, fresh, launch_copy


def test_many_threads_compile_a_new_kernel_once(monkeypatch):
    compile_tile, compilations = pipeline.compile_tile, []

    def compile_slowly(*arguments):
        compilations.append(arguments)
        time.sleep(0.05)
        return compile_tile(*arguments)

    def work(value):
        x, out = floats(8) + value, floats(8)
        start.wait()
        for _ in range(20):
            launch_copy(aligned(x), out, kernel=kernel)
        return out[0]

    monkeypatch.setattr(pipeline, "compile_tile", compile_slowly)
    kernel, start = fresh(copy), threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))
    assert len(compilations) == 1


def test_a_launch_from_inside_the_reading_of_an_argument():
    class Lazy:
        shape = (8,)

    def compute(_):
        launch_copy(floats(8), computed)
        return computed

    computed, out = 0 * floats(8), 0 * floats(8)
    ct.register_adapter(Lazy, compute)
    launch_copy(Lazy(), out)
    assert out.tolist() == list(range(8))


def test_a_recompilation_names_the_fact_that_changed(caplog):
    kernel, x, out = fresh(copy), floats(64), floats(16)
    with caplog.at_level(logging.INFO, "cutile"):
        for source in (x[:16], x[16:32], x[1:17]):
            launch_copy(source, out, kernel=kernel)
    assert caplog.messages == [
        "Compiling variant 2 of kernel 'copy': base_addr_divisible_by of 'source' changed from 16 to 1"
    ]


def test_one_warning_for_too_many_variants():
    @ct.kernel
    def kernel(step: ct.Constant[int]):
        pass

    with pytest.warns(RuntimeWarning, match="constant 'step' changed from 62 to 63") as caught:
        for step in range(2 * recompiles.SUSPICIOUS_VARIANT_COUNT + 1):
            ct.launch(None, 1, kernel, (step,))
    assert [warning.filename for warning in caught] == [__file__]


def read_only():
    return np.frombuffer(bytes(32), np.float32)


@pytest.mark.parametrize(
    ("kernel", "make_arguments"),
    [
        (copy, lambda: (floats(8), torch.ones(8))),
        (copy, lambda: (DLPack(floats(8)), floats(8))),
        (copy, lambda: (floats(8),) * 2),
        (add_up, lambda: ([floats(8), torch.ones(8)], floats(8))),
        (copy, lambda: (DLPack(floats(8)), {})),
        (copy, lambda: (torch.ones(8), read_only())),
    ],
    ids=["adapters", "capsule", "aliases", "list", "bad argument", "read-only"],
)
def test_launches_leak_neither_memory_nor_references(kernel, make_arguments):
    """An empty grid takes the whole launch path but for the kernel, so many launches are quick."""
    arguments = make_arguments()

    def usage_after(launches):
        for _ in range(launches):
            with contextlib.suppress(TypeError, ValueError):
                ct.launch(None, 0, kernel, arguments)
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(each) for each in (kernel, arguments, *arguments)]

    usage_after(2500)  # fills Python's free lists of tuples
    gc.disable()  # a cycle would hold a large array until some later collection
    tracemalloc.start()
    try:
        (bytes_before, references_before), (bytes_after, references_after) = usage_after(100), usage_after(500)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert references_after == references_before
    assert bytes_after - bytes_before < 2000


def test_neither_an_argument_nor_a_kernel_is_kept():
    x, kernel = floats(8), fresh(copy)
    launch_copy(x, floats(8), kernel=kernel)
    references = weakref.ref(x), weakref.ref(kernel)
    del x, kernel
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: copy[(1,)], TypeError, r"use ct.launch\(stream, grid, copy"),
        (lambda: copy.replace_hints(num_stages=3), TypeError, "no option 'num_stages'; its options are num_ctas"),
        (lambda: copy.inspect((floats(16), floats(16)), arch=90), ValueError, "expected sm_"),
    ],
)
def test_habits_from_other_launchers_are_corrected(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
