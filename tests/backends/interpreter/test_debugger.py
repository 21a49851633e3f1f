"""`breakpoint()` in a kernel, with pdb's commands on standard input."""

import bdb
import io
import re
import sys

import numpy as np
import pytest

import cutile as ct


@pytest.fixture
def debug(monkeypatch, capsys):
    """`debug(commands, kernel, grid, *args)` gives what pdb answered to each command, after its greeting."""
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)

    def debug(commands, kernel, grid, *args):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{command}\n" for command in commands)))
        ct.launch(None, grid, kernel, args)
        return [answer.strip() for answer in capsys.readouterr().out.split("(Pdb) ")]

    yield debug
    bdb.Breakpoint.clearBreakpoints()


def line_of(answer):
    return re.search(r"-> (.*)", answer)[1]


def double(tile):
    twice = tile * 2
    return twice


@ct.kernel
def accumulate(x, out, size: ct.Constant[int]):
    """Sums twice each tile."""
    total = ct.zeros(size, x.dtype)
    pair = (ct.bid(0), size)  # noqa: F841
    breakpoint()
    for k in range(x.shape[0] // size):
        tile = ct.load(x, k, size)
        total += double(tile)
    ct.store(out, ct.bid(0), total)


def arguments(blocks=1):
    return accumulate, blocks, np.arange(8, dtype=np.float32), np.zeros(4 * blocks, np.float32), 4


def test_it_stops_at_the_line_and_shows_tiles_arrays_and_constants(debug):
    answers = debug(
        ["p type(total), total.tolist()", "p x[-1] + size", "p pair", "ll", "c", "p pair[0]", "c"], *arguments(2)
    )
    assert "In block (0, 0, 0)" in answers[0] and "accumulate()" in answers[0] and line_of(answers[0]) == "breakpoint()"
    assert answers[1:4] == [
        "(<class 'numpy.ndarray'>, [0.0, 0.0, 0.0, 0.0])",
        "np.float32(11.0)",
        "(np.int32(0), 4)",
    ]
    assert "def accumulate" in answers[4] and "ct.store(out" in answers[4]
    assert "In block (1, 0, 0)" in answers[5] and answers[6] == "np.int32(1)"


def test_it_steps_by_source_line_over_and_into_calls(debug):
    *_, out, _ = launch = arguments()
    answers = debug(["n", "n", "n", "n", "n", "s", "p tile", "up", "p k, total", "down", "r", "p total", "c"], *launch)
    loop = ["tile = ct.load(x, k, size)", "total += double(tile)"]
    assert [line_of(answer) for answer in answers[2:7]] == [*loop, *loop, "twice = tile * 2"]
    assert answers[7] == "array([4., 5., 6., 7.], dtype=float32)"
    assert answers[9] == "(np.int32(1), array([0., 2., 4., 6.], dtype=float32))"
    assert line_of(answers[11]) == "ct.store(out, ct.bid(0), total)"
    assert out.tolist() == [8, 12, 16, 20]


def test_a_conditional_breakpoint_of_pdb(debug):
    answers = debug([f"b {double.__code__.co_firstlineno + 2}, twice[0] > 0", "c", "p twice", "c"], *arguments())
    assert line_of(answers[2]) == "return twice" and answers[3] == "array([ 8., 10., 12., 14.], dtype=float32)"


def test_quitting_ends_the_launch(debug):
    *_, out, _ = launch = arguments()
    with pytest.raises(bdb.BdbQuit):
        debug(["q"], *launch)
    assert not out.any()


def test_another_hook_gets_the_variables(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["pair"][0]))
    kernel, grid, *args = arguments(2)
    ct.launch(None, grid, kernel, args)
    assert seen == [0, 1]


@pytest.mark.parametrize("checked", [False, True])
def test_debugging_changes_no_result(debug, checked):
    @ct.kernel
    def kernel(x, out, stops: ct.Constant[bool]):
        tile = ct.load(x, 0, 4)
        product, number = tile * tile, tile * (1 + 2j)  # noqa: F841
        far = x.slice(0, 0, out.shape[0] << 24)  # noqa: F841
        if stops:
            breakpoint()
        ct.store(out, 0, ct.min(product - 1))

    x, plain, debugged = np.full(3, 1 + 2**-12, np.float32), np.zeros(1, np.float32), np.zeros(1, np.float32)
    ct.launch(None, 1, kernel, (x, plain, False))
    with ct.checked_execution(checked):
        answers = debug(["p (number / tile)[0]", "p far", "c"], kernel, 1, x, debugged, True)
    assert debugged[0] == plain[0] == 2**-11 + 2**-24
    assert "1+2j" in answers[1] and "outside its argument" in answers[2]


def test_a_gpu_refuses_it_unless_it_is_turned_off(monkeypatch):
    kernel, _, *args = arguments()
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="only on host arrays"):
        kernel.inspect(args, arch="sm_90")
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    ct.launch(None, 1, kernel.replace_hints(), args)
    assert args[1].tolist() == [8, 12, 16, 20]


def test_a_large_tile_prints_as_numpy_prints_it(capsys):
    @ct.kernel
    def show(x):
        t = ct.load(x, (0, 0), (64, 32))
        print(f"{t=}")
        print(f"{t:.1f}")

    x = np.arange(2048, dtype=np.float32).reshape(64, 32) / 4
    ct.launch(None, 1, show, (x,))
    assert capsys.readouterr().out == f"t={x}\n{np.array2string(x, formatter={'all': '{:.1f}'.format})}\n"
