"""The suite's own machinery: its command, its judges and its shrinker."""

import argparse
import itertools
import json
import runpy

import numpy as np
import pytest

from cutile.__main__ import main
from cutile.conformance import Mismatch, SameAsModel, SomeSerialOrder, Target, command
from cutile.conformance.shrinking import shrink
from cutile.conformance.suite import PROPERTIES
from tests.testing import broken_targets


def test_a_miscompiled_chain_is_printed_alone(tmp_path, capsys):
    parser = argparse.ArgumentParser()
    command.add_run_options(parser)
    options = parser.parse_args(f"--only special-values --cases 1 --seed 0 --failures {tmp_path}".split())
    assert command.run_and_report(broken_targets.swaps_minimum, {}, options) == 1
    printed = capsys.readouterr().out
    assert "ct.minimum" in printed and printed.count("ct.store") == 1


def test_a_wrong_element_of_a_chain_is_shown_with_its_inputs():
    target = broken_targets.swaps_minimum()
    with pytest.raises(Mismatch, match=r"not \S+ \(from x_\w+ "):
        PROPERTIES["special-values"].drawn(target, 0, 0).check(target)


def test_a_run_gives_a_table_and_a_report(tmp_path, capsys):
    report = tmp_path / "report.json"
    options = ["--only", "programs", "atomics", "--cases", "5", "--seed", "7", "--jobs", "2", "--report", str(report)]
    assert main(["conformance", *options]) == 0
    assert "--seed 7" in capsys.readouterr().out
    found = json.loads(report.read_text())
    assert (found["version"], found["seed"], found["framework"], found["failures"]) == (1, 7, "numpy", [])
    assert {name: row["cases"] for name, row in found["properties"].items()} == {"programs": 5, "atomics": 5}


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--seconds", "0"], "positive integer"),
        (["--only", "nothing"], "invalid choice"),
        (["--implementation", "cuda.tile"], "needs arrays on a GPU"),
        (["--backend", "tileir"], "needs arrays on a GPU"),
    ],
)
def test_bad_options(options, phrase, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["conformance", *options])
    assert phrase in capsys.readouterr().err


def test_a_report_that_cannot_be_written_is_refused_before_the_run(tmp_path, capsys):
    assert main(["conformance", "--report", str(tmp_path / "missing" / "report.json")]) == 2
    assert "cannot write the report" in capsys.readouterr().err


def _run(make_target, *options):
    parser = argparse.ArgumentParser()
    command.add_run_options(parser)
    return command.run_and_report(make_target, {}, parser.parse_args(list(map(str, options))))


@pytest.mark.parametrize("broken", [broken_targets.dies, broken_targets.hangs])
def test_a_crash_or_a_hang_fails_its_case_and_the_run_goes_on(broken, tmp_path, capsys):
    assert _run(broken, "--only", "synchronisation", "--hang-seconds", 1, "--cases", 2, "--failures", tmp_path) == 1
    assert capsys.readouterr().out.count("crashed or hung") == len(list(tmp_path.glob("*.py"))) == 2


def test_a_target_that_cannot_start(capsys):
    assert _run(int, "--cases", 1) == 2
    assert "cannot run" in capsys.readouterr().err


def test_a_seed_decides_the_cases():
    first, again, other = (PROPERTIES["programs"].drawn(Target.named(), seed, 3) for seed in (1, 1, 2))
    assert first == again != other


def test_a_failure_shrinks_to_a_script_that_runs_alone(tmp_path):
    target = broken_targets.swaps_minimum()
    for case in (PROPERTIES["programs"].drawn(target, 0, number) for number in itertools.count()):
        if "ct.minimum" in case.source and case.source.count("\n") > 20:
            try:
                case.check(target)
            except Mismatch as failure:
                small, _ = shrink(case, failure, target, seconds=60)
                break
    assert "ct.minimum" in small.source and small.source.count("\n") <= 8

    script = tmp_path / "failure.py"
    script.write_text(small.script(Target.named(), 'a """summary""" \0'))
    runpy.run_path(script)
    script.write_text(script.read_text().replace("\ndef kernel", f"{target.recipe}\nct = target.ct\ndef kernel"))
    with pytest.raises(Mismatch):
        runpy.run_path(script)


@pytest.mark.parametrize(
    ("operation", "old", "last", "possible"),
    [
        ("add", [5, 0, 6], 8, True),
        ("add", [0, 0, 6], 8, False),  # a lost update
        ("add", [5, 0, 6], 9, False),
        ("xchg", [5, 0, 1], 2, True),
        ("xchg", [5, 1, 0], 2, False),  # two of them saw each other
    ],
)
def test_serial_orders(operation, old, last, possible):
    def arguments(memory):
        arrays = {"memory": [memory], "old": old, "indices0": [0, 0, 0], "operands0": [1, 5, 2]}
        return {name: np.array(values) for name, values in arrays.items()}

    if possible:
        SomeSerialOrder(operation)(arguments(0), arguments(0), arguments(last))
    else:
        with pytest.raises(Mismatch, match="no serial order"):
            SomeSerialOrder(operation)(arguments(0), arguments(0), arguments(last))


@pytest.mark.parametrize(("position", "phrase"), [(1, "x: 1 of 2"), (0, "outside the view")])
def test_the_sign_of_a_zero_counts_inside_a_view_and_around_it(position, phrase):
    modelled, after = np.zeros(4), np.zeros(4)
    after[position] = -0.0
    with pytest.raises(Mismatch, match=phrase):
        SameAsModel()({}, {"x": modelled[1:3]}, {"x": after[1:3]})
