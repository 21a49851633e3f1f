"""The benchmarks' runner, on the CPU and in a process of its own. This file is also its suite."""

import json
import os
import subprocess
import sys
import time
import types
from pathlib import Path

import pytest

import cutile as ct

torch = pytest.importorskip("torch")

from benchmarks import implementations, run  # noqa: E402
from benchmarks.case import Case, moving  # noqa: E402
from benchmarks.gradients import cases as gradients  # noqa: E402


@ct.kernel
def scale(x, out, factor: ct.Constant[int]):
    ct.store(out, 0, ct.load(x, 0, 8) * factor)


def doubling(factors=(2,), in_torch=()):
    x, out = torch.arange(8.0), torch.empty(8)
    return Case(moving(x, out), [out], lambda: 2 * x, [(scale, (1,), (x, out, f)) for f in factors], torch=in_torch)


CASES = {
    "right": doubling,
    "one_wrong": lambda: doubling((3, 2)),
    "crashing": lambda: doubling(in_torch=[lambda: os._exit(1), lambda: 2 * torch.arange(8.0)]),
    "hanging": lambda: doubling(in_torch=[lambda: time.sleep(600)]),
    "unmakeable": lambda: 1 / 0,
    "fatal_to_make": lambda: os._exit(1),
}


def report_of(tmp_path, *command):
    file = tmp_path / "results.json"
    finished = subprocess.run(
        [sys.executable, *command, "--rounds", "1", "--json", file], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert file.exists(), finished.stderr.decode()
    return finished.returncode, {case["name"]: case for case in json.loads(file.read_text())["cases"]}


@pytest.fixture(autouse=True)
def _without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_a_failure_loses_nothing_else(tmp_path):
    status, cases = report_of(tmp_path, "-m", "tests.test_benchmarks", "--timeout", "8", "--jobs", "2")
    errors = {name: [each["error"] for each in case["configurations"] if each["error"]] for name, case in cases.items()}
    assert status == 1 and cases.keys() == CASES.keys()
    assert {name: sorted(case["us"]) for name, case in cases.items() if case["us"]} == {
        "right": ["cutile"],
        "one_wrong": ["cutile"],
        "crashing": ["cutile", "torch"],
        "hanging": ["cutile"],
    }
    assert errors["right"] == [] and "WRONG RESULT" in errors["one_wrong"][0]
    assert errors["crashing"] == [cases["fatal_to_make"]["error"]] == ["its process died"]
    assert errors["hanging"] == ["no answer in 8 s"]
    assert "ZeroDivisionError" in cases["unmakeable"]["error"]


def test_cases_of_the_field_and_the_ports(tmp_path):
    only = "--suite", "field,ports", "--only", "short,four_bit,strided_gemm,recurrent"
    status, cases = report_of(tmp_path, "-m", "benchmarks.run", "--quick", "--shrink", "2048", "--jobs", "1", *only)
    assert status == 0 and [list(case["us"]) for case in cases.values()] == [["cutile"]] * 6


def test_every_family_of_the_cliff_finder_is_right(tmp_path):
    status, cases = report_of(tmp_path, "-m", "benchmarks.cliffs", "--variants", "1", "--shrink", "2048", "--jobs", "1")
    assert status == 0 and len({name.partition(":")[0] for name, case in cases.items() if case["us"]}) == 17


def test_a_sweep_has_every_combination():
    assert implementations.expanded("cutile+stages=2/3+portable") == [f"cutile+stages={n}+portable" for n in (2, 3)]
    with pytest.raises(TypeError, match="stage"):
        implementations.expanded("cutile+stage=2")


def test_a_peer_leaves_out_derived_kernels(monkeypatch):
    monkeypatch.setenv("BENCHMARK_SHRINK", "4096")
    monkeypatch.setitem(sys.modules, "cuda.tile", types.ModuleType("cuda.tile"))
    assert implementations.configurations(gradients.CASES["d_swiglu"](), "cuda.tile", None) == {}


if __name__ == "__main__":
    sys.exit(run.main(suites={"tests": ["tests.test_benchmarks"]}))
