"""Generated kernels with any extents, and with ragged arrays under default padding."""

import pytest

import cutile as ct
from cutile.compiler import cuda, interpreter, tileir
from cutile.conformance.suite import PROPERTIES
from property_tests.support import check, target_for

INTERPRETER = target_for("interpreter")


def check_numbered(name, numbers, target):
    for number in numbers:
        check(PROPERTIES[name].drawn(target, 0, number), target)


def test_absent_lanes(target):
    check_numbered("padding", range(4 if "emulator" in target.name else 20), target)


def test_checked_execution_accepts_absent_lanes():
    with ct.checked_execution():
        check_numbered("padding", range(20, 30), INTERPRETER)


@pytest.mark.parametrize(
    ("name", "backend", "numbers"),
    [("extents", cuda, range(40)), ("extents", tileir, range(40, 50)), ("padding", cuda, range(30, 60))],
    ids=["pieces", "padded", "fewest masks"],
)
def test_the_ir_of_a_gpu_back_end_on_the_interpreter(name, backend, numbers, monkeypatch):
    """That takes a tenth of the emulator's time."""
    monkeypatch.delenv("CUTILE_CHECKED", raising=False)
    for setting in ("EXTENTS", "CHECKS_EXECUTION"):
        monkeypatch.setattr(interpreter, setting, getattr(backend, setting))
    check_numbered(name, numbers, INTERPRETER)
